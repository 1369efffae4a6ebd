#pragma once

#include <cstdint>

extern float conv1_kernel[], norm1_scale[], norm1_bias[], dense_kernel[];
extern std::uint32_t conv2_kernel[], conv3_kernel[];
extern std::int16_t conv2_thresholds[];
