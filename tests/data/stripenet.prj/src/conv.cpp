#include <algorithm>

#include "basics.h"

static void pointwise(const Floats &input, const Floats &kernels, const Floats &output, convolution_parameters p) {
#ifdef STATIC_SCRATCH
  BYTE *packing = nullptr;
#else
  BYTE *packing = p.temporary_buf + MAX_SIZE_KERNELS_PER_LAYER * sizeof(float);
#endif
  const std::size_t pixels = p.input_height * p.input_width;
  matrix_multiplication({kernels.data(), p.output_channels, p.input_channels}, input.data(), output.data(), pixels, packing);
}

// Each pixel's products with all taps are added to the pixels around it.
static void scatter(const float *sums, int pixel, const Floats &output, convolution_parameters p) {
  const int width = p.input_width, height = p.input_height, filters = p.output_channels, side = p.kernel_height;
  for (int tap = 0; tap < side * side; tap++) {
    const int y = pixel / width + tap / side - side / 2, x = pixel % width + tap % side - side / 2;
    if (y < 0 || y >= height || x < 0 || x >= width) continue;
    for (int filter = 0; filter < filters; filter++) output.data()[(y * width + x) * filters + filter] += sums[tap * filters + filter];
  }
}

static void windowed(const Floats &input, const Floats &kernels, const Floats &output, convolution_parameters p) {
#ifdef STATIC_SCRATCH
  static float sums[MAX_SIZE_KN2ROW_BUFFER_PER_LAYER];
  const float *reordered = kernels.data();
  BYTE *packing = nullptr;
#else
  float *reordered = reinterpret_cast<float *>(p.temporary_buf);
  float *sums = reordered + MAX_SIZE_KERNELS_PER_LAYER;
  BYTE *packing = reinterpret_cast<BYTE *>(sums + MAX_SIZE_KN2ROW_BUFFER_PER_LAYER);
  std::copy_n(kernels.data(), kernels.size(), reordered);
#endif
  const Matrix taps = {reordered, p.kernel_height * p.kernel_width * p.output_channels, p.input_channels};
  const std::size_t pixels = p.input_height * p.input_width;
  std::fill_n(output.data(), output.size(), 0.0f);
  for (std::size_t first = 0; first < pixels; first += MAX_SIZE_KN2ROW_COL_BLOCK) {
    const std::size_t block = std::min<std::size_t>(MAX_SIZE_KN2ROW_COL_BLOCK, pixels - first);
    matrix_multiplication(taps, input.data() + first * p.input_channels, sums, block, packing);
    for (std::size_t column = 0; column < block; column++) scatter(sums + column * taps.rows, first + column, output, p);
  }
}

// Any size, padding and stride.
static void direct(const Floats &input, const Floats &kernels, const Floats &output, convolution_parameters p) {
  const std::size_t width = output.extent(2), filters = p.output_channels, depth = p.input_channels;
  for (std::size_t i = 0; i < p.output_height * width * filters; i++) {
    float sum = 0;
    for (std::size_t k = 0; k < kernels.size() / filters; k++) {
      const std::size_t y = i / filters / width * p.stride_along_height + k / depth / p.kernel_width - p.padding;
      const std::size_t x = i / filters % width * p.stride_along_height + k / depth % p.kernel_width - p.padding;
      if (y >= p.input_height || x >= p.input_width) continue;
      sum += input.data()[(y * p.input_width + x) * depth + k % depth] * kernels.data()[k * filters + i % filters];
    }
    output.data()[i] = sum;
  }
}

void func_Conv2D(const Floats &input, const Floats &kernels, const Floats &output, convolution_parameters p) {
  if (p.kernel_height == 1) {
    pointwise(input, kernels, output, p);
  } else if (p.kernel_height % 2 && p.kernel_height <= 5 && p.padding == p.kernel_height / 2) {
    windowed(input, kernels, output, p);
  } else {
    direct(input, kernels, output, p);
  }
}
