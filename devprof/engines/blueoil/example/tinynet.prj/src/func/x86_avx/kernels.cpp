#include <immintrin.h>

#include "layers.h"

float dot(const float *a, const float *b, std::size_t count) {
  __m256 sums = _mm256_setzero_ps();
  for (std::size_t i = 0; i < count; i += 8)
    sums = _mm256_fmadd_ps(_mm256_loadu_ps(a + i), _mm256_loadu_ps(b + i), sums);
  return sums[0] + sums[1] + sums[2] + sums[3] + sums[4] + sums[5] + sums[6] + sums[7];
}

int count_common_bits(const std::uint32_t *a, const std::uint32_t *b, std::size_t count) {
  const __m256i bits_in_nibble =
      _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4));
  const __m256i nibble = _mm256_set1_epi8(15), zero = _mm256_setzero_si256();
  __m256i sums = zero;
  std::size_t i = 0;
  for (; i + 8 <= count; i += 8) {
    const __m256i both = _mm256_and_si256(_mm256_loadu_si256(reinterpret_cast<const __m256i *>(a + i)),
                                          _mm256_loadu_si256(reinterpret_cast<const __m256i *>(b + i)));
    const __m256i low = _mm256_shuffle_epi8(bits_in_nibble, _mm256_and_si256(both, nibble));
    const __m256i high = _mm256_shuffle_epi8(bits_in_nibble, _mm256_and_si256(_mm256_srli_epi16(both, 4), nibble));
    sums = _mm256_add_epi64(sums, _mm256_sad_epu8(_mm256_add_epi8(low, high), zero));
  }
  int sum = static_cast<int>(sums[0] + sums[1] + sums[2] + sums[3]);
  for (; i < count; i++) sum += __builtin_popcount(a[i] & b[i]);
  return sum;
}
