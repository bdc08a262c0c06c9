// Statistics of a softmax over known values. rvs_fast/ops/histogram.py is the reference.
//
// Layout     One row per lane, so a block of rows is transposed on input and output.
#pragma once

#include "common/memory.h"
#include "common/parallel.h"
#include "common/vector_math.h"

namespace rvs::RVS_ISA {

// Computes the outputs of rows [row, row + rows). On entry, `probabilities` holds their logits.
inline void process_histogram_block(const HistogramProblem& p, Size row, Size rows,
                                    Vec* probabilities, Vec* tilted) {
  if (p.quantiles || p.log_mean_exps)
    for (Size i = 0; i < p.bins; ++i) tilted[i] = probabilities[i] + p.tilt * p.values[i];
  Vec nearest_bin{}, label_logit{};
  if (p.labels) {
    const Vec position = (load(p.labels + row, rows) + 1) * ((p.bins - 1) * 0.5f);
    nearest_bin = clamp_max(clamp_min(position, Vec{}), splat(p.bins - 1)) + 0x1.8p23f - 0x1.8p23f;
    for (Size i = 0; i < p.bins; ++i)
      label_logit = nearest_bin == float(i) ? probabilities[i] : label_logit;
  }
  const Vec log_total = softmax_across_vectors(probabilities, p.bins);

  if (p.means) {
    Vec mean{}, second_moment{};
    for (Size i = 0; i < p.bins; ++i) {
      mean = madd(probabilities[i], splat(p.values[i]), mean);
      second_moment = madd(probabilities[i], splat(p.values[i] * p.values[i]), second_moment);
    }
    store(p.means + row, mean, rows), store(p.second_moments + row, second_moment, rows);
  }
  if (p.log_mean_exps)
    store(p.log_mean_exps + row, softmax_across_vectors(tilted, p.bins) - log_total, rows);
  else if (p.quantiles) {
    for (Size i = 0; i < p.bins; ++i)
      tilted[i] = probabilities[i] < p.min_probability ? splat(-1e30f) : tilted[i];
    softmax_across_vectors(tilted, p.bins);
    Vec cumulative{}, quantile = splat(p.values[0]);
    for (Size i = 0; i + 1 < p.bins; ++i) {
      cumulative += tilted[i];
      quantile = cumulative < p.level ? splat(p.values[i + 1]) : quantile;
    }
    store(p.quantiles + row, quantile, rows);
  }
  if (p.labels) {
    store(p.log_likelihoods + row, label_logit - log_total, rows);
    for (Size i = 0; i < p.bins; ++i)
      probabilities[i] = (nearest_bin == float(i) ? splat(1) : Vec{}) - probabilities[i];
    transpose(as_floats(probabilities), kLanes, p.gradients + row * p.bins, p.bins, p.bins, rows);
  }
}

inline bool histogram(const HistogramProblem& p, int threads) {
  run_on_lane_blocks(p.rows, 512, threads, [&](auto for_each_lane_block) {
    Buffer<Vec> probabilities(p.bins, false), tilted(p.bins, false);
    for_each_lane_block([&](Size row, Size rows) {
      transpose(p.logits + row * p.bins, p.bins, as_floats(probabilities), kLanes, rows, p.bins,
                true);
      process_histogram_block(p, row, rows, probabilities, tilted);
    });
  });
  return true;
}

}  // namespace rvs::RVS_ISA
