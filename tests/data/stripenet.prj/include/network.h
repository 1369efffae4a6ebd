#ifndef NETWORK_H
#define NETWORK_H

#include <memory>

#include "basics.h"

class Network {
 public:
  ~Network();
  int memory();
  bool init();
  bool run(float *network_input, float *network_output);

 private:
  float *conv1_raw = 0;
  float *norm1_raw = 0;
  QUANTIZED_PACKED *quantize1_raw = 0;
  QUANTIZED_PACKED *conv2_raw = 0;
  float *conv4_raw = 0;
  float *conv5_raw = 0;

  QUANTIZED_PACKED *device_input_buf = 0;
  short *device_output_buf = 0;
  std::unique_ptr<BYTE[]> qconv_tmp_buffer;
  std::unique_ptr<BYTE[]> conv_tmp_buffer;
  std::unique_ptr<BYTE[]> quantize_tmp_buffer;

  const int input_shape[4] = {1, 64, 64, 3};
  const int output_shape[4] = {1, 8, 8, 8};
};

#endif
