// The forward pass of a depth-2 head for a tile of chains that share a `Linearization` J.
//
// For J's base mask b, relu(z) − b·z is |z| where a unit's state differs from b and 0 elsewhere, so
//     z2 = J·(x, 1) + Σ |z1[i]|·W2[:, i]   over the units that differ.
//
// Layout     x is [chain][point_stride], and z1 is [chain][stride].
#pragma once

#include "common/packed_head.h"
#include "langevin/register_blocks.h"

namespace rvs::RVS_ISA {

template <class T>
struct ForwardWeights {
  const T *first_by_input, *bias, *hidden_by_input, *jacobian;
};

// Each pass covers all chains before the next pass begins, which hides instruction latency.
template <class T>
class TwoLayers {
 public:
  TwoLayers(const PackedHead& head, ForwardWeights<T> weights, Size max_chains)
      : stride(PackedHead::get_stride<T>(head.width)), z1(max_chains * stride, false), head_(head),
        weights_(weights), abs_z1_(max_chains * stride, false),
        active_(max_chains * head.padded_width / 64, false) {}

  void compute_first_layer(const T* x, Size chains) {
    const Size stride = this->stride, words = head_.padded_width / 64;
    apply_affine(x, chains, weights_.first_by_input, weights_.bias,
                 [&]<int N>(Size chain, Size unit, VecOf<T>(&z)[N]) RVS_LAMBDA {
      store_block(z1 + chain * stride + unit, z);
      store_positive_mask(active_ + chain * words + Mask(unit) / 64, z);
      RVS_UNROLL
      for (int v = 0; v < N; ++v) z[v] = abs(z[v]);
      store_block(abs_z1_ + chain * stride + unit, z);
    });
  }

  // Calls `visit(chain, unit, vectors)` for each register block of each chain's z2.
  __attribute__((noinline)) void compute_second_layer(const T* x, Size chains, const Mask* base,
                                                      auto visit) {
    const Size stride = this->stride, words = head_.padded_width / 64;
    apply_affine(x, chains, weights_.jacobian, weights_.jacobian + head_.dim * stride,
                 [&](Size chain, Size unit, auto& z) RVS_LAMBDA {
      const Mask* active = active_ + chain * words;
      const T* abs_z1 = abs_z1_ + chain * stride;
      add_rows(words, [&](Size word) RVS_LAMBDA { return active[word] ^ base[word]; },
               [&](Size word, Mask bit) RVS_LAMBDA { return launder(abs_z1 + 64 * word)[bit]; },
               weights_.hidden_by_input + unit, stride, z);
      visit(chain, unit, z);
    });
  }

  const Size stride;
  Buffer<T> z1;

 private:
  // Calls `visit(chain, unit, vectors)` for each register block of rowsᵀ·x + bias.
  RVS_INLINE void apply_affine(const T* x, Size chains, const T* rows, const T* bias, auto visit) {
    const Size stride = this->stride, dim = head_.dim, point_stride = head_.point_stride;
    for_each_register_block<T>(head_.padded_width,
                               [&]<int N>(Size unit, IntConstant<N>) RVS_LAMBDA {
      for (Size chain = 0; chain < chains; ++chain) {
        VecOf<T> z[N];
        load_block(bias + unit, z);
        for (Size k = 0; k < dim; ++k)
          add_row(x[chain * point_stride + k], rows + k * stride + unit, z);
        visit(chain, unit, z);
      }
    });
  }

  const PackedHead& head_;
  const ForwardWeights<T> weights_;
  Buffer<T> abs_z1_;
  Buffer<Mask> active_;
};

}  // namespace rvs::RVS_ISA
