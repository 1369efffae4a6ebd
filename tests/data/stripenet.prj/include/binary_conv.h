#pragma once

#include <algorithm>
#include <cstring>

#include "basics.h"

// 32 channels in and out, and a 1x1 kernel.
inline void convert_tensor(const Bits &from, const Bits &to) { std::copy_n(from.data(), from.size(), to.data()); }

inline short binary_sum(const QUANTIZED_PACKED *pixel, unsigned filter) {
  const std::uint32_t signs = weight_bits(filter);
  short sum = 0;
  for (int bit = 0; bit < 2; bit++)
    sum += (2 * __builtin_popcount(pixel[bit].bits & signs) - __builtin_popcount(pixel[bit].bits)) * (1 << bit);
  return sum;
}

inline void apply_thresholds(const QUANTIZED_PACKED *pixel, const short *thresholds, QUANTIZED_PACKED *result) {
  result[0].bits = result[1].bits = 0;
  for (unsigned filter = 0; filter < 32; filter++) {
    const short sum = binary_sum(pixel, filter);
    const unsigned level = (sum > thresholds[0]) + (sum > thresholds[1]) + (sum > thresholds[2]);
    for (int bit = 0; bit < 2; bit++) result[bit].bits |= (level >> bit & 1) << filter;
  }
}

inline void QuantizedConv2D(const Bits &input, const binary_convolution_parameters &p) {
  const Bits staged(static_cast<QUANTIZED_PACKED *>(p.device_input_buf), {1, input.extent(1), input.extent(2), 2, 32});
  convert_tensor(input, staged);
  const std::size_t pixels = input.extent(1) * input.extent(2);
#if defined USE_AVX || defined USE_NEON
  void *result = p.device_output_buf;
#else
  void *result = p.normal_conv_params.temporary_buf;
#endif
#pragma omp parallel for
  for (std::size_t pixel = 0; pixel < pixels; pixel++) {
    const QUANTIZED_PACKED *given = staged.data() + 2 * pixel;
    if (p.thresholds) {
      apply_thresholds(given, p.thresholds, static_cast<QUANTIZED_PACKED *>(result) + 2 * pixel);
    } else {
      for (unsigned filter = 0; filter < 32; filter++)
        static_cast<short *>(result)[32 * pixel + filter] = binary_sum(given, filter);
    }
  }
  if (result != p.device_output_buf) std::memmove(p.device_output_buf, result, pixels * (p.thresholds ? 8 : 64));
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
