#pragma once

#include <memory>

#include "layers.h"

class Network {
 public:
  Network();
  ~Network();
  bool init();
  bool run(float *network_input, float *network_output);

  const int input_shape[4] = {1, 32, 32, 3};
  const int output_shape[2] = {1, 10};

 private:
  float *conv1_raw = nullptr;
  float *norm1_raw = nullptr;
  QUANTIZED_PACKED *quantize1_raw = nullptr;
  QUANTIZED_PACKED *conv2_raw = nullptr;
  QUANTIZED_PACKED *pool2_raw = nullptr;
  float *pool3_raw = nullptr;
  float *softmax_raw = nullptr;

  const int max_device_output_elems = 32 * 32 * 64;
  std::int16_t *device_output_buf = nullptr;
  std::unique_ptr<float[]> conv_tmp_buffer;
  const std::unique_ptr<std::int16_t[]> conv2_thresholds_converted =
      std::make_unique<std::int16_t[]>(64 * THRESHOLDS_PER_CHANNEL);
};
