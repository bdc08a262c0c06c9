// The InfoNCE loss and its gradients, in one pass over tiles of whole states.
//
// Layout     Each chunk of tiles accumulates into its own gradient buffer, [row][stride].
// Invariant  Tiles are assigned to chunks by the problem's shape alone, and the buffers are added
//            in order, so the result is bitwise independent of the thread count.
#pragma once

#include "common/dense_head.h"
#include "common/parallel.h"

namespace rvs::RVS_ISA {

// The first row of each gradient in a chunk's buffer.
struct GradientOffsets {
  Size dim, width, depth;
  Size first() const { return 0; }  // transposed: [dim][width]
  Size hidden(Size layer) const { return dim + (layer - 1) * width; }
  Size readout() const { return hidden(depth); }
  Size total() const { return readout() + 1; }
};

class InfonceTile {
 public:
  InfonceTile(const InfonceProblem& problem, const PackedHead& head, Size max_rows)
      : p_(problem), head_(head), dense_(problem, head, max_rows), x_(max_rows * head.point_stride),
        scale_(max_rows) {}

  // Returns the summed loss of states [begin, begin + states).
  double forward(Size begin, Size states) {
    begin_ = begin, states_ = states, rows_ = states * p_.point_count;
    copy(p_.points + begin * p_.point_count * p_.dim, p_.dim, x_, head_.point_stride, rows_,
         p_.dim);
    dense_.begin_tile(begin * p_.point_count, rows_);
    dense_.compute_energies(x_, scale_);
    double loss = 0;
    for (Size state = 0; state < states; ++state)
      loss += compute_state_loss(scale_ + state * p_.point_count);
    return loss;
  }

  void backward(float* sums) {
    const GradientOffsets offsets{p_.dim, p_.width, p_.depth};
    const Size stride = head_.stride;
    accumulate({scale_, 0, 1}, 1, dense_.activations(p_.depth - 1),
               sums + offsets.readout() * stride);
    dense_.backward(scale_, [&](Size layer, const float* delta) {
      sum_over_points(layer, delta);
      if (layer)
        accumulate({delta, 1, stride}, p_.width, dense_.activations(layer - 1),
                   sums + offsets.hidden(layer) * stride);
      else accumulate({x_, 1, head_.point_stride}, p_.dim, delta, sums + offsets.first() * stride);
    });
  }

 private:
  // Replaces one state's energies by the mean loss's derivatives, and returns that state's loss.
  float compute_state_loss(float* energy) const {
    constexpr float kMaxEnergyExcess = 50;  // Smaller probabilities would produce subnormals.
    float min_energy = energy[0], total = 0;
    for (Size i = 1; i < p_.point_count; ++i)
      min_energy = energy[i] < min_energy ? energy[i] : min_energy;
    const float positive_excess = energy[0] - min_energy;
    for (Size i = 0; i < p_.point_count; ++i) {
      const float excess = energy[i] - min_energy;
      total += energy[i] = excess > kMaxEnergyExcess ? 0 : __builtin_expf(-excess);
    }
    for (Size i = 0; i < p_.point_count; ++i)
      energy[i] = ((i == 0) - energy[i] / total) / p_.states;
    return positive_excess + __builtin_logf(total);
  }

  // sums[outputs][width] += left[outputs][tile's rows] · right[tile's rows][width]
  void accumulate(LeftOperand left, Size outputs, const float* right, float* sums) const {
    const Size stride = head_.stride;
    gemm(left, {right, stride}, outputs, rows_, p_.width,
         [=](Size row, Size i, Vec sum)
             RVS_LAMBDA { store(sums + row * stride + i, load(sums + row * stride + i) + sum); });
  }

  void sum_over_points(Size layer, const float* delta) const {
    for (Size state = 0; state < states_; ++state) {
      float* out = p_.context_gradient + ((begin_ + state) * p_.depth + layer) * p_.width;
      for (Size i = 0; i < p_.width; i += kLanes) {
        Vec sum{};
        for (Size point = 0; point < p_.point_count; ++point)
          sum += load(delta + (state * p_.point_count + point) * head_.stride + i);
        store(out + i, sum, p_.width - i);
      }
    }
  }

  const InfonceProblem& p_;
  const PackedHead& head_;
  DenseHead dense_;
  Buffer<> x_, scale_;
  Size begin_ = 0, states_ = 0, rows_ = 0;
};

inline bool infonce(const InfonceProblem& p, int threads) {
  constexpr Size kPointsPerTile = 72, kTilesPerChunk = 4, kMaxChunks = 64,
                 kMaxScratchFloats = 1 << 25;
  if (!all_finite(p)) return false;
  const Size stride = PackedHead::get_stride(p.width);
  const GradientOffsets offsets{p.dim, p.width, p.depth};
  const Size size = p.with_gradients ? offsets.total() * stride : 0;
  const Size tile_states = max(1, kPointsPerTile / p.point_count),
             tiles = ceil_div(p.states, tile_states);
  const Size max_chunks = min(kMaxChunks, kMaxScratchFloats / (offsets.total() * stride));
  const Size chunks = max(1, min(max_chunks, ceil_div(tiles, kTilesPerChunk)));
  Buffer<> sums(chunks * size, false);
  Buffer<double> losses(chunks);

  run_parallel_on_head(p, chunks, threads, [&](const PackedHead& head, TaskQueue& tasks) {
    InfonceTile tile(p, head, tile_states * p.point_count);
    for (Size chunk; tasks.try_pop(chunk);) {
      std::memset(sums + chunk * size, 0, 4 * size);
      for (Size i = chunk * tiles / chunks; i < (chunk + 1) * tiles / chunks; ++i) {
        const Size begin = i * tile_states;
        losses[chunk] += tile.forward(begin, min(tile_states, p.states - begin));
        if (p.with_gradients) tile.backward(sums + chunk * size);
      }
    }
  });

  for (Size chunk = 1; chunk < chunks; ++chunk) {
    losses[0] += losses[chunk];
    for (Size i = 0; i < size; i += kLanes)
      store(sums + i, load(sums + i) + load(sums + chunk * size + i));
  }
  *p.loss = losses[0] / max(p.states, 1);
  if (p.with_gradients) {
    transpose(sums + offsets.first() * stride, stride, p.first_gradient, p.dim, p.dim, p.width);
    copy(sums + offsets.hidden(1) * stride, stride, p.hidden_gradient, p.width,
         (p.depth - 1) * p.width, p.width);
    copy(sums + offsets.readout() * stride, 0, p.readout_gradient, 0, 1, p.width);
  }
  return all_finite(p.loss, 1);
}

}  // namespace rvs::RVS_ISA
