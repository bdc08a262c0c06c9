// Forward and backward passes of a head of any depth over a tile of points, as matmuls.
//
// Layout     activations [depth][row][stride] and deltas [2][row][stride], with one row per point.
//            A tile's points may belong to different states.
// Sparsity   Points of one state share many inactive units. The matmuls skip the units that are
//            inactive in all kTileRows rows of a register tile.
#pragma once

#include "common/gemm.h"
#include "common/packed_head.h"

namespace rvs::RVS_ISA {

class DenseHead {
 public:
  DenseHead(const HeadProblem& problem, const PackedHead& head, Size max_rows)
      : p_(problem), head_(head), layer_size_(max_rows * head.stride),
        list_size_(ceil_div(max_rows, kTileRows) * head.stride),
        activations_(head.depth * layer_size_, head.width != head.padded_width),
        deltas_(2 * layer_size_, false), context_(max_rows),
        index_lists_(head.depth * list_size_, false) {}

  // The tile is the problem's points [begin, begin + rows).
  void begin_tile(Size begin, Size rows) {
    rows_ = rows;
    for (Size row = 0; row < rows; ++row)
      context_[row] = p_.context + (begin + row) / p_.point_count * p_.depth * p_.width;
  }

  float* activations(Size layer) const { return activations_ + layer * layer_size_; }

  void compute_energies(const float* x, float* energy) {
    forward(x);
    for (Size row = 0; row < rows_; ++row)
      energy[row] = head_.compute_energy(activations(p_.depth - 1) + row * head_.stride);
  }

  // Computes the gradient of Σ scale·E with respect to each layer's pre-activation, from the top
  // layer down, and calls `visit(layer, delta)` for each.
  void backward(const float* scale, auto visit) {
    compute_top_delta(scale);
    for (Size layer = p_.depth - 1; layer > 0; --layer)
      visit(layer, delta(layer)), propagate(layer);
    visit(0, delta(0));
  }

 protected:
  float* delta(Size layer) const { return deltas_ + layer % 2 * layer_size_; }

  // Wraps a layer's activations or deltas, which are zero at its inactive units.
  LeftOperand make_sparse_operand(Size layer, const float* values) const {
    return {values, head_.stride, 1, index_lists_ + layer * list_size_, head_.stride};
  }

  void forward(const float* x) {
    const Size stride = head_.stride, width = p_.width;
    for (Size layer = 0; layer < p_.depth; ++layer) {
      const auto epilogue = [=, out = activations(layer), context = &context_[0]](
                                Size row, Size i, Vec sum) RVS_LAMBDA {
        const Vec bias = load(context[row] + layer * width + i, width - i);
        store(out + row * stride + i, relu(sum + bias));
      };
      if (layer == 0) {
        gemm({x, head_.point_stride, 1}, {head_.first_by_input, stride}, rows_, p_.dim, width,
             epilogue);
        continue;
      }
      list_active_units(layer - 1);
      gemm<true>(make_sparse_operand(layer - 1, activations(layer - 1)),
                 {head_.hidden_by_input(layer), stride}, rows_, width, width, epilogue);
    }
  }

  // A null `scale` stands for 1.
  void compute_top_delta(const float* scale) {
    const Size stride = head_.stride, top = p_.depth - 1;
    for (Size row = 0; row < rows_; ++row) {
      const Vec factor = splat(scale ? scale[row] : 1);
      for (Size i = 0; i < p_.width; i += kLanes)
        store(delta(top) + row * stride + i,
              select_if_positive(load(activations(top) + row * stride + i),
                                 factor * load(head_.readout + i)));
    }
    list_active_units(top);
  }

  void propagate(Size layer) {
    const Size stride = head_.stride;
    gemm<true>(make_sparse_operand(layer, delta(layer)), {head_.hidden_by_output(layer), stride},
               rows_, p_.width, p_.width,
               [=, lower_activations = activations(layer - 1), lower_delta = delta(layer - 1)](
                   Size row, Size i, Vec sum) RVS_LAMBDA {
      store(lower_delta + row * stride + i,
            select_if_positive(load(lower_activations + row * stride + i), sum));
    });
  }

  const HeadProblem& p_;
  const PackedHead& head_;
  Size rows_ = 0;

 private:
  void list_active_units(Size layer) {
    list_nonzero_columns(activations(layer), head_.stride, rows_, p_.width,
                         index_lists_ + layer * list_size_, head_.stride);
  }

  const Size layer_size_, list_size_;
  Buffer<> activations_, deltas_;
  Buffer<const float*> context_;
  Buffer<std::int32_t> index_lists_;
};

}  // namespace rvs::RVS_ISA
