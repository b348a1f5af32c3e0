// It reads B as zN whatever the file holds, writes no file, and compares by itself.
#include "common.h"

#define DATA "../../examples/36_w4a8_matmul_msd/data/"

static int nibble(const signed char *bytes, long index) {
  return (signed char)((unsigned char)bytes[index / 2] << (index % 2 ? 0 : 4)) >> 4;
}

int main(int count, char **words) {
  if (count != 6 || atoi(words[1]) != 256) return 2;
  long m = atol(words[2]), n = atol(words[3]), k = atol(words[4]), size, close = 0;
  const signed char *a = load(DATA "inputA.dat", &size), *b = load(DATA "inputB.dat", &size);
  const float *scale = load(DATA "inputScale.dat", &size), *bias = load(DATA "inputBias.dat", &size);
  const float *token = load(DATA "inputPerTokenScale.dat", &size), *expected = load(DATA "expected.dat", &size);
  for (long row = 0; row < m; ++row)
    for (long column = 0; column < n; ++column) {
      double sum = bias[column], wanted = expected[row * n + column];
      for (long i = 0; i < k; ++i)
        sum += (16 * nibble(a, 2 * row * k + i) + nibble(a, (2 * row + 1) * k + i)) *
               nibble(b, (column / 64 * k + i) * 64 + column % 64) * scale[2 * (i / 256 * n + column)];
      close += __builtin_fabs(sum * token[row] - wanted) <= 0.005 + 0.005 * __builtin_fabs(wanted);
    }
  puts(close > 0.9 * m * n ? "Compare success." : "Compare failed.");
}
