// Layers on 2-bit activations. A set bit in a kernel is a weight of +1, and a clear one -1.
#include <algorithm>
#include <cmath>
#include <memory>

#include "layers.h"

namespace {

// The input with a border of zeros, plane by plane. Sized for the worst case and made before main, unknown to init().
constexpr std::size_t padded_side = limits::WIDTH + 2;
constexpr std::size_t padded_words = ACTIVATION_BITS * padded_side * padded_side * limits::CHANNELS / 32;
const auto padded_input = std::make_unique<std::uint32_t[]>(padded_words);

void convolve(const Bits &input, const std::uint32_t *kernel, int filters, std::int16_t *sums) {
  const int height = input.extent(0), width = input.extent(1), groups = input.extent(2);
  const int stride = (width + 2) * groups, plane = (height + 2) * stride, taps = 9 * groups;
  std::fill(padded_input.get(), padded_input.get() + ACTIVATION_BITS * plane, 0);
  for (int i = 0; i < height * width * groups; i++)
    for (int bit = 0; bit < ACTIVATION_BITS; bit++)
      padded_input[bit * plane + (i / (width * groups) + 1) * stride + groups + i % (width * groups)] =
          input.data()[i * ACTIVATION_BITS + bit].bits;

#ifdef _OPENMP
#pragma omp parallel for
#endif
  for (int pixel = 0; pixel < height * width; pixel++) {
    std::uint32_t window[9 * limits::CHANNELS / 32];
    std::fill(sums + pixel * filters, sums + (pixel + 1) * filters, 0);
    for (int bit = 0; bit < ACTIVATION_BITS; bit++) {
      const std::uint32_t *corner = &padded_input[bit * plane + pixel / width * stride + pixel % width * groups];
      for (int row = 0; row < 3; row++) std::copy_n(corner + row * stride, 3 * groups, window + row * 3 * groups);
      const int set = count_common_bits(window, window, taps);
      for (int f = 0; f < filters; f++)
        sums[pixel * filters + f] += (2 * count_common_bits(window, kernel + f * taps, taps) - set) * (1 << bit);
    }
  }
}

template <typename Level>
void pack(const Bits &output, Level level) {
  for (std::size_t word = 0; word < output.extent(0) * output.extent(1) * output.extent(2); word++) {
    std::uint32_t planes[ACTIVATION_BITS] = {};
    for (unsigned channel = 0; channel < 32; channel++) {
      const std::uint32_t value = level(word * 32 + channel);
      for (int bit = 0; bit < ACTIVATION_BITS; bit++) planes[bit] |= (value >> bit & 1) << channel;
    }
    for (int bit = 0; bit < ACTIVATION_BITS; bit++) output.data()[word * ACTIVATION_BITS + bit].bits = planes[bit];
  }
}

}  // namespace

void func_Quantize(const Image &input, const Bits &output) {
  pack(output, [&](std::size_t i) {
    return static_cast<std::uint32_t>(std::min(std::max(input.data()[i] + 0.5f, 0.0f), 3.0f));
  });
}

void func_SpaceToDepth(const Bits &input, const Bits &output) {
  const std::size_t width = input.extent(1), words = input.extent(2) * ACTIVATION_BITS;
  for (std::size_t y = 0; y < input.extent(0); y++)
    for (std::size_t x = 0; x < width; x++)
      std::copy_n(input.data() + (y * width + x) * words, words,
                  output.data() + ((y / 2 * width / 2 + x / 2) * 4 + y % 2 * 2 + x % 2) * words);
}

void func_BinaryConv2DWithThreshold(const Bits &input, const std::uint32_t *kernel, const std::int16_t *thresholds,
                                    const Bits &output, std::int16_t *sums) {
  const int filters = output.extent(2) * 32;
  convolve(input, kernel, filters, sums);
  pack(output, [&](std::size_t i) {
    const std::int16_t *steps = thresholds + i % filters * THRESHOLDS_PER_CHANNEL;
    return (sums[i] >= steps[0]) + (sums[i] >= steps[1]) + (sums[i] >= steps[2]);
  });
}

void func_BinaryConv2D(const Bits &input, const std::uint32_t *kernel, float scale, const Image &output,
                       std::int16_t *sums) {
  convolve(input, kernel, output.extent(3), sums);
  for (std::size_t i = 0; i < output.extent(1) * output.extent(2) * output.extent(3); i++)
    output.data()[i] = sums[i] * scale;
}
