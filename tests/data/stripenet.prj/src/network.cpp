#include "network.h"

#include "binary_conv.h"

static float weights[9 * 8 * 32];
static const short thresholds[3] = {-4, 0, 4};

Network::~Network() {
  delete[] conv1_raw;
  delete[] norm1_raw;
  delete[] quantize1_raw;
  delete[] conv2_raw;
  delete[] conv4_raw;
  delete[] conv5_raw;
  delete[] device_input_buf;
  delete[] device_output_buf;
}

int Network::memory() {
  int total = 0;
  total += sizeof(float) * 64 * 64 * 32;  // conv1_raw
  total += sizeof(float) * 64 * 64 * 32;  // norm1_raw
  return total;
}

bool Network::init() {
  device_input_buf = new QUANTIZED_PACKED[64 * 64 * 2]();
  device_output_buf = new short[64 * 64 * 32]();
#if !defined USE_AVX && !defined USE_NEON
  qconv_tmp_buffer = std::make_unique<BYTE[]>(64 * 64 * 32 * sizeof(short));
#endif
#ifndef STATIC_SCRATCH
  const std::size_t per_thread = 16 * MAX_IN_C * sizeof(float);
  conv_tmp_buffer = std::make_unique<BYTE[]>(
      (MAX_SIZE_KERNELS_PER_LAYER + MAX_SIZE_KN2ROW_BUFFER_PER_LAYER + 2048) * sizeof(float) +
      omp_get_max_threads() * per_thread);
  quantize_tmp_buffer = std::make_unique<BYTE[]>(64 * 64 * 32);
#endif

  conv1_raw = new float[1 * 64 * 64 * 32]();
  norm1_raw = new float[1 * 64 * 64 * 32]();
  quantize1_raw = new QUANTIZED_PACKED[64 * 64 * 2]();
  conv2_raw = new QUANTIZED_PACKED[64 * 64 * 2]();
  conv4_raw = new float[1 * 8 * 8 * 8]();
  conv5_raw = new float[1 * 8 * 8 * 8]();

  for (std::size_t i = 0; i < 9 * 8 * 32; i++) weights[i] = weight(i);
  return true;
}

bool Network::run(float *network_input, float *network_output) {
  convolution_parameters conv;
  binary_convolution_parameters binary;
  Floats image(network_input, {1, 64, 64, 3});

  TensorView<float, MemoryLayout::NHWC>::tensor_info_t<std::size_t> conv1_shape = {1, 64, 64, 32};
  TensorView<float, MemoryLayout::NHWC> conv1(conv1_raw, conv1_shape);
  conv.input_height = 64;
  conv.input_width = 64;
  conv.input_channels = 3;
  conv.output_height = 64;
  conv.output_channels = 32;
  conv.kernel_height = 1;
  conv.kernel_width = 1;
  conv.padding = 0;
#ifndef STATIC_SCRATCH
  conv.temporary_buf = conv_tmp_buffer.get();
#endif
  func_Conv2D(image, Floats(weights, {32, 1, 1, 3}), conv1, conv);

  TensorView<float, MemoryLayout::NHWC>::tensor_info_t<std::size_t> norm1_shape = {1, 64, 64, 32};
  TensorView<float, MemoryLayout::NHWC> norm1(norm1_raw, norm1_shape);
  func_BatchNormalization(conv1, norm1);

  TensorView<QUANTIZED_PACKED, MemoryLayout::ChHWBCl> quantize1(quantize1_raw, {1, 64, 64, 2, 32});
  func_LinearMidTreadHalfQuantizer(norm1, quantize1, quantize_tmp_buffer.get());

  TensorView<QUANTIZED_PACKED, MemoryLayout::ChHWBCl> conv2(conv2_raw, {1, 64, 64, 2, 32});
  conv.input_height = 64;
  conv.input_channels = 32;
  conv.temporary_buf = qconv_tmp_buffer.get();
  binary.normal_conv_params = conv;
  binary.device_input_buf = device_input_buf;
  binary.device_output_buf = device_output_buf;
  binary.thresholds = thresholds;
  func_QuantizedConv2DWithThreshold(quantize1, conv2, binary);

  TensorView<QUANTIZED_PACKED, MemoryLayout::ChHWBCl> pool2(quantize1_raw, {1, 8, 8, 2, 32});
  func_Subsample(conv2, pool2);

  TensorView<float, MemoryLayout::NHWC> conv3(conv1_raw, {1, 8, 8, 32});
  conv.input_height = 8;
  conv.input_width = 8;
  conv.output_height = 8;
  conv.temporary_buf = qconv_tmp_buffer.get();
  binary.normal_conv_params = conv;
  binary.device_input_buf = device_input_buf;
  binary.device_output_buf = device_output_buf;
  binary.thresholds = nullptr;
  func_QuantizedConv2D(pool2, conv3, binary);

  TensorView<float, MemoryLayout::NHWC> conv4(conv4_raw, {1, 8, 8, 8});
  conv.output_channels = 8;
#ifndef STATIC_SCRATCH
  conv.temporary_buf = conv_tmp_buffer.get();
#endif
  func_Conv2D(conv3, Floats(weights, {8, 1, 1, 32}), conv4, conv);

  TensorView<float, MemoryLayout::NHWC> relu3(norm1_raw, {1, 8, 8, 32});
  func_Relu(conv3, relu3);

  TensorView<float, MemoryLayout::NHWC> conv5(conv5_raw, {1, 8, 8, 8});
  conv.kernel_height = 3;
  conv.kernel_width = 3;
  conv.padding = 1;
#ifndef STATIC_SCRATCH
  conv.temporary_buf = conv_tmp_buffer.get();
#endif
  func_Conv2D(relu3, Floats(weights, {8, 3, 3, 32}), conv5, conv);

  TensorView<float, MemoryLayout::NHWC> sum(conv1_raw, {1, 8, 8, 8});
  func_Add(conv4, conv5, sum);

  std::copy(sum.data(), sum.data() + 8 * 8 * 8, network_output);
  return true;
}
