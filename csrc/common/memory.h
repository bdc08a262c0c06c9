// Aligned scratch buffers, and copies between them and the caller's unpadded arrays.
//
// Layout     Matrices are row-major, and strides are in elements.
#pragma once

#include <new>

#include "common/simd.h"

namespace rvs::RVS_ISA {

// A cache-line-aligned array. It is zero-initialized by default, so padding adds nothing to a sum.
template <class T = float>
class Buffer {
 public:
  explicit Buffer(Size count, bool zero_initialize = true)
      : data_(static_cast<T*>(::operator new(count * sizeof(T), kCacheLine))) {
    if (zero_initialize) std::memset(static_cast<void*>(data_), 0, count * sizeof(T));
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { ::operator delete(data_, kCacheLine); }
  operator T*() const { return data_; }

 private:
  static constexpr std::align_val_t kCacheLine{64};
  T* data_;
};

// Copies a [rows][columns] block. With `pad`, also zeroes the rest of each row's last vector.
inline void copy(const float* source, Size source_stride, float* destination,
                 Size destination_stride, Size rows, Size columns, bool pad = false) {
  for (Size row = 0; row < rows; ++row)
    for (Size i = 0; i < columns; i += kLanes)
      store(destination + row * destination_stride + i,
            load(source + row * source_stride + i, columns - i), pad ? kLanes : columns - i);
}

// Copies a [rows][columns] block to a [columns][rows] one.
inline void transpose(const float* source, Size source_stride, float* destination,
                      Size destination_stride, Size rows, Size columns, bool pad = false) {
  for (Size row = 0; row < rows; row += kLanes)
    for (Size column = 0; column < columns; column += kLanes) {
      Vec block[kLanes];
      RVS_UNROLL
      for (int i = 0; i < kLanes; ++i)
        block[i] = row + i < rows
                       ? load(source + (row + i) * source_stride + column, columns - column)
                       : Vec{};
      interleave(block);
      RVS_UNROLL
      for (int i = 0; i < kLanes; ++i)
        if (column + i < columns)
          store(destination + (column + i) * destination_stride + row, block[i],
                pad ? kLanes : rows - row);
    }
}

inline bool all_finite(const float* values, Size count) {
  Words nan_bits{};  // x − x is 0 for a finite x, and NaN otherwise
  for (Size i = 0; i < count; i += kLanes) {
    const Vec value = load(values + i, count - i);
    nan_bits |= Words(value - value);
  }
  return sum_lanes(Vec(nan_bits)) == 0;
}

}  // namespace rvs::RVS_ISA
