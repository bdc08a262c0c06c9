// The incremental form: the energy and input gradient of a depth-2 head for up to kMaxChains
// chains of one state, computed by updating the previous step's values.
//
// Forward    `TwoLayers`, relative to the chains' shared `Linearization`.
// Backward   ∇E = W1ᵀ(v ⊙ [z1 > 0]), where `TopLayer` maintains each chain's v.
// Layout     x and gradient are [chain][point_stride].
// Precision  Gradients are computed in T: float, with no approximation, or `Fixed`. Energies are
//            always computed in float.
#pragma once

#include "langevin/operands.h"
#include "langevin/top_layer.h"

namespace rvs::RVS_ISA {

constexpr Size kMaxChains = 16;

template <class T>
class IncrementalHead {
 public:
  IncrementalHead(const HeadProblem& problem, const PackedHead& head, Size max_chains)
      : p_(problem), head_(head), linearization_(head), operands_(head, linearization_, max_chains),
        layers_(head, operands_.forward, max_chains),
        float_layers_(head, get_float_weights(head, linearization_), max_chains),
        top_(head, operands_.top_rows, max_chains), z2_(max_chains * head.stride, false),
        partial_sums_(round_up(max_chains * head.point_stride, kLanes)) {}

  // The tile is the problem's points [begin, begin + chains), which share a state.
  void begin_tile(Size begin, Size chains) {
    chains_ = chains, step_count_ = 0;
    linearization_.reset(p_.context + begin / p_.point_count * 2 * p_.width);
    operands_.update_bias();
  }

  void compute_energies(const float* x, float* energy) {
    if (step_count_ == 0) compute_first_layer(x);  // Initializes the Jacobian.
    float_layers_.compute_first_layer(x, chains_);
    float_layers_.compute_second_layer(x, chains_, linearization_.base,
                                       [&](Size chain, Size unit, auto& z) RVS_LAMBDA {
      store_block(z2_ + chain * head_.stride + unit, z);
    });
    for (Size chain = 0; chain < chains_; ++chain)
      energy[chain] = head_.compute_energy(z2_ + chain * head_.stride);
  }

  void compute_gradient(const float* points, float* gradient) {
    const bool is_first = step_count_ == 0;
    layers_.compute_second_layer(compute_first_layer(points), chains_, linearization_.base,
                                 [&](Size chain, Size unit, auto& z) RVS_LAMBDA {
      store_positive_mask(top_.next_active(chain) + Mask(unit) / 64, z);
    });
    backward(is_first);
    for (Size i = 0; i < chains_ * head_.point_stride; i += kLanes)
      store(gradient + i, sum_each_vector(partial_sums_ + i));
  }

 private:
  // Rebases the linearization when due, and returns the points converted to T.
  const T* compute_first_layer(const float* points) {
    const T* x = operands_.convert_points(points, chains_ * head_.point_stride);
    layers_.compute_first_layer(x, chains_);
    const bool is_first = step_count_ == 0,
               is_rebase_step = step_count_++ % linearization_.kRebaseInterval == 0;
    if (is_rebase_step && (linearization_.rebase(layers_.z1, chains_, is_first) || is_first))
      operands_.update_jacobian();
    return x;
  }

  // Writes each chain's gradient to `partial_sums_`, as one vector per coordinate whose lanes are
  // still to be summed.
  __attribute__((noinline)) void backward(bool is_first) {
    const Size stride = layers_.stride, point_stride = head_.point_stride;
    const T *z1 = layers_.z1, *first_backward = operands_.first_backward;
    top_.update(chains_, is_first, [&]<int N>(Size chain, Size unit, VecOf<T>(&v)[N]) RVS_LAMBDA {
      const T* pre_activation = launder(z1 + chain * stride + unit);
      RVS_UNROLL
      for (int i = 0; i < N; ++i)
        v[i] = select_if_positive(load(pre_activation + i * kLanesOf<T>), v[i]);
      Vec* partial_sums = partial_sums_ + chain * point_stride;
      // Four independent accumulators hide the latency of `madd`.
      for (Size k = 0; k < point_stride; k += 4) {
        typename Operands<T>::Sum sums[4]{};
        const T* rows[4];
        RVS_UNROLL
        for (int j = 0; j < 4; ++j) rows[j] = launder(first_backward + (k + j) * stride + unit);
        RVS_UNROLL
        for (int i = 0; i < N; ++i) {
          RVS_UNROLL
          for (int j = 0; j < 4; ++j)
            sums[j] = madd(v[i], load(rows[j] + i * kLanesOf<T>), sums[j]);
        }
        RVS_UNROLL
        for (int j = 0; j < 4; ++j)
          partial_sums[k + j] =
              operands_.add_to_gradient(k + j, sums[j], unit ? partial_sums[k + j] : Vec{});
      }
    });
  }

  const HeadProblem& p_;
  const PackedHead& head_;
  Linearization<T> linearization_;
  Operands<T> operands_;
  TwoLayers<T> layers_;
  TwoLayers<float> float_layers_;
  TopLayer<T> top_;
  Buffer<> z2_;
  Buffer<Vec> partial_sums_;
  Size chains_ = 0, step_count_ = 0;
};

}  // namespace rvs::RVS_ISA
