#include <algorithm>
#include <cmath>
#include <memory>

#include "layers.h"

#ifdef _OPENMP
#include <omp.h>
#else
static int omp_get_thread_num() { return 0; }
#endif

static std::size_t pixels(const Image &image) { return image.extent(1) * image.extent(2); }

void func_Conv2D(const Image &input, const float *kernel, const Image &output, float *scratch) {
  const int height = input.extent(1), width = input.extent(2), depth = input.extent(3), filters = output.extent(3);
#ifdef _OPENMP
#pragma omp parallel for
#endif
  for (int y = 0; y < height; y++) {
    float *patches = scratch + omp_get_thread_num() * limits::WIDTH * limits::PATCH;
    for (int x = 0; x < width; x++) {
      float *patch = patches + x * limits::PATCH;
      for (int tap = 0; tap < 9; tap++) {
        const int row = y + tap / 3 - 1, column = x + tap % 3 - 1;
        const bool inside = row >= 0 && row < height && column >= 0 && column < width;
        for (int c = 0; c < depth; c++)
          patch[tap * depth + c] = inside ? input.data()[(row * width + column) * depth + c] : 0;
      }
    }
    for (int x = 0; x < width; x++)
      for (int f = 0; f < filters; f++)
        output.data()[(y * width + x) * filters + f] =
            dot(patches + x * limits::PATCH, kernel + f * limits::PATCH, limits::PATCH);
  }
}

void func_BatchNormalization(const Image &input, const float *scale, const float *bias, const Image &output) {
  const std::size_t depth = input.extent(3);
  for (std::size_t i = 0; i < pixels(input); i++)
    for (std::size_t c = 0; c < depth; c++)
      output.data()[i * depth + c] = input.data()[i * depth + c] * scale[c] + bias[c];
}

void func_Relu(const Image &input, const Image &output) {
  for (std::size_t i = 0; i < pixels(input) * input.extent(3); i++) output.data()[i] = std::max(input.data()[i], 0.0f);
}

void func_AveragePool(const Image &input, const Image &output) {
  const std::size_t depth = input.extent(3);
  std::fill(output.data(), output.data() + depth, 0.0f);
  for (std::size_t i = 0; i < pixels(input) * depth; i++) output.data()[i % depth] += input.data()[i] / pixels(input);
}

void func_Dense(const Image &input, const float *kernel, const Scores &output) {
  const std::size_t depth = input.extent(3), classes = output.extent(1);
  const auto transposed = std::make_unique<float[]>(classes * depth);
  for (std::size_t i = 0; i < classes * depth; i++) transposed[i % classes * depth + i / classes] = kernel[i];
  for (std::size_t k = 0; k < classes; k++) output.data()[k] = dot(input.data(), &transposed[k * depth], depth);
}

void func_Softmax(const Scores &input, const Scores &output) {
  const std::size_t classes = input.extent(1);
  const float largest = *std::max_element(input.data(), input.data() + classes);
  float sum = 0;
  for (std::size_t k = 0; k < classes; k++) sum += output.data()[k] = std::exp(input.data()[k] - largest);
  for (std::size_t k = 0; k < classes; k++) output.data()[k] /= sum;
}
