#ifndef BASICS_H
#define BASICS_H

#include <array>
#include <cstddef>
#include <cstdint>

#ifdef _OPENMP
#include <omp.h>
#else
inline int omp_get_max_threads() { return 1; }
inline int omp_get_thread_num() { return 0; }
#endif

#define MAX_IN_C 64
#define MAX_SIZE_KN2ROW_COL_BLOCK 32
constexpr std::size_t MAX_SIZE_KERNELS_PER_LAYER = 20000;
constexpr std::size_t MAX_SIZE_KN2ROW_BUFFER_PER_LAYER = 30000;

typedef unsigned char BYTE;

template <typename Word>
struct Packed {
  Word bits;
};
using QUANTIZED_PACKED = Packed<std::uint32_t>;

enum class MemoryLayout { NHWC, ChHWBCl };

template <typename T, MemoryLayout layout>
class TensorView {
 public:
  template <typename Extent>
  using tensor_info_t = std::array<Extent, layout == MemoryLayout::NHWC ? 4 : 5>;

  TensorView(T *data, const tensor_info_t<std::size_t> &shape) : data_(data), shape_(shape) {}
  T *data() const { return data_; }
  const tensor_info_t<std::size_t> &get_shape() const { return shape_; }
  std::size_t extent(std::size_t axis) const { return shape_[axis]; }
  // In floats, or in packed words.
  std::size_t size() const { return shape_[0] * shape_[1] * shape_[2] * shape_[3]; }

 private:
  T *data_;
  tensor_info_t<std::size_t> shape_;
};

using Floats = TensorView<float, MemoryLayout::NHWC>;
using Bits = TensorView<QUANTIZED_PACKED, MemoryLayout::ChHWBCl>;

struct convolution_parameters {
  unsigned input_height, input_width, input_channels, output_height, output_channels;
  unsigned kernel_height, kernel_width, padding, stride_along_height;
  BYTE *temporary_buf;
};

struct binary_convolution_parameters {
  convolution_parameters normal_conv_params;
  const short *thresholds;
  void *device_input_buf;
  void *device_output_buf;
};

// There are no tables of weights: each follows from its index.
inline std::uint32_t weight_bits(std::size_t index) { return (index + 1) * 2654435761u ^ index * 40503u >> 3; }
inline float weight(std::size_t index) { return static_cast<int>(weight_bits(index) >> 27) / 16.0f - 1; }

struct Matrix {
  const float *values;
  std::size_t rows, depth;
  std::size_t cols() const { return depth; }
};

void matrix_multiplication(const Matrix &A, const float *right, float *result, std::size_t columns, BYTE *scratch);
void func_Conv2D(const Floats &input, const Floats &kernels, const Floats &output, convolution_parameters p);
void func_BatchNormalization(const Floats &input, const Floats &output);
void func_Relu(const Floats &input, const Floats &output);
void func_Add(const Floats &left, const Floats &right, const Floats &output);
void func_Matmul(const Floats &input, const Floats &output);
void func_LinearMidTreadHalfQuantizer(const Floats &input, const Bits &output, BYTE *scratch);
void func_ExtractImagePatches(const Bits &input, const Bits &output, unsigned side, unsigned stride);
void func_DepthToSpace(const Bits &input, const Bits &output, unsigned side, unsigned stride);
void func_Subsample(const Bits &input, const Bits &output);

#endif
