// Mean shift over each row's points. rvs_fast/ops/mean_shift.py is the reference.
//
// Layout     One row at a time, transposed to [dim][stride], with one point per lane.
// Invariant  Padding lanes have a log-weight of −∞, so they add nothing to a sum.
#pragma once

#include "common/memory.h"
#include "common/parallel.h"
#include "common/vector_math.h"

namespace rvs::RVS_ISA {

// Runs one iteration, updating `center` in place. `weights` is scratch memory, [stride].
inline void shift_center(const MeanShiftProblem& p, const float* points, Size stride,
                         const float* log_weights, float* weights, float* center) {
  float max_log_weight = -__builtin_inff();
  for (Size i = 0; i < stride; i += kLanes) {
    Vec distance{};
    for (Size k = 0; k < p.dim; ++k) {
      const Vec offset = (load(points + k * stride + i) - center[k]) * (1 / p.radius);
      distance = madd(offset * offset, offset * offset, distance);
    }
    store(weights + i, load(log_weights + i) - distance * (1.f / p.dim));
  }
  for (Size i = 0; i < p.point_count; ++i)
    max_log_weight = weights[i] > max_log_weight ? weights[i] : max_log_weight;
  Vec total{};
  for (Size i = 0; i < stride; i += kLanes) {
    store(weights + i, exp(load(weights + i) - max_log_weight));
    total += load(weights + i);
  }
  for (Size k = 0; k < p.dim; ++k) {
    Vec sum{};
    for (Size i = 0; i < stride; i += kLanes)
      sum = madd(load(weights + i), load(points + k * stride + i), sum);
    center[k] = sum_lanes(sum) / sum_lanes(total);
  }
}

inline bool mean_shift(const MeanShiftProblem& p, int threads) {
  constexpr Size kRowsPerTask = 32;
  const Size stride = round_up(p.point_count, kLanes);
  run_parallel(ceil_div(p.rows, kRowsPerTask), threads, [&](TaskQueue& tasks) {
    Buffer<> points(p.dim * stride), log_weights(stride), weights(stride);
    for (Size i = p.point_count; i < stride; ++i) log_weights[i] = -__builtin_inff();
    for (Size task; tasks.try_pop(task);)
      for (Size row = task * kRowsPerTask; row < min(p.rows, (task + 1) * kRowsPerTask); ++row) {
        float* center = p.modes + row * p.dim;
        transpose(p.points + row * p.point_count * p.dim, p.dim, points, stride, p.point_count,
                  p.dim);
        if (p.log_weights)
          copy(p.log_weights + row * p.point_count, 0, log_weights, 0, 1, p.point_count);
        copy(p.centers + row * p.dim, 0, center, 0, 1, p.dim);
        for (Size iteration = 0; iteration < p.iterations; ++iteration)
          shift_center(p, points, stride, log_weights, weights, center);
      }
  });
  return all_finite(p.modes, p.rows * p.dim);
}

}  // namespace rvs::RVS_ISA
