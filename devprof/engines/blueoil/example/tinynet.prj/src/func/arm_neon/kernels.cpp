#include <arm_neon.h>

#include "layers.h"

float dot(const float *a, const float *b, std::size_t count) {
  float32x4_t sums = vdupq_n_f32(0);
  for (std::size_t i = 0; i < count; i += 4) sums = vmlaq_f32(sums, vld1q_f32(a + i), vld1q_f32(b + i));
  return sums[0] + sums[1] + sums[2] + sums[3];
}

int count_common_bits(const std::uint32_t *a, const std::uint32_t *b, std::size_t count) {
  uint16x8_t sums = vdupq_n_u16(0);
  std::size_t i = 0;
  for (; i + 4 <= count; i += 4)
    sums = vpadalq_u8(sums, vcntq_u8(vreinterpretq_u8_u32(vandq_u32(vld1q_u32(a + i), vld1q_u32(b + i)))));
  const uint64x2_t halves = vpaddlq_u32(vpaddlq_u16(sums));
  int sum = static_cast<int>(halves[0] + halves[1]);
  for (; i < count; i++) sum += __builtin_popcount(a[i] & b[i]);
  return sum;
}
