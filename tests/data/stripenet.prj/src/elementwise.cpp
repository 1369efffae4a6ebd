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
