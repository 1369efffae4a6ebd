#pragma once

#include "tensor_view.h"

#define ACTIVATION_BITS 2
#define THRESHOLDS_PER_CHANNEL 3

namespace limits {
constexpr std::size_t WIDTH = 32;
constexpr std::size_t CHANNELS = 256;
// The 27 values under a 3x3 window of a colour image, padded to whole vectors.
constexpr std::size_t PATCH = 32;
}  // namespace limits

using Image = TensorView<float, MemoryLayout::NHWC>;
using Bits = TensorView<QUANTIZED_PACKED, MemoryLayout::HWChBCl>;
using Scores = TensorView<float, MemoryLayout::NC>;

// These two have a plain, a NEON and an AVX2 version. For dot, `count` is a multiple of 8.
float dot(const float *a, const float *b, std::size_t count);
int count_common_bits(const std::uint32_t *a, const std::uint32_t *b, std::size_t count);

// `scratch` holds one row of patches for each thread.
void func_Conv2D(const Image &input, const float *kernel, const Image &output, float *scratch);
void func_BatchNormalization(const Image &input, const float *scale, const float *bias, const Image &output);
void func_Relu(const Image &input, const Image &output);
void func_AveragePool(const Image &input, const Image &output);
void func_Dense(const Image &input, const float *kernel, const Scores &output);
void func_Softmax(const Scores &input, const Scores &output);

void func_Quantize(const Image &input, const Bits &output);
void func_SpaceToDepth(const Bits &input, const Bits &output);
void func_BinaryConv2DWithThreshold(const Bits &input, const std::uint32_t *kernel, const std::int16_t *thresholds,
                                    const Bits &output, std::int16_t *sums);
void func_BinaryConv2D(const Bits &input, const std::uint32_t *kernel, float scale, const Image &output,
                       std::int16_t *sums);
