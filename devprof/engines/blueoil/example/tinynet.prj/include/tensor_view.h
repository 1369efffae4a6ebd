#pragma once

#include <array>
#include <climits>
#include <cstddef>
#include <cstdint>

// One bit of each of 32 channels.
template <typename Word>
struct Packed {
  Word bits;
};
using QUANTIZED_PACKED = Packed<std::uint32_t>;

// HWChBCl is height, width, groups of 32 channels, the bits of a value, and the 32 channels.
enum class MemoryLayout { NC, NHWC, HWChBCl };

constexpr std::size_t rank_of(MemoryLayout layout) {
  return layout == MemoryLayout::NC ? 2 : layout == MemoryLayout::NHWC ? 4 : 5;
}

template <typename T, MemoryLayout layout>
class TensorView {
 public:
  template <typename Extent>
  using tensor_info_t = std::array<Extent, rank_of(layout)>;

  TensorView(T *data, const tensor_info_t<std::size_t> &shape) : data_(data), shape_(shape) {}
  T *data() const { return data_; }
  std::size_t extent(std::size_t axis) const { return shape_[axis]; }

 private:
  T *data_;
  tensor_info_t<std::size_t> shape_;
};
