// A Gaussian mixture's log-likelihood and its rescaled gradient. rvs_fast/ops/mixture.py is the
// reference.
//
// Layout     One row per lane, so a block of rows is transposed on input and output.
#pragma once

#include "common/memory.h"
#include "common/parallel.h"
#include "common/vector_math.h"

namespace rvs::RVS_ISA {

// Replaces the `parameters` of a block of rows by their gradients, and returns the log-likelihoods.
inline Vec process_mixture_block(const MixtureProblem& p, Vec* parameters, const Vec* point,
                                 Vec* responsibilities) {
  Vec *logits = parameters, *means = logits + p.components;
  Vec* raw_stds = means + p.components * p.dim;
  for (Size c = 0; c < p.components; ++c) {
    Vec negative_log_density{};
    for (Size k = 0, i = c * p.dim; k < p.dim; ++k, ++i) {
      const Vec raw_std = raw_stds[i] - 1, excess = exp(clamp_max(raw_std, splat(20)));
      const Vec stddev = excess + p.min_std, inverse_std = 1 / stddev;
      const Vec error = point[k] - means[i],
                z_squared = error * inverse_std * (error * inverse_std);
      negative_log_density += madd(z_squared, splat(0.5f), log(stddev));
      means[i] = error * p.mean_gradient_scale;
      raw_stds[i] =
          raw_std > 20 ? Vec{} : (z_squared - 1) * excess * inverse_std * p.std_gradient_scale;
    }
    responsibilities[c] = logits[c] - negative_log_density;
  }
  const Vec log_likelihood = softmax_across_vectors(responsibilities, p.components) -
                             softmax_across_vectors(logits, p.components);
  for (Size c = 0; c < p.components; ++c) {
    logits[c] = responsibilities[c] - logits[c];
    for (Size i = c * p.dim; i < (c + 1) * p.dim; ++i)
      means[i] *= responsibilities[c], raw_stds[i] *= responsibilities[c];
  }
  return log_likelihood;
}

inline bool mixture(const MixtureProblem& p, int threads) {
  const Size size = p.components * (1 + 2 * p.dim);
  run_on_lane_blocks(p.rows, 256, threads, [&](auto for_each_lane_block) {
    Buffer<Vec> parameters(size, false), point(p.dim, false), responsibilities(p.components, false);
    for_each_lane_block([&](Size row, Size rows) {
      transpose(p.parameters + row * size, size, as_floats(parameters), kLanes, rows, size, true);
      transpose(p.points + row * p.dim, p.dim, as_floats(point), kLanes, rows, p.dim, true);
      store(p.log_likelihoods + row, process_mixture_block(p, parameters, point, responsibilities),
            rows);
      transpose(as_floats(parameters), kLanes, p.gradients + row * size, size, size, rows);
    });
  });
  return all_finite(p.log_likelihoods, p.rows);
}

}  // namespace rvs::RVS_ISA
