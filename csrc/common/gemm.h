// The register-tiled matrix multiplication that every dense kernel uses.
//
// Layout     A tile of kTileRows rows by kTileVectors vectors is accumulated in registers.
// Invariant  Each sum runs over k in increasing order, so a row's result is bitwise independent of
//            the tile that it is in.
#pragma once

#include "common/simd.h"

namespace rvs::RVS_ISA {

constexpr int kTileRows = 6, kTileVectors = kRegisters / 8;

// Read one scalar at a time, so it may have any strides.
struct LeftOperand {
  const float* data;
  Size row_stride, depth_stride;
  const std::int32_t* index_lists = nullptr;  // from `list_nonzero_columns`, if sparse
  Size index_stride = 0;
};

// Read in whole vectors, so its rows must be padded to a multiple of kLanes.
struct RightOperand {
  const float* data;
  Size stride;
};

// For each tile of rows of the non-negative `values`, writes a count and then the indices of the
// columns with a nonzero element. Each list needs capacity for `columns` + kLanes indices.
inline void list_nonzero_columns(const float* values, Size stride, Size rows, Size columns,
                                 std::int32_t* index_lists, Size index_stride) {
  for (Size first_row = 0; first_row < rows; first_row += kTileRows, index_lists += index_stride) {
    std::int32_t* end = index_lists + 1;
    for (Size i = 0; i < columns; i += kLanes) {
      Words nonzero_bits{};  // A bitwise OR, so that a NaN counts as nonzero.
      RVS_UNROLL
      for (int r = 0; r < kTileRows; ++r)
        nonzero_bits |= Words(load(values + min(first_row + r, rows - 1) * stride + i));
      std::uint64_t bits = get_positive_mask(nonzero_bits != 0 ? splat(1) : Vec{});
      if (columns - i < kLanes) bits &= (1u << (columns - i)) - 1;
      end = append_lane_indices(bits, i, end);
    }
    *index_lists = end - index_lists - 1;
  }
}

// Calls `epilogue(row, column, sums)` for each vector of a[rows][depth] · b[depth][columns].
template <bool Sparse = false, class Epilogue>
__attribute__((noinline)) void gemm(LeftOperand a, RightOperand b, Size rows, Size depth,
                                    Size columns, const Epilogue epilogue) {
  for_each_block<kTileVectors>(0, round_up(columns, kLanes), kLanes,
                               [&]<int Vectors>(Size column, IntConstant<Vectors>) RVS_LAMBDA {
    for_each_block<kTileRows>(0, rows, 1, [&]<int Rows>(Size row, IntConstant<Rows>) RVS_LAMBDA {
      Vec sums[Rows][Vectors];
      RVS_UNROLL
      for (int r = 0; r < Rows; ++r) {
        RVS_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[r][v] = Vec{};
      }
      const float *left = a.data + row * a.row_stride, *right = b.data + column;
      const std::int32_t* indices =
          Sparse ? a.index_lists + row / kTileRows * a.index_stride : nullptr;
      const Size terms = Sparse ? *indices++ : depth, step = Sparse ? 1 : a.depth_stride;
      for (Size term = 0; term < terms; ++term) {
        const Size k = Sparse ? indices[term] : term;
        const float* weights = launder(right + k * b.stride);
        Vec b_values[Vectors];
        RVS_UNROLL
        for (int v = 0; v < Vectors; ++v) b_values[v] = load(weights + v * kLanes);
        RVS_UNROLL
        for (int r = 0; r < Rows; ++r) {
          const Vec a_value = splat(left[r * a.row_stride + k * step]);
          RVS_UNROLL
          for (int v = 0; v < Vectors; ++v) sums[r][v] = madd(a_value, b_values[v], sums[r][v]);
        }
      }
      RVS_UNROLL
      for (int r = 0; r < Rows; ++r) {
        RVS_UNROLL
        for (int v = 0; v < Vectors; ++v) epilogue(row + r, column + v * kLanes, sums[r][v]);
      }
    });
  });
}

}  // namespace rvs::RVS_ISA
