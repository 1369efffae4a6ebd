// lm_ARCH.elf INPUT.npy EXPECTED.npy. It prints a hash of its output too, so that two programs can be compared.
#include <cstdio>
#include <cstring>

#include "network.h"

static float input[64 * 64 * 3], output[8 * 8 * 8], expected[8 * 8 * 8];

static bool load(const char *path, float *values, long bytes) {
  std::FILE *file = std::fopen(path, "rb");
  return file && !std::fseek(file, -bytes, SEEK_END) && std::fread(values, bytes, 1, file) && !std::fclose(file);
}

int main(int argc, char **argv) {
  if (argc != 3 || !load(argv[1], input, sizeof input) || !load(argv[2], expected, sizeof expected)) return 1;
  Network nn;
  std::printf("This network will try to allocate %g MB on the heap\n", nn.memory() / 1048576.0);
  if (!nn.init()) return 1;
  nn.run(input, output);
  unsigned hash = 0;
  for (std::size_t i = 0; i < sizeof output; i++) hash = hash * 31 + reinterpret_cast<BYTE *>(output)[i];
  std::printf("hash %08x\n", hash);
  std::puts(std::memcmp(output, expected, sizeof output) ? "Comparison: stripes failed..." : "Comparison: stripes succeeded!!!");
  return 0;
}
