// An energy head's weights, copied once per call in both orientations and padded with zeros.
//
// Layout     *_by_input   [input][stride]        read by the forward pass
//            *_by_output  [output][stride]       read by the backward pass; [padded_dim] for
//            `first`
// Invariant  Padding is zero wherever it enters a sum.
#pragma once

#include "common/memory.h"
#include "common/parallel.h"

namespace rvs::RVS_ISA {

struct PackedHead {
  explicit PackedHead(const HeadProblem& p)
      : dim(p.dim), width(p.width), depth(p.depth), point_stride(round_up(dim, 4)),
        padded_dim(round_up(dim, kLanes)), padded_width(round_up(width, 64)),
        stride(get_stride(width)), first_by_input(point_stride * stride),
        first_by_output(width * padded_dim), readout(stride),
        hidden_(2 * (depth - 1) * width * stride, width != padded_width) {
    transpose(p.first, dim, first_by_input, stride, width, dim);
    copy(p.first, dim, first_by_output, padded_dim, width, dim);
    copy(p.readout, 0, readout, 0, 1, width);
    for (Size layer = 1; layer < depth; ++layer) {
      const float* weights = p.hidden + (layer - 1) * width * width;
      transpose(weights, width, hidden_by_input(layer), stride, width, width);
      copy(weights, width, hidden_by_output(layer), stride, width, width);
    }
  }

  // One cache line more than the padded width. A power-of-two stride would map all rows to a few
  // cache sets.
  template <class T = float>
  static constexpr Size get_stride(Size width) {
    return round_up(width, 64) + 64 / sizeof(T);
  }

  float* hidden_by_input(Size layer) const { return hidden_ + (2 * layer - 2) * width * stride; }
  float* hidden_by_output(Size layer) const { return hidden_ + (2 * layer - 1) * width * stride; }

  // Returns readout·relu(top_layer).
  float compute_energy(const float* top_layer) const {
    Vec sum{};
    for (Size i = 0; i < width; i += kLanes)
      sum = madd(relu(load(top_layer + i)), load(readout + i), sum);
    return sum_lanes(sum);
  }

  const Size dim, width, depth;
  const Size point_stride;  // dim, rounded up to whole Philox blocks
  const Size padded_dim;    // dim, rounded up to whole vectors
  const Size padded_width;  // width, rounded up to whole 64-bit masks
  const Size stride;
  Buffer<> first_by_input, first_by_output, readout;

 private:
  Buffer<> hidden_;
};

// Runs `worker(head, tasks)` once per thread. Each thread packs its own copy of a small head, which
// costs less than reading it from another core's cache.
void run_parallel_on_head(const HeadProblem& p, Size count, int threads, auto worker) {
  if ((p.depth - 1) * p.width * p.width <= 1 << 16)
    return run_parallel(count, threads, [&](TaskQueue& tasks) { worker(PackedHead(p), tasks); });
  const PackedHead head(p);
  run_parallel(count, threads, [&](TaskQueue& tasks) { worker(head, tasks); });
}

inline bool all_finite(const HeadProblem& p) {
  return all_finite(p.first, p.width * p.dim) && all_finite(p.readout, p.width) &&
         all_finite(p.hidden, (p.depth - 1) * p.width * p.width) &&
         all_finite(p.context, p.states * p.depth * p.width) &&
         all_finite(p.points, p.states * p.point_count * p.dim);
}

}  // namespace rvs::RVS_ISA
