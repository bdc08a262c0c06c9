// The Langevin kernel: runs all steps for one tile of chains at a time.
//
// Layout     x, gradient, tilt and bounds are [chain][point_stride], so a step is one flat loop.
// Invariant  lower <= x <= upper after every step. A held or padding coordinate has equal bounds.
//            Lanes past the end of the tile are computed but never stored to the output.
// Noise      Depends only on (seed, chain, step, coordinate), not on tiling or thread count.
#pragma once

#include "common/parallel.h"
#include "langevin/dense_chains.h"
#include "langevin/incremental_head.h"
#include "langevin/noise.h"

namespace rvs::RVS_ISA {

template <class Head>
class Chains {
 public:
  Chains(const LangevinProblem& problem, const PackedHead& head, Size max_chains)
      : p_(problem), stride_(head.point_stride), head_(problem, head, max_chains),
        noise_(max_chains, stride_ / 4, *problem.seed),
        size_(round_up(max_chains * stride_, kLanes)), x_(size_), gradient_(size_), tilt_(size_),
        lower_(size_), upper_(size_) {}

  void run(Size begin, Size count) {
    begin_tile(begin, count);
    const Vec clip = splat(p_.clip);
    for (Size step = 0; step < p_.steps; ++step) {
      head_.compute_gradient(x_, gradient_);
      const float* noise = noise_.get_step(step, p_.steps);
      const Vec alpha = splat(p_.schedule[2 * step]), sigma = splat(p_.schedule[2 * step + 1]);
      for (Size i = 0; i < count * stride_; i += kLanes) {
        const Vec drift = 0.5f * (load(gradient_ + i) - load(tilt_ + i));
        const Vec update = clamp_max(clamp_min(madd(sigma, load(noise + i), drift), -clip), clip);
        const Vec next_x = madd(-alpha, update, load(x_ + i));
        store(x_ + i, clamp_max(clamp_min(next_x, load(lower_ + i)), load(upper_ + i)));
      }
    }
    head_.compute_energies(x_, p_.energies + begin);
    copy(x_, stride_, p_.samples + begin * p_.dim, p_.dim, count, p_.dim);
  }

 private:
  void begin_tile(Size begin, Size count) {
    head_.begin_tile(begin, count);
    noise_.begin_tile(count, p_.shared_noise, [&](Size i) {
      return p_.shared_noise ? (begin + i) % p_.point_count : begin + i;
    });
    for (Size chain = 0; chain < count; ++chain) {
      const Size point = (begin + chain) * p_.dim,
                 state = (begin + chain) / p_.point_count * p_.dim;
      for (Size k = 0; k < p_.dim; ++k) {
        const Size i = chain * stride_ + k;
        const bool held = p_.held && p_.held[point + k];
        x_[i] = p_.points[point + k];
        tilt_[i] = p_.tilt[state + k];
        lower_[i] = held ? x_[i] : p_.lower[state + k];
        upper_[i] = held ? x_[i] : p_.upper[state + k];
      }
    }
  }

  const LangevinProblem& p_;
  const Size stride_;
  Head head_;
  Noise noise_;
  const Size size_;
  Buffer<> x_, gradient_, tilt_, lower_, upper_;
};

// Splits each group of `group_size` consecutive chains into equal tiles of at most `max_chains`.
template <class Head>
void run_tiles(const LangevinProblem& p, Size group_size, Size max_chains, int threads) {
  const Size tiles = ceil_div(group_size, max_chains), size = ceil_div(group_size, tiles);
  const Size count = p.states * p.point_count / group_size * tiles;
  run_parallel_on_head(p, count, threads, [&](const PackedHead& head, TaskQueue& tasks) {
    Chains<Head> chains(p, head, size);
    for (Size task; tasks.try_pop(task);) {
      const Size offset = task % tiles * size;
      chains.run(task / tiles * group_size + offset, min(size, group_size - offset));
    }
  });
}

inline bool langevin(const LangevinProblem& p, int threads) {
  if (!all_finite(p) || !all_finite(p.schedule, 2 * p.steps) ||
      !all_finite(p.tilt, p.states * p.dim))
    return false;
  const Size total = p.states * p.point_count;
  if (total == 0) return true;
  // The incremental form's rounding depends on which chains share a Jacobian, so its tile size must
  // not depend on `threads`. Dense rows are independent, so their tile size may.
  if (p.incremental && p.fixed_point && is_in_fixed_point_range(p))
    run_tiles<IncrementalHead<Fixed>>(p, p.point_count, kMaxChains, threads);
  else if (p.incremental) run_tiles<IncrementalHead<float>>(p, p.point_count, kMaxChains, threads);
  else run_tiles<DenseChains>(p, total, min(8 * kTileRows, ceil_div(total, threads)), threads);
  return all_finite(p.energies, total) && all_finite(p.samples, total * p.dim);
}

}  // namespace rvs::RVS_ISA
