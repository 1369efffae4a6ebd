#include "network.h"

#include <algorithm>

#include "inputs/weights.h"

#ifdef _OPENMP
#include <omp.h>
#endif

Network::Network() {}

Network::~Network() {
  delete[] conv1_raw;
  delete[] norm1_raw;
  delete[] quantize1_raw;
  delete[] conv2_raw;
  delete[] pool2_raw;
  delete[] pool3_raw;
  delete[] softmax_raw;
  delete[] device_output_buf;
}

bool Network::init() {
  device_output_buf = new std::int16_t[max_device_output_elems]();

#ifdef _OPENMP
  const std::size_t threads = omp_get_max_threads();
#else
  const std::size_t threads = 1;
#endif
  conv_tmp_buffer = std::make_unique<float[]>(threads * limits::WIDTH * limits::PATCH);

  conv1_raw = new float[1 * 32 * 32 * 32]();
  norm1_raw = new float[1 * 32 * 32 * 32]();
  quantize1_raw = new QUANTIZED_PACKED[32 * 32 * 1 * 2 * 32 / (sizeof(QUANTIZED_PACKED) * CHAR_BIT)]();
  conv2_raw = new QUANTIZED_PACKED[32 * 32 * 2 * 2 * 32 / (sizeof(QUANTIZED_PACKED) * CHAR_BIT)]();
  pool2_raw = new QUANTIZED_PACKED[16 * 16 * 8 * 2 * 32 / (sizeof(QUANTIZED_PACKED) * CHAR_BIT)]();
  pool3_raw = new float[1 * 1 * 1 * 32]();
  softmax_raw = new float[1 * 10]();

  std::copy(conv2_thresholds, conv2_thresholds + 64 * THRESHOLDS_PER_CHANNEL, conv2_thresholds_converted.get());
  return true;
}

bool Network::run(float *network_input, float *network_output) {
  TensorView<float, MemoryLayout::NHWC>::tensor_info_t<std::size_t> image_shape = {1, 32, 32, 3};
  TensorView<float, MemoryLayout::NHWC> image(network_input, image_shape);

  TensorView<float, MemoryLayout::NHWC>::tensor_info_t<std::size_t> conv1_shape = {1, 32, 32, 32};
  TensorView<float, MemoryLayout::NHWC> conv1(conv1_raw, conv1_shape);
  func_Conv2D(image, conv1_kernel, conv1, conv_tmp_buffer.get());

  TensorView<float, MemoryLayout::NHWC>::tensor_info_t<std::size_t> norm1_shape = {1, 32, 32, 32};
  TensorView<float, MemoryLayout::NHWC> norm1(norm1_raw, norm1_shape);
  func_BatchNormalization(conv1, norm1_scale, norm1_bias, norm1);

  TensorView<QUANTIZED_PACKED, MemoryLayout::HWChBCl>::tensor_info_t<std::size_t> quantize1_shape = {32, 32, 1, 2, 32};
  TensorView<QUANTIZED_PACKED, MemoryLayout::HWChBCl> quantize1(quantize1_raw, quantize1_shape);
  func_Quantize(norm1, quantize1);

  TensorView<QUANTIZED_PACKED, MemoryLayout::HWChBCl>::tensor_info_t<std::size_t> conv2_shape = {32, 32, 2, 2, 32};
  TensorView<QUANTIZED_PACKED, MemoryLayout::HWChBCl> conv2(conv2_raw, conv2_shape);
  func_BinaryConv2DWithThreshold(quantize1, conv2_kernel, conv2_thresholds_converted.get(), conv2, device_output_buf);

  TensorView<QUANTIZED_PACKED, MemoryLayout::HWChBCl>::tensor_info_t<std::size_t> pool2_shape = {16, 16, 8, 2, 32};
  TensorView<QUANTIZED_PACKED, MemoryLayout::HWChBCl> pool2(pool2_raw, pool2_shape);
  func_SpaceToDepth(conv2, pool2);

  TensorView<float, MemoryLayout::NHWC>::tensor_info_t<std::size_t> conv3_shape = {1, 16, 16, 32};
  TensorView<float, MemoryLayout::NHWC> conv3(conv1_raw, conv3_shape);
  func_BinaryConv2D(pool2, conv3_kernel, 1.0f / 64, conv3, device_output_buf);

  TensorView<float, MemoryLayout::NHWC>::tensor_info_t<std::size_t> relu3_shape = {1, 16, 16, 32};
  TensorView<float, MemoryLayout::NHWC> relu3(norm1_raw, relu3_shape);
  func_Relu(conv3, relu3);

  TensorView<float, MemoryLayout::NHWC>::tensor_info_t<std::size_t> pool3_shape = {1, 1, 1, 32};
  TensorView<float, MemoryLayout::NHWC> pool3(pool3_raw, pool3_shape);
  func_AveragePool(relu3, pool3);

  TensorView<float, MemoryLayout::NC>::tensor_info_t<std::size_t> dense_shape = {1, 10};
  TensorView<float, MemoryLayout::NC> dense(conv1_raw, dense_shape);
  func_Dense(pool3, dense_kernel, dense);

  TensorView<float, MemoryLayout::NC>::tensor_info_t<std::size_t> softmax_shape = {1, 10};
  TensorView<float, MemoryLayout::NC> softmax(softmax_raw, softmax_shape);
  func_Softmax(dense, softmax);

  std::copy(softmax.data(), softmax.data() + 10, network_output);
  return true;
}
