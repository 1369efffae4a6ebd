#include <algorithm>

#include "basics.h"

void func_BatchNormalization(const Floats &input, const Floats &output) {
  for (std::size_t i = 0; i < input.size(); i++) output.data()[i] = input.data()[i] * 2 + weight(i % 32) + 1;
}

void func_Relu(const Floats &input, const Floats &output) {
  for (std::size_t i = 0; i < input.size(); i++) output.data()[i] = std::max(input.data()[i], 0.0f);
}

void func_Add(const Floats &left, const Floats &right, const Floats &output) {
  for (std::size_t i = 0; i < left.size(); i++) output.data()[i] = left.data()[i] + right.data()[i];
}

void func_Matmul(const Floats &input, const Floats &output) {
  for (std::size_t i = 0; i < input.size(); i++) output.data()[i % output.size()] += input.data()[i] * weight(i);
}

// Calls `move` with the place of each word in the tensor with many pixels, and in that with many planes.
template <typename Move>
static void for_each_word(const Bits &wide, const Bits &deep, unsigned side, Move move) {
  const std::size_t height = wide.extent(1), width = wide.extent(2);
  for (std::size_t word = 0; word < wide.size(); word++) {
    const std::size_t x = word / 2 % width, y = word / 2 / width % height;
    const std::size_t plane = (y % side * side + x % side) * wide.extent(0) + word / 2 / width / height;
    move(wide.data()[word], deep.data()[((plane * deep.extent(1) + y / side) * deep.extent(2) + x / side) * 2 + word % 2]);
  }
}

void func_ExtractImagePatches(const Bits &input, const Bits &output, unsigned side, unsigned) {
  for_each_word(input, output, side, [](QUANTIZED_PACKED &from, QUANTIZED_PACKED &to) { to = from; });
}

void func_DepthToSpace(const Bits &input, const Bits &output, unsigned side, unsigned) {
  for_each_word(output, input, side, [](QUANTIZED_PACKED &to, QUANTIZED_PACKED &from) { to = from; });
}
