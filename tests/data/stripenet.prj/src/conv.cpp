#include <algorithm>

#include "basics.h"

static void pointwise(const Floats &input, const Floats &kernels, const Floats &output, convolution_parameters p) {
#ifdef STATIC_SCRATCH
  BYTE *packing = nullptr;
#else
  BYTE *packing = p.temporary_buf + MAX_SIZE_KERNELS_PER_LAYER * sizeof(float);
#endif
  const std::size_t pixels = p.input_height * p.input_width;
  matrix_multiplication(kernels.data(), input.data(), output.data(), p.output_channels, p.input_channels, pixels, packing);
}

// Each pixel's products with all nine taps are added to the pixels around it.
static void scatter(const float *sums, int pixel, const Floats &output, convolution_parameters p) {
  const int width = p.input_width, height = p.input_height, filters = p.output_channels;
  for (int tap = 0; tap < 9; tap++) {
    const int y = pixel / width + tap / 3 - 1, x = pixel % width + tap % 3 - 1;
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
  const std::size_t rows = 9 * p.output_channels, block = MAX_SIZE_KN2ROW_COL_BLOCK;
  std::fill_n(output.data(), output.size(), 0.0f);
  for (std::size_t first = 0; first < p.input_height * p.input_width; first += block) {
    matrix_multiplication(reordered, input.data() + first * p.input_channels, sums, rows, p.input_channels, block, packing);
    for (std::size_t column = 0; column < block; column++) scatter(sums + column * rows, first + column, output, p);
  }
}

void func_Conv2D(const Floats &input, const Floats &kernels, const Floats &output, convolution_parameters p) {
  if (p.kernel_height == 1) {
    pointwise(input, kernels, output, p);
  } else {
    windowed(input, kernels, output, p);
  }
}
