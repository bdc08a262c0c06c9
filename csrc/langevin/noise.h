// Gaussian noise from Philox4x32-10 and Box-Muller. rvs_fast/ops/philox.py defines the stream.
#pragma once

#include "common/memory.h"
#include "common/vector_math.h"

namespace rvs::RVS_ISA {

constexpr int low_halves(int i) { return i % 2 ? kLanes + i - 1 : i; }
constexpr int high_halves(int i) { return low_halves(i) + 1; }

RVS_INLINE void multiply_wide(Words value, std::uint32_t factor, Words& high, Words& low) {
  const Words even = Words(multiply_even(Longs(value), factor));
  const Words odd = Words(multiply_even(Longs(value) >> 32, factor));
  high = shuffle<high_halves>(even, odd);
  low = shuffle<low_halves>(even, odd);
}

// Each round depends on the previous one, so N independent counters are interleaved.
template <int N>
RVS_INLINE void philox(Words (&counters)[N][4], std::uint64_t seed) {
  std::uint32_t key0 = seed, key1 = seed >> 32;
  for (int round = 0; round < 10; ++round, key0 += 0x9E3779B9u, key1 += 0xBB67AE85u) {
    RVS_UNROLL
    for (int n = 0; n < N; ++n) {
      Words(&c)[4] = counters[n];
      Words high0, low0, high1, low1;
      multiply_wide(c[0], 0xD2511F53u, high0, low0);
      multiply_wide(c[2], 0xCD9E8D57u, high1, low1);
      c[0] = high1 ^ c[1] ^ key0, c[1] = low1, c[2] = high0 ^ c[3] ^ key1, c[3] = low0;
    }
  }
}

RVS_INLINE Vec convert_to_uniform(Words word) {
  return madd(__builtin_convertvector(Ints(word >> 9), Vec), splat(0x1p-23f), splat(0x1p-24f));
}

// The angle is 2h + π for an h within ±π/2, where short Taylor series reach float precision.
RVS_INLINE void box_muller(Words radius_bits, Words angle_bits, Vec& first, Vec& second) {
  const Vec radius = sqrt(-2 * log(convert_to_uniform(radius_bits)));
  const Vec h = (convert_to_uniform(angle_bits) - 0.5f) * 3.14159265f, h2 = h * h;
  const Vec sine = h * evaluate_polynomial(h2, 1.f, -1.f / 6, 1.f / 120, -1.f / 5040, 1.f / 362880,
                                           -1.f / 39916800);
  const Vec cosine = evaluate_polynomial(h2, 1.f, -1.f / 2, 1.f / 24, -1.f / 720, 1.f / 40320,
                                         -1.f / 3628800, 1.f / 479001600);
  first = radius * madd(sine + sine, sine, splat(-1));
  second = radius * -2 * sine * cosine;
}

// The noise of a tile of chains, generated several steps at a time to fill all lanes.
//
// Layout     [step][chain][4 × blocks], like the chains' coordinates. One lane per block.
class Noise {
 public:
  Noise(Size max_chains, Size blocks, std::uint64_t seed)
      : blocks_(blocks), seed_(seed),
        capacity_(round_up(max(max_chains * blocks, 8 * kLanes), kParallelCounters * kLanes)),
        chain_(capacity_), step_(capacity_), block_(capacity_), sign_bits_(capacity_),
        values_(4 * capacity_ + kLanes) {}

  // `get_chain_index(i)` is the global index of the tile's chain i. If `antithetic`, chains 2n and
  // 2n + 1 share the counter n and get opposite values.
  void begin_tile(Size chains, bool antithetic, auto get_chain_index) {
    lanes_per_step_ = chains * blocks_;
    buffered_steps_ = capacity_ / lanes_per_step_;
    for (Size chain = 0; chain < chains; ++chain) {
      const std::uint32_t index = get_chain_index(chain), counter = index >> antithetic;
      for (Size step = 0; step < buffered_steps_; ++step)
        for (Size block = 0; block < blocks_; ++block) {
          const Size lane = step * lanes_per_step_ + chain * blocks_ + block;
          chain_[lane] = counter, step_[lane] = step, block_[lane] = block;
          sign_bits_[lane] = (index & antithetic) << 31;
        }
    }
    next_step_ = buffered_steps_;
  }

  // Steps must be requested in increasing order, starting at 0.
  const float* get_step(Size step, Size total_steps) {
    if (next_step_ == buffered_steps_)
      generate(step, min(buffered_steps_, total_steps - step) * lanes_per_step_), next_step_ = 0;
    return values_ + 4 * lanes_per_step_ * next_step_++;
  }

 private:
  static constexpr int kParallelCounters = kRegisters / 8;

  static RVS_INLINE Words load_words(const std::uint32_t* source) {
    Words value;
    std::memcpy(&value, source, sizeof value);
    return value;
  }

  __attribute__((noinline)) void generate(std::uint32_t first_step, Size lanes) {
    for (Size lane = 0; lane < lanes; lane += kParallelCounters * kLanes) {
      Words c[kParallelCounters][4];
      RVS_UNROLL
      for (int n = 0; n < kParallelCounters; ++n) {
        const Size i = lane + n * kLanes;
        c[n][0] = load_words(chain_ + i), c[n][1] = load_words(step_ + i) + first_step;
        c[n][2] = load_words(block_ + i), c[n][3] = Words{};
      }
      philox(c, seed_);
      RVS_UNROLL
      for (int n = 0; n < kParallelCounters; ++n) {
        Vec normal[4];
        const Words sign_bits = load_words(sign_bits_ + lane + n * kLanes);
        box_muller(c[n][0], c[n][1] ^ sign_bits, normal[0], normal[1]);
        box_muller(c[n][2], c[n][3] ^ sign_bits, normal[2], normal[3]);
        interleave(normal);
        RVS_UNROLL
        for (int i = 0; i < 4; ++i)
          store(values_ + 4 * (lane + n * kLanes) + i * kLanes, normal[i]);
      }
    }
  }

  const Size blocks_;
  const std::uint64_t seed_;
  const Size capacity_;
  Buffer<std::uint32_t> chain_, step_, block_, sign_bits_;
  Buffer<> values_;
  Size lanes_per_step_ = 0, buffered_steps_ = 0, next_step_ = 0;
};

}  // namespace rvs::RVS_ISA
