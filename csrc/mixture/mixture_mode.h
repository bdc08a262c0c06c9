// Selects a Gaussian mixture's most probable component, and penalizes those in other modes.
// `select_mode` in rvs_fast/ops/mixture.py is the reference.
//
// Layout     One row per lane, so a block of rows is transposed on input and output.
// Invariant  The first of several equal logits is selected, as by torch's argmax.
#pragma once

#include "common/memory.h"
#include "common/parallel.h"
#include "common/vector_math.h"

namespace rvs::RVS_ISA {

// Fills `center` and `center_std`, each [dim], and subtracts the penalties from the logits.
inline void process_mode_block(const MixtureModeProblem& p, Vec* parameters, Vec* center,
                               Vec* center_std) {
  Vec *logits = parameters, *means = logits + p.components, *stds = means + p.components * p.dim;
  for (Size i = 0; i < p.components * p.dim; ++i)
    stds[i] = exp(clamp_max(stds[i] - 1, splat(20))) + p.min_std;
  Vec max_logit = logits[0];
  for (Size k = 0; k < p.dim; ++k) center[k] = means[k], center_std[k] = stds[k];
  for (Size c = 1; c < p.components; ++c) {
    const auto is_larger = logits[c] > max_logit;
    max_logit = is_larger ? logits[c] : max_logit;
    for (Size k = 0, i = c * p.dim; k < p.dim; ++k, ++i) {
      center[k] = is_larger ? means[i] : center[k];
      center_std[k] = is_larger ? stds[i] : center_std[k];
    }
  }
  for (Size c = 0; c < p.components; ++c) {
    Vec excess = splat(-p.max_distance * p.max_distance);
    for (Size k = 0, i = c * p.dim; k < p.dim; ++k, ++i) {
      const Vec offset = (means[i] - center[k]) / (stds[i] + center_std[k]);
      excess = madd(offset, offset, excess);
    }
    logits[c] -= max_logit + (excess > 0 ? excess : Vec{});
  }
}

inline bool mixture_mode(const MixtureModeProblem& p, int threads) {
  const Size size = p.components * (1 + 2 * p.dim);
  run_on_lane_blocks(p.rows, 256, threads, [&](auto for_each_lane_block) {
    Buffer<Vec> parameters(size, false), center(p.dim, false), center_std(p.dim, false);
    for_each_lane_block([&](Size row, Size rows) {
      transpose(p.parameters + row * size, size, as_floats(parameters), kLanes, rows, size, true);
      process_mode_block(p, parameters, center, center_std);
      transpose(as_floats(center), kLanes, p.centers + row * p.dim, p.dim, p.dim, rows);
      transpose(as_floats(parameters), kLanes, p.log_weights + row * p.components, p.components,
                p.components, rows);
    });
  });
  return all_finite(p.centers, p.rows * p.dim);
}

}  // namespace rvs::RVS_ISA
