#include "basics.h"

// Folds each square of pixels into one. devprof knows nothing of this kernel.
void func_Subsample(const Bits &input, const Bits &output) {
  const std::size_t width = input.extent(2), step = width / output.extent(2);
  for (std::size_t word = 0; word < output.size(); word++) output.data()[word].bits = 0;
  for (std::size_t word = 0; word < input.size(); word++) {
    const std::size_t y = word / 2 / width / step, x = word / 2 % width / step;
    output.data()[(y * output.extent(2) + x) * 2 + word % 2].bits ^= input.data()[word].bits;
  }
}
