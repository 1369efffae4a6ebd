#pragma once

#include <algorithm>
#include <cstring>

#include "basics.h"

inline void convert_tensor(const Bits &from, const Bits &to) { std::copy_n(from.data(), from.size(), to.data()); }

inline short binary_sum(const Bits &input, const convolution_parameters &p, unsigned row, unsigned column, unsigned filter) {
  short sum = 0;
  for (unsigned plane = 0; plane < input.extent(0); plane++) {
    for (unsigned y = row - p.padding; y != row + p.padding + 1; y++) {
      for (unsigned x = column - p.padding; x != column + p.padding + 1; x++, filter += 256) {
        if (y >= p.input_height || x >= p.input_width) continue;
        const QUANTIZED_PACKED *words = input.data() + 2 * ((plane * p.input_height + y) * p.input_width + x);
        const std::uint32_t signs = weight_bits(filter);
        for (int bit = 0; bit < 2; bit++)
          sum += (2 * __builtin_popcount(words[bit].bits & signs) - __builtin_popcount(words[bit].bits)) * (1 << bit);
      }
    }
  }
  return sum;
}

// The channels are a multiple of 32.
inline void QuantizedConv2D(const Bits &input, const binary_convolution_parameters &p) {
  const Bits staged(static_cast<QUANTIZED_PACKED *>(p.device_input_buf), input.get_shape());
  convert_tensor(input, staged);
  const std::size_t pixels = input.extent(1) * input.extent(2), filters = p.normal_conv_params.output_channels;
#if defined USE_AVX || defined USE_NEON
  void *result = p.device_output_buf;
#else
  void *result = p.normal_conv_params.temporary_buf;
#endif
#pragma omp parallel for
  for (std::size_t pixel = 0; pixel < pixels; pixel++) {
    const unsigned row = pixel / input.extent(2), column = pixel % input.extent(2);
    for (unsigned filter = 0; filter < filters; filter++) {
      const short sum = binary_sum(staged, p.normal_conv_params, row, column, filter);
      if (!p.thresholds) {
        static_cast<short *>(result)[filters * pixel + filter] = sum;
        continue;
      }
      QUANTIZED_PACKED *words = static_cast<QUANTIZED_PACKED *>(result) + 2 * (filter / 32 * pixels + pixel);
      const unsigned level = (sum > p.thresholds[0]) + (sum > p.thresholds[1]) + (sum > p.thresholds[2]);
      for (int bit = 0; bit < 2; bit++) words[bit].bits = (filter % 32 ? words[bit].bits : 0) | (level >> bit & 1) << filter % 32;
    }
  }
  const std::size_t bytes = pixels * filters * (p.thresholds ? 2 : 16) / 8;
  if (result != p.device_output_buf) std::memmove(p.device_output_buf, result, bytes);
}

inline void func_QuantizedConv2DWithThreshold(const Bits &input, const Bits &output,
                                              const binary_convolution_parameters &p) {
  QuantizedConv2D(input, p);
  std::memcpy(output.data(), p.device_output_buf, output.size() * sizeof(QUANTIZED_PACKED));
}

inline void func_QuantizedConv2D(const Bits &input, const Floats &output, const binary_convolution_parameters &p) {
  QuantizedConv2D(input, p);
  for (std::size_t i = 0; i < output.size(); i++) output.data()[i] = static_cast<short *>(p.device_output_buf)[i] / 8.0f;
}
