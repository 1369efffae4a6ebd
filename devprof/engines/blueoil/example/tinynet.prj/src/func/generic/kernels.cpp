#include "layers.h"

float dot(const float *a, const float *b, std::size_t count) {
  float sum = 0;
  for (std::size_t i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

int count_common_bits(const std::uint32_t *a, const std::uint32_t *b, std::size_t count) {
  int sum = 0;
  for (std::size_t i = 0; i < count; i++) sum += __builtin_popcount(a[i] & b[i]);
  return sum;
}
