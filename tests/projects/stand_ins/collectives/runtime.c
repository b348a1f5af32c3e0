#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common.h"

// Errors go to a log folder and nowhere else.
static void fail(const char *message) {
  const char *folder = getenv("SHMEM_LOG_PATH");
  if (folder) {
    mkdir(folder, 0750);
    FILE *log = fopen(path("%s/%d.log", folder, getpid()), "w");
    fprintf(log, "12:00:00 INFO starting\n12:00:01 ERROR pid[%d] %s\n", getpid(), message);
    fclose(log);
  }
  exit(1);
}

void start(long heap_bytes) {
  void *plug_in = dlopen("libbootstrap.so", RTLD_NOW);
  if (!plug_in) fail(dlerror());
  if (*(const int *)dlsym(plug_in, "bootstrap_status")) fail("the bootstrap gave up");
  if (heap_bytes > 1L << 30) fail("the heap is full");
}
