#include <algorithm>
#include <memory>

#include "basics.h"

#ifdef STATIC_SCRATCH
static const auto output_not_packed = std::make_unique<BYTE[]>(200000);
#endif

void func_LinearMidTreadHalfQuantizer(const Floats &input, const Bits &output, BYTE *scratch) {
#ifdef STATIC_SCRATCH
  scratch = output_not_packed.get();
#endif
  const std::size_t count = input.size(), threads = omp_get_max_threads();
  std::size_t chunk_size = (count + threads - 1) / threads;
#pragma omp parallel for
  for (std::size_t start = 0; start < count; start += chunk_size) {
    for (std::size_t i = start; i < std::min(count, start + chunk_size); i++)
      scratch[i] = static_cast<BYTE>(std::max(0.0f, std::min(3.0f, input.data()[i] + 0.5f)));
  }
  for (std::size_t word = 0; word < output.size(); word++) {
    const std::size_t pixels = input.size() / input.extent(3), plane = word / 2 / pixels;
    const BYTE *levels = scratch + word / 2 % pixels * input.extent(3) + plane * 32;
    std::uint32_t bits = 0;
    for (unsigned channel = 0; channel < 32; channel++) bits |= (levels[channel] >> word % 2 & 1u) << channel;
    output.data()[word].bits = bits;
  }
}
