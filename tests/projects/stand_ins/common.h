// The stand-ins have the habits of the vendor's programs, and take their results from the golden files.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline const char *path(const char *format, ...) {
  char *text = malloc(4096);
  va_list values;
  va_start(values, format);
  vsnprintf(text, 4096, format, values);
  va_end(values);
  return text;
}

// A zero follows the content.
static inline void *load(const char *file, long *size) {
  FILE *in = fopen(file, "rb");
  if (!in || fseek(in, 0, SEEK_END)) exit(3);
  void *content = calloc((*size = ftell(in)) + 1, 1);
  rewind(in);
  if (fread(content, 1, *size, in) != (size_t)*size) exit(3);
  fclose(in);
  return content;
}

static inline void copy(const char *from, const char *to) {
  long size;
  void *content = load(from, &size);
  FILE *out = fopen(to, "wb");
  if (!out || fwrite(content, 1, size, out) != (size_t)size || fclose(out)) exit(3);
}
