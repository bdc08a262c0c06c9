// Adam on one tensor, with gradient-norm clipping. rvs_fast/ops/adam.py has the reference.
//
// Invariant  `sum_squares` has run on every gradient before `adam` runs on any.
//            Moments below 1e-30 in magnitude are flushed to zero.
#pragma once

#include "common/parallel.h"

namespace rvs::RVS_ISA {

inline bool sum_squares(const SumSquaresProblem& p, int) {
  Vec sums[4] = {};
  for_each_block<4>(0, round_up(p.size, kLanes), kLanes,
                    [&]<int N>(Size begin, IntConstant<N>) RVS_LAMBDA {
    RVS_UNROLL
    for (int v = 0; v < N; ++v) {
      const Vec value = load(p.values + begin + v * kLanes, p.size - begin - v * kLanes);
      sums[v] = madd(value, value, sums[v]);
    }
  });
  *p.squared_norm += sum_lanes(sums[0] + sums[1] + (sums[2] + sums[3]));
  return true;
}

inline bool adam(const AdamProblem& p, int threads) {
  constexpr Size kElementsPerTask = 8192;
  const double step = ++*p.step;
  const float ratio = p.max_norm / (__builtin_sqrtf(*p.squared_norm) + 1e-6f);
  const float clip_scale = ratio > 1 ? 1 : ratio, epsilon = p.epsilon;
  const float step_size = *p.learning_rate / (1 - __builtin_pow(p.beta1, step));
  const float correction = 1 / __builtin_sqrt(1 - __builtin_pow(p.beta2, step));
  const float one_minus_beta1 = 1 - p.beta1, one_minus_beta2 = 1 - p.beta2;
  run_parallel(ceil_div(p.size, kElementsPerTask), threads, [&](TaskQueue& tasks) {
    for (Size task; tasks.try_pop(task);)
      for (Size i = task * kElementsPerTask; i < min(p.size, (task + 1) * kElementsPerTask);
           i += kLanes) {
        const Size remaining = p.size - i;
        const Vec gradient = load(p.gradient + i, remaining) * clip_scale;
        Vec exp_avg = load(p.exp_avg + i, remaining),
            exp_avg_sq = load(p.exp_avg_sq + i, remaining);
        exp_avg = madd(gradient - exp_avg, splat(one_minus_beta1), exp_avg);
        exp_avg_sq = madd(gradient * gradient - exp_avg_sq, splat(one_minus_beta2), exp_avg_sq);
        // The moments of a weight with no gradient would decay to slow subnormal numbers.
        exp_avg = clamp_min(exp_avg, -exp_avg) < 1e-30f ? Vec{} : exp_avg;
        exp_avg_sq = exp_avg_sq < 1e-30f ? Vec{} : exp_avg_sq;
        const Vec update = exp_avg / madd(sqrt(exp_avg_sq), splat(correction), splat(epsilon));
        store(p.exp_avg + i, exp_avg, remaining), store(p.exp_avg_sq + i, exp_avg_sq, remaining);
        store(p.parameter + i, madd(update, splat(-step_size), load(p.parameter + i, remaining)),
              remaining);
      }
  });
  return true;
}

}  // namespace rvs::RVS_ISA
