// The dense form: a head's input gradient along chains, with the top layer updated incrementally.
//
// Layout     x and gradient are [chain][point_stride].
// Invariant  A row's result is bitwise independent of the other rows of its tile.
#pragma once

#include "common/dense_head.h"
#include "langevin/top_layer.h"

namespace rvs::RVS_ISA {

class DenseChains : public DenseHead {
 public:
  DenseChains(const HeadProblem& problem, const PackedHead& head, Size max_rows)
      : DenseHead(problem, head, max_rows),
        top_(head, head.depth > 1 ? head.hidden_by_output(head.depth - 1) : nullptr, max_rows),
        padded_gradient_(max_rows * head.padded_dim, false) {}

  void begin_tile(Size begin, Size rows) {
    DenseHead::begin_tile(begin, rows), is_first_step_ = true;
  }

  void compute_gradient(const float* x, float* gradient) {
    forward(x);
    if (p_.depth == 1) compute_top_delta(nullptr);
    else backpropagate_top_layer();
    for (Size layer = p_.depth - 2; layer > 0; --layer) propagate(layer);
    gemm<true>(make_sparse_operand(0, delta(0)), {head_.first_by_output, head_.padded_dim}, rows_,
               p_.width, p_.dim,
               [out = &padded_gradient_[0], stride = head_.padded_dim](Size row, Size i, Vec sum)
                   RVS_LAMBDA { store(out + row * stride + i, sum); });
    copy(padded_gradient_, head_.padded_dim, gradient, head_.point_stride, rows_, p_.dim);
  }

 private:
  // Computes the delta of the layer below the top.
  void backpropagate_top_layer() {
    const Size stride = head_.stride, top = p_.depth - 1;
    if (is_first_step_) {
      compute_top_delta(nullptr);
      gemm<true>(make_sparse_operand(top, delta(top)), {head_.hidden_by_output(top), stride}, rows_,
                 p_.width, p_.width, [=, v = top_.v(0)](Size row, Size i, Vec sum) RVS_LAMBDA {
        store(v + row * stride + i, sum);
      });
      compute_active_masks(), top_.swap_masks();
      is_first_step_ = false;
    }
    compute_active_masks();
    top_.update(rows_, false, [&]<int N>(Size row, Size unit, Vec(&v)[N]) RVS_LAMBDA {
      const float* lower_activations = activations(top - 1) + row * stride + unit;
      RVS_UNROLL
      for (int i = 0; i < N; ++i)
        v[i] = select_if_positive(load(lower_activations + i * kLanes), v[i]);
      store_block(delta(top - 1) + row * stride + unit, v);
    });
  }

  void compute_active_masks() {
    for_each_register_block<float>(head_.padded_width,
                                   [&]<int N>(Size unit, IntConstant<N>) RVS_LAMBDA {
      for (Size row = 0; row < rows_; ++row) {
        Vec active[N];
        load_block(activations(p_.depth - 1) + row * head_.stride + unit, active);
        store_positive_mask(top_.next_active(row) + unit / 64, active);
      }
    });
  }

  TopLayer<float> top_;
  Buffer<> padded_gradient_;
  bool is_first_step_ = true;
};

}  // namespace rvs::RVS_ISA
