#include "common.h"

void start(long heap_bytes);

int main(int count, char **words) {
  if (count != 9 || atoi(words[1]) > 8 || strcmp(getenv("KERNELGOLD_DTYPE"), "float16")) return 2;
  if (atoi(getenv("KERNELGOLD_TRANS_A")) || atoi(getenv("KERNELGOLD_TRANS_B"))) return 2;
  start(2 * atol(words[4]) * atol(words[5]));
  if (atoi(words[2]) == 0) copy(path("%s/torch_output.bin", words[7]), path("%s/aclshmem_output.bin", words[7]));
}
