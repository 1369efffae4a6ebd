#include <algorithm>
#include <memory>

#include "basics.h"

#ifdef STATIC_SCRATCH
static const auto B_buf = std::make_unique<float[]>(40000);
#endif

#ifdef USE_AVX
constexpr std::size_t rows_at_a_time = 16, depth_step = 4;
#else
constexpr std::size_t rows_at_a_time = 8, depth_step = 1;
#endif

static void multiply(const float *row, const float *right, float *result, std::size_t rows, std::size_t depth,
                     std::size_t stride, std::size_t columns) {
  for (std::size_t column = 0; column < columns; column++) {
    float sum = 0;
    for (std::size_t k = 0; k < depth; k++) sum += row[k] * right[column * stride + k];
    result[column * rows] = sum;
  }
}

void matrix_multiplication(const Matrix &A, const float *right, float *result, std::size_t columns, BYTE *scratch) {
  const float *left = A.values;
  const std::size_t rows = A.rows, depth = A.cols();
#ifdef USE_AVX
  const bool packs = true;
#elif defined USE_NEON
  const bool packs = depth != 3;
#else
  const bool packs = false;
#endif
  if (!packs) {
    for (std::size_t row = 0; row < rows; row++) multiply(left + row * depth, right, result + row, rows, depth, depth, columns);
    return;
  }
#ifdef STATIC_SCRATCH
  float *packed = B_buf.get();
#else
  float *packed = reinterpret_cast<float *>(scratch);
#endif
  const std::size_t stride = (depth + depth_step - 1) / depth_step * depth_step;
  for (std::size_t i = 0; i < columns * stride; i++) packed[i] = i % stride < depth ? right[i / stride * depth + i % stride] : 0;
#pragma omp parallel for
  for (std::size_t first = 0; first < rows; first += rows_at_a_time) {
    for (std::size_t row = first; row < std::min(rows, first + rows_at_a_time); row++) {
#ifdef STATIC_SCRATCH
      float own[64];
#else
      constexpr std::size_t per_thread = rows_at_a_time * ((MAX_IN_C + depth_step - 1) / depth_step * depth_step);
      float *own = packed + columns * stride + omp_get_thread_num() * per_thread + (row - first) * stride;
#endif
      for (std::size_t k = 0; k < stride; k++) own[k] = k < depth ? left[row * depth + k] : 0;
      multiply(own, packed, result + row, rows, stride, stride, columns);
    }
  }
}
