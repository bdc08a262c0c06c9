// The first two layers of a head as one affine map, shared by a tile of chains of one state.
//
// Invariant  For the base mask b of first-layer units, J = W2·diag(b)·[W1 | c1] + [0 | c2].
// Layout     J is [dim + 1][stride]: one row per coordinate, then the constant term.
// Rebasing   A unit whose state differs from b costs one row of W2 per chain and step. Toggling it
//            in b costs dim + 1 rows once, so it is toggled when its accumulated excess cost is
//            above that.
#pragma once

#include "common/packed_head.h"
#include "langevin/register_blocks.h"

namespace rvs::RVS_ISA {

// T is the type of the first layer's values. J is always float.
template <class T>
class Linearization {
 public:
  static constexpr Size kRebaseInterval = 4;

  explicit Linearization(const PackedHead& head)
      : bias(head.stride), jacobian((head.dim + 1) * head.stride), base(head.padded_width / 64),
        head_(head), words_(head.padded_width / 64), excess_cost_(head.stride),
        base_sign_(head.stride), factors_(head.width * (head.dim + 1) + kLanes, false),
        toggled_rows_(head.width, false), toggled_(words_) {}

  // Starts a state with an empty base mask. `context` is that state's [2][width] biases.
  void reset(const float* context) {
    std::memset(jacobian, 0, 4 * (head_.dim + 1) * head_.stride);
    std::memset(excess_cost_, 0, sizeof(T) * head_.stride);
    std::memset(base, 0, 8 * words_);
    for (Size i = 0; i < head_.padded_width; i += kLanesOf<T>)
      store(base_sign_ + i, splat_as<T>(-1));
    copy(context, 0, bias, 0, 1, head_.width);
    copy(context + head_.width, 0, jacobian + head_.dim * head_.stride, 0, 1, head_.width);
  }

  // Updates the base mask from the pre-activations z1 [chain][stride]. Returns whether J changed.
  __attribute__((noinline)) bool rebase(const T* z1, Size chains, bool is_first) {
    using V = VecOf<T>;
    const Size stride = PackedHead::get_stride<T>(head_.width);
    // The first base mask is a majority vote of the chains.
    const T threshold = is_first ? 0 : (head_.dim + 1) / kRebaseInterval;
    Mask any_toggled = 0;
    for (Size word = 0; word < words_; ++word) {
      Mask toggled = 0;
      RVS_UNROLL
      for (int bit = 0; bit < 64; bit += kLanesOf<T>) {
        const Size i = 64 * word + bit;
        V active_margin = splat_as<T>(-chains);
        for (Size chain = 0; chain < chains; ++chain)
          active_margin += select_if_positive(load(z1 + chain * stride + i), splat_as<T>(2));
        const V sign = load(base_sign_ + i),
                excess_cost = relu(load(excess_cost_ + i) - sign * active_margin);
        store(excess_cost_ + i, excess_cost > threshold ? V{} : excess_cost);
        store(base_sign_ + i, excess_cost > threshold ? -sign : sign);
        toggled |= get_positive_mask(excess_cost - threshold) << bit;
      }
      toggled_[word] = toggled, base[word] ^= toggled, any_toggled |= toggled;
    }
    if (any_toggled) update_jacobian();
    return any_toggled;
  }

  Buffer<> bias, jacobian;  // c1 and J
  Buffer<Mask> base;

 private:
  // Adds or subtracts each toggled unit's outer product, updating several rows of J per read of W2.
  RVS_INLINE void update_jacobian() {
    constexpr int kVectors = 4, kRows = kRegisters / 8;
    const Size stride = head_.stride, dim = head_.dim;
    Size count = 0;
    for_each_set_bit(words_, [&](Size word) RVS_LAMBDA { return toggled_[word]; },
                     [&](Size i) RVS_LAMBDA {
      float* factors = factors_ + count * (dim + 1);
      const float sign = base_sign_[i];
      for (Size k = 0; k < dim; k += kLanes)
        store(factors + k, sign * load(head_.first_by_output + i * head_.padded_dim + k));
      factors[dim] = sign * bias[i];
      toggled_rows_[count++] = head_.hidden_by_input(1) + i * stride;
    });
    for (Size unit = 0; unit < head_.padded_width; unit += kVectors * kLanes)
      for_each_block<kRows>(0, dim + 1, 1, [&]<int Rows>(Size k, IntConstant<Rows>) RVS_LAMBDA {
        Vec sums[Rows][kVectors], weights[kVectors];
        RVS_UNROLL
        for (int r = 0; r < Rows; ++r) load_block(jacobian + (k + r) * stride + unit, sums[r]);
        for (Size n = 0; n < count; ++n) {
          load_block(toggled_rows_[n] + unit, weights);
          RVS_UNROLL
          for (int r = 0; r < Rows; ++r) {
            const Vec factor = splat(factors_[n * (dim + 1) + k + r]);
            RVS_UNROLL
            for (int v = 0; v < kVectors; ++v) sums[r][v] = madd(factor, weights[v], sums[r][v]);
          }
        }
        RVS_UNROLL
        for (int r = 0; r < Rows; ++r) store_block(jacobian + (k + r) * stride + unit, sums[r]);
      });
  }

  const PackedHead& head_;
  const Size words_;
  Buffer<T> excess_cost_;
  Buffer<T> base_sign_;  // the base mask again, as ±1
  Buffer<> factors_;     // [toggled unit][dim + 1]: ±[W1 | c1]
  Buffer<const float*> toggled_rows_;
  Buffer<Mask> toggled_;
};

}  // namespace rvs::RVS_ISA
