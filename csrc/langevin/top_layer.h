// Each chain's gradient of the energy with respect to the top layer's input, v = Wᵀ(w ⊙ [z > 0]).
//
// v changes only when a top-layer unit changes state, which few do in one step. It is therefore
// cached, and a row of W is added or subtracted for each such unit.
//
// Layout     v is [chain][stride], and the masks are [chain][words].
// Invariant  Between calls, v corresponds to the masks in `active_`.
#pragma once

#include "common/packed_head.h"
#include "langevin/register_blocks.h"

namespace rvs::RVS_ISA {

template <class T>
class TopLayer {
 public:
  // `rows` are the rows of W. In fixed point they are premultiplied by w, so that subtracting a row
  // exactly undoes adding it.
  TopLayer(const PackedHead& head, const T* rows, Size max_chains)
      : head_(head), rows_(rows), stride_(PackedHead::get_stride<T>(head.width)),
        words_(head.padded_width / 64), v_(max_chains * stride_), signed_readout_(2 * head.stride),
        masks_(2 * max_chains * words_), active_(masks_),
        next_active_(masks_ + max_chains * words_) {
    for (Size i = 0; i < head.width; ++i) {
      const T factor = kIsFixed<T> ? kFixedScale - 1 : head.readout[i];
      signed_readout_[2 * i] = -factor, signed_readout_[2 * i + 1] = factor;
    }
  }

  T* v(Size chain) const { return v_ + chain * stride_; }

  // The mask that the caller fills with the chain's currently active units.
  Mask* next_active(Size chain) const { return next_active_ + chain * words_; }

  // Makes `next_active` current. Each chain's v must already correspond to it.
  void swap_masks() {
    Mask* const previous = active_;
    active_ = next_active_, next_active_ = previous;
  }

  // Updates each chain's v to `next_active`, and calls `visit(chain, unit, vectors)` for each
  // block. If `is_first`, chain 0 starts from zero and every other chain from its predecessor,
  // which needs fewer row updates.
  RVS_INLINE void update(Size chains, bool is_first, auto visit) {
    const Size stride = stride_, words = words_;
    const T* factors = signed_readout_;
    if (is_first) {
      std::memset(v_, 0, sizeof(T) * stride);
      std::memset(active_, 0, 8 * words);
      std::memcpy(active_ + words, next_active_, 8 * words * (chains - 1));
    }
    for_each_register_block<T>(head_.padded_width,
                               [&]<int N>(Size unit, IntConstant<N>) RVS_LAMBDA {
      for (Size chain = 0; chain < chains; ++chain) {
        const Mask *current = next_active(chain), *previous = active_ + chain * words;
        VecOf<T> sums[N];
        load_block(v(is_first && chain ? chain - 1 : chain) + unit, sums);
        add_rows(words, [&](Size word) RVS_LAMBDA { return current[word] ^ previous[word]; },
                 [&](Size word, Mask bit) RVS_LAMBDA {
          return factors[128 * word + 2 * bit + (current[word] >> bit & 1)];
        }, rows_ + unit, stride, sums);
        store_block(v(chain) + unit, sums);
        visit(chain, unit, sums);
      }
    });
    swap_masks();
  }

 private:
  const PackedHead& head_;
  const T* const rows_;
  const Size stride_, words_;
  Buffer<T> v_;
  Buffer<T> signed_readout_;  // [unit][deactivated, activated]
  Buffer<Mask> masks_;
  Mask *active_, *next_active_;
};

}  // namespace rvs::RVS_ISA
