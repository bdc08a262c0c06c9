// One MLP layer, forward or backward, on the caller's unpadded arrays.
//
// Threading  The output is partitioned by rows before columns, so a thread finds in its own cache
//            the rows that it wrote for the previous layer, and there is no serial packing phase.
// Invariant  The dense, sparse and transposed paths give bitwise identical results.
#pragma once

#include "common/gemm.h"
#include "common/memory.h"
#include "common/parallel.h"
#include "mlp/sparse_rows.h"

namespace rvs::RVS_ISA {

struct Block {
  Size first_row, rows, first_column, columns;
};

// Calls `body(block)` for blocks that cover the output, aligned to vectors and panels.
inline void for_each_output_block(const MatmulProblem& p, int threads, auto body) {
  constexpr Size kMaxRows = 272, kMinRows = 64;  // Each block packs its own copy of b.
  constexpr Size kMinParallelWork = 1 << 19;     // multiply-adds: about the cost of waking a thread
  if (p.rows == 0 || p.columns == 0) return;
  // Storing an element costs about 8 multiply-adds.
  if (p.rows * (p.depth + 8) * round_up(p.columns, kLanes) < kMinParallelWork) threads = 1;
  const Size target_blocks = round_up(ceil_div(p.rows, kMaxRows), threads);
  const Size balanced_rows = ceil_div(p.rows, min(target_blocks, ceil_div(p.rows, kMinRows)));
  const Size height = round_up(balanced_rows, kLanes), row_blocks = ceil_div(p.rows, height);
  const Size width = round_up(ceil_div(p.columns, ceil_div(threads, row_blocks)), kSparsePanel);
  const Size column_blocks = ceil_div(p.columns, width);
  run_parallel(row_blocks * column_blocks, threads, [&](TaskQueue& tasks) {
    for (Size task; tasks.try_pop(task);) {
      const Size first_row = task / column_blocks * height,
                 first_column = task % column_blocks * width;
      body(Block{first_row, min(height, p.rows - first_row), first_column,
                 min(width, p.columns - first_column)});
    }
  });
}

inline void sum_columns(RightOperand b, Size depth, Size columns, float* out) {
  static constexpr float kOne = 1;
  gemm({&kOne, 0, 0}, b, 1, depth, columns,
       [=](Size, Size i, Vec sum) RVS_LAMBDA { store(out + i, sum, columns - i); });
}

// `block_out` is the first output element of `block`. `sparse`, if not null, holds its rows of a.
inline void matmul_in_panels(const MatmulProblem& p, Block block, const SparseRows* sparse,
                             float* block_out, Size stride) {
  const Size width = sparse ? kSparsePanel : kTileVectors * kLanes;
  // The sparse path reads whole panels, where uninitialized values could be slow subnormals.
  Buffer<> panel(p.depth * width, sparse && block.columns % width);
  Buffer<> partial(sparse ? block.rows * width : 0, false);
  for (Size offset = 0; offset < block.columns; offset += width) {
    const Size first_column = block.first_column + offset,
               columns = min(width, block.columns - offset);
    RightOperand b{panel, width};
    if (p.transpose_b)
      transpose(p.b + first_column * p.depth, p.depth, panel, width, columns, p.depth, true);
    else if (block.rows > kTileRows || columns % (sparse ? width : kLanes) || p.depth == 0)
      copy(p.b + first_column, p.columns, panel, width, p.depth, columns, true);
    else  // A single tile reads the panel once, so packing it gains nothing.
      b = {p.b + first_column, p.columns};
    if (p.b_sums && block.first_row == 0) sum_columns(b, p.depth, columns, p.b_sums + first_column);
    const LeftOperand a = p.transpose_a ? LeftOperand{p.a + block.first_row, 1, p.rows}
                                        : LeftOperand{p.a + block.first_row * p.depth, p.depth, 1};
    const float* bias = p.bias ? p.bias + first_column : nullptr;
    const float* mask = p.mask ? p.mask + block.first_row * stride + first_column : nullptr;
    const auto epilogue = [=, out = block_out + offset, apply_relu = p.relu](Size row, Size i,
                                                                             Vec sum) RVS_LAMBDA {
      if (bias) sum += load(bias + i, columns - i);
      // 0·sum maps −∞ to NaN, so that the ReLU cannot hide a non-finite weight.
      if (apply_relu) sum = madd(Vec{}, sum, relu(sum));
      if (mask) sum = select_if_positive(load(mask + row * stride + i, columns - i), sum);
      store(out + row * stride + i, sum, columns - i);
    };
    if (sparse) sparse->gemm(b, columns, partial, epilogue);
    else gemm(a, b, block.rows, p.depth, columns, epilogue);
  }
}

inline void matmul_sparse(const MatmulProblem& p, Block block, float* block_out, Size stride) {
  Buffer<> a_rows(p.transpose_a ? block.rows * p.depth : 0, false);
  if (p.transpose_a) transpose(p.a + block.first_row, p.rows, a_rows, p.depth, p.depth, block.rows);
  const SparseRows sparse(p.transpose_a ? a_rows : p.a + block.first_row * p.depth, block.rows,
                          p.depth);
  matmul_in_panels(p, block, &sparse, block_out, stride);
}

// Computes aᵀb as (bᵀa)ᵀ, for a weight gradient whose deltas are sparser than its inputs.
inline void matmul_transposed(const MatmulProblem& p, int threads) {
  MatmulProblem swapped = p;
  swapped.rows = p.columns, swapped.columns = p.rows, swapped.a = p.b, swapped.b = p.a;
  swapped.b_sums = nullptr;
  for_each_output_block(swapped, threads, [&](Block block) {
    Buffer<> transposed(block.rows * block.columns, false);
    matmul_sparse(swapped, block, transposed, block.columns);
    transpose(transposed, block.columns, p.out + block.first_column * p.columns + block.first_row,
              p.columns, block.rows, block.columns);
    if (block.first_column == 0)
      sum_columns({p.b + block.first_row, p.columns}, p.depth, block.rows,
                  p.b_sums + block.first_row);
  });
}

// All paths give identical results, so the selection may depend on the operands' values.
inline bool matmul(const MatmulProblem& p, int threads) {
  constexpr Size kMinSparseSize = kSparsePanel * 3 / 4;
  constexpr float kMaxSparseDensity = 0.6f, kTransposeCost = 0.1f;
  const bool is_large = p.columns >= kMinSparseSize && p.depth >= 64 &&
                        p.rows >= (p.transpose_a ? kMinSparseSize : 1);
  const float density = !is_large       ? 1
                        : p.transpose_a ? estimate_density(p.a, p.depth, p.rows)
                                        : estimate_density(p.a, p.rows, p.depth);
  const bool can_transpose = is_large && p.transpose_a && p.b_sums && p.columns % kLanes == 0;
  const float transposed_cost =
      can_transpose ? estimate_density(p.b, p.depth, p.columns) + kTransposeCost : 1;
  if (transposed_cost < density && transposed_cost < kMaxSparseDensity)
    matmul_transposed(p, threads);
  else
    for_each_output_block(p, threads, [&](Block block) {
      float* block_out = p.out + block.first_row * p.columns + block.first_column;
      if (density < kMaxSparseDensity) matmul_sparse(p, block, block_out, p.columns);
      else matmul_in_panels(p, block, nullptr, block_out, p.columns);
    });
  return !p.check_finite || all_finite(p.out, p.rows * p.columns);
}

}  // namespace rvs::RVS_ISA
