// A matmul that skips the zeros of its left operand, row by row. Most activations after a ReLU,
// and most of their deltas, are zero.
//
// Layout     One row's sums for a panel of columns fill kSparseVectors registers. The panel is
//            processed a range of k at a time, so that the range stays in L1 for all rows.
// Invariant  Each sum runs over k in increasing order, so for finite weights the result is bitwise
//            identical to `gemm`'s.
#pragma once

#include "common/gemm.h"
#include "common/memory.h"

namespace rvs::RVS_ISA {

constexpr int kSparseVectors = 8;
constexpr Size kSparsePanel = kSparseVectors * kLanes;

// Estimates the fraction of nonzero elements from about 8 rows.
inline float estimate_density(const float* values, Size rows, Size columns) {
  Size nonzeros = 0, sampled = 0;
  for (Size row = 0; row < rows; row += ceil_div(rows, 8), sampled += columns)
    for (Size i = 0; i < columns; ++i) nonzeros += values[row * columns + i] != 0;
  return float(nonzeros) / sampled;
}

class SparseRows {
 public:
  SparseRows(const float* values, Size rows, Size depth)
      : values_(values), rows_(rows), depth_(depth), words_(ceil_div(depth, 64)),
        masks_(rows * words_, false) {
    Size nonzeros = 0;
    for (Size row = 0; row < rows; ++row)
      for (Size word = 0; word < words_; ++word) {
        std::uint64_t mask = 0;
        for (Size i = 0, k = 64 * word; i < 64 && k < depth; i += kLanes, k += kLanes) {
          const Vec value = load(values + row * depth + k, depth - k);
          mask |= get_positive_mask(value != 0 ? splat(1) : Vec{}) << i;  // A NaN is nonzero.
        }
        masks_[row * words_ + word] = mask;
        nonzeros += __builtin_popcountll(mask);
      }
    density_ = float(nonzeros) / (rows * depth);
  }

  // `partial_sums` is scratch memory, [rows][kSparsePanel]. `b` must have a whole panel of columns.
  template <class Epilogue>
  __attribute__((noinline)) void gemm(RightOperand b, Size columns, float* partial_sums,
                                      const Epilogue epilogue) const {
    // With few rows or terms, spilling the sums would cost more than reading b from L2.
    const Size words_per_pass = rows_ < 4 || density_ < 0.2f ? words_ : 1;
    for (Size begin = 0; begin < words_; begin += words_per_pass)
      for (Size row = 0; row < rows_; ++row) {
        float* saved_sums = partial_sums + row * kSparsePanel;
        Vec sums[kSparseVectors];
        RVS_UNROLL
        for (int v = 0; v < kSparseVectors; ++v)
          sums[v] = begin ? load(saved_sums + v * kLanes) : Vec{};
        for (Size word = begin; word < begin + words_per_pass; ++word) {
          const float* left = values_ + row * depth_ + 64 * word;
          const float* right = b.data + 64 * word * b.stride;
          for (std::uint64_t mask = masks_[row * words_ + word]; mask; mask &= mask - 1) {
            const Size k = __builtin_ctzll(mask);
            const Vec a_value = splat(left[k]);
            const float* weights = launder(right + k * b.stride);
            RVS_UNROLL
            for (int v = 0; v < kSparseVectors; ++v)
              sums[v] = madd(a_value, load(weights + v * kLanes), sums[v]);
          }
        }
        RVS_UNROLL
        for (int v = 0; v < kSparseVectors; ++v)
          if (begin + words_per_pass < words_) store(saved_sums + v * kLanes, sums[v]);
          else if (v * kLanes < columns) epilogue(row, v * kLanes, sums[v]);
      }
  }

 private:
  const float* values_;
  Size rows_, depth_, words_;
  Buffer<std::uint64_t> masks_;
  float density_;
};

}  // namespace rvs::RVS_ISA
