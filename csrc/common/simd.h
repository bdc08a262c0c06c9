// The SIMD vector types and their primitives, on GCC and Clang vector extensions.
//
// Invariant  Intrinsics appear only here and in langevin/fixed_point.h. A multiply and an add are
//            fused only by `madd`, since the build sets -ffp-contract=off.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels.h"

#if defined(RVS_AVX512) || defined(RVS_AVX2)
#include <immintrin.h>
#elif defined(RVS_NEON)
#include <arm_neon.h>
#endif

#define RVS_INLINE inline __attribute__((always_inline))
#define RVS_LAMBDA __attribute__((always_inline))
#define RVS_UNROLL _Pragma("GCC unroll 16")

namespace rvs::RVS_ISA {

#if defined(RVS_AVX512)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(RVS_AVX2)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(RVS_NEON)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Ints = std::int32_t __attribute__((vector_size(4 * kLanes)));
using Words = std::uint32_t __attribute__((vector_size(4 * kLanes)));
using Longs = std::uint64_t __attribute__((vector_size(4 * kLanes)));

constexpr Size min(Size a, Size b) { return a < b ? a : b; }
constexpr Size max(Size a, Size b) { return a > b ? a : b; }
constexpr Size ceil_div(Size n, Size unit) { return (n + unit - 1) / unit; }
constexpr Size round_up(Size n, Size unit) { return ceil_div(n, unit) * unit; }

RVS_INLINE Vec splat(float value) { return value - Vec{}; }

// A typed access, unlike memcpy, tells the compiler that a store cannot alias sizes or pointers.
typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));
RVS_INLINE Vec load(const float* source) { return *reinterpret_cast<const Unaligned*>(source); }
RVS_INLINE void store(float* destination, Vec value) {
  *reinterpret_cast<Unaligned*>(destination) = value;
}

RVS_INLINE float* as_floats(Vec* vectors) { return reinterpret_cast<float*>(vectors); }

// Partial accesses for the tail of an unpadded row: the first `count` lanes. A load zeroes the
// rest.
RVS_INLINE Vec load(const float* source, Size count) {
  if (count >= kLanes) return load(source);
#if defined(RVS_AVX512)
  return _mm512_maskz_loadu_ps((1u << count) - 1, source);
#else
  Vec value{};
  std::memcpy(&value, source, 4 * count);
  return value;
#endif
}

RVS_INLINE void store(float* destination, Vec value, Size count) {
  if (count >= kLanes) return store(destination, value);
#if defined(RVS_AVX512)
  _mm512_mask_storeu_ps(destination, (1u << count) - 1, value);
#else
  std::memcpy(destination, &value, 4 * count);
#endif
}

// Hides a pointer's derivation from the optimizer. GCC otherwise allocates an address register for
// each vector of a row.
template <class T>
RVS_INLINE T* launder(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

RVS_INLINE Vec madd(Vec a, Vec b, Vec sum) {
#if defined(RVS_AVX512)
  return _mm512_fmadd_ps(a, b, sum);
#elif defined(RVS_AVX2)
  return _mm256_fmadd_ps(a, b, sum);
#elif defined(RVS_NEON)
  return vfmaq_f32(sum, a, b);
#else
  return a * b + sum;
#endif
}

RVS_INLINE Vec sqrt(Vec value) {
  for (int lane = 0; lane < kLanes; ++lane) value[lane] = __builtin_sqrtf(value[lane]);
  return value;
}

// These three propagate a NaN in `value`.
RVS_INLINE Vec clamp_min(Vec value, Vec lower) { return lower > value ? lower : value; }
RVS_INLINE Vec clamp_max(Vec value, Vec upper) { return upper < value ? upper : value; }
RVS_INLINE Vec relu(Vec value) { return clamp_min(value, Vec{}); }

RVS_INLINE Vec abs(Vec value) { return Vec(Words(value) & 0x7FFFFFFFu); }
RVS_INLINE Vec select_if_positive(Vec condition, Vec value) {
  return condition > Vec{} ? value : Vec{};
}

// Returns a bit mask of the positive lanes.
RVS_INLINE std::uint64_t get_positive_mask(Vec value) {
#if defined(RVS_AVX512)
  return _mm512_cmp_ps_mask(value, Vec{}, _CMP_GT_OQ);
#elif defined(RVS_AVX2)
  return _mm256_movemask_ps(_mm256_cmp_ps(value, Vec{}, _CMP_GT_OQ));
#elif defined(RVS_NEON)
  return vaddvq_u32(vcgtzq_f32(value) & uint32x4_t{1, 2, 4, 8});
#else
  const Ints bits = (value > Vec{}) & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
#endif
}

// Writes first + lane for each lane set in `bits`, and returns the end pointer. It may overwrite up
// to one vector past that end.
RVS_INLINE std::int32_t* append_lane_indices(std::uint64_t bits, std::int32_t first,
                                             std::int32_t* destination) {
#if defined(RVS_AVX512)
  const Ints indices = Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} + first;
  _mm512_storeu_si512(destination, _mm512_maskz_compress_epi32(bits, __m512i(indices)));
  return destination + __builtin_popcountll(bits);
#else
  RVS_UNROLL
  for (int lane = 0; lane < kLanes; ++lane)
    *destination = first + lane, destination += bits >> lane & 1;
  return destination;
#endif
}

// The full 64-bit products of the even 32-bit lanes.
RVS_INLINE Longs multiply_even(Longs value, std::uint32_t factor) {
#if defined(RVS_AVX512)
  return Longs(_mm512_maskz_mul_epu32(0xFF, __m512i(value), _mm512_set1_epi64(factor)));
#elif defined(RVS_AVX2)
  return Longs(_mm256_mul_epu32(__m256i(value), _mm256_set1_epi64x(factor)));
#elif defined(RVS_NEON)
  return Longs(vmull_n_u32(vmovn_u64(uint64x2_t(value)), factor));
#else
  return (value & 0xFFFFFFFFu) * factor;
#endif
}

// Lane i of the result is lane SourceLane(i) of the concatenation of a and b.
template <int (*SourceLane)(int), class V, int... Lane>
RVS_INLINE V shuffle(V a, V b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, SourceLane(Lane)...);
#else
  return __builtin_shuffle(a, b, Ints{SourceLane(Lane)...});
#endif
}

template <int (*SourceLane)(int), class V>
RVS_INLINE V shuffle(V a, V b) {
  return shuffle<SourceLane>(a, b, std::make_integer_sequence<int, kLanes>{});
}

constexpr int zip_low(int i) { return i / 2 + i % 2 * kLanes; }
constexpr int zip_high(int i) { return zip_low(i) + kLanes / 2; }
constexpr int even_lanes(int i) { return 2 * i; }
constexpr int odd_lanes(int i) { return 2 * i + 1; }

// Reorders N vectors so that they read lane 0 of each, then lane 1 of each, and so on.
// With N = kLanes that is a transpose.
template <int N>
RVS_INLINE void interleave(Vec (&rows)[N]) {
  RVS_UNROLL
  for (int round = 0; round < __builtin_ctz(N); ++round) {
    Vec zipped[N];
    RVS_UNROLL
    for (int i = 0; i < N / 2; ++i) {
      zipped[2 * i] = shuffle<zip_low>(rows[i], rows[i + N / 2]);
      zipped[2 * i + 1] = shuffle<zip_high>(rows[i], rows[i + N / 2]);
    }
    RVS_UNROLL
    for (int i = 0; i < N; ++i) rows[i] = zipped[i];
  }
}

// Lane i of the result is the sum of rows[i]'s lanes.
template <int N = kLanes>
RVS_INLINE Vec sum_each_vector(const Vec* rows) {
  if constexpr (N == 1) {
    return rows[0];
  } else {
    const Vec a = sum_each_vector<N / 2>(rows), b = sum_each_vector<N / 2>(rows + N / 2);
    return shuffle<even_lanes>(a, b) + shuffle<odd_lanes>(a, b);
  }
}

RVS_INLINE float sum_lanes(Vec value) {
  RVS_UNROLL
  for (int round = 0; round < __builtin_ctz(kLanes); ++round)
    value = shuffle<even_lanes>(value, value) + shuffle<odd_lanes>(value, value);
  return value[0];
}

template <int N>
using IntConstant = std::integral_constant<int, N>;

// Covers [begin, end) with blocks of N units, then smaller ones down to MinN, by calling
// `body(start, IntConstant<units>)`. The constant lets loops over a block unroll into registers.
template <int N, int MinN = 1>
RVS_INLINE void for_each_block(Size begin, Size end, Size unit, auto body) {
  for (; begin + N * unit <= end; begin += N * unit) body(begin, IntConstant<N>{});
  constexpr int kNext = 1 << (31 - __builtin_clz((N - 1) | 1));
  if constexpr (N > MinN) for_each_block<kNext, MinN>(begin, end, unit, body);
}

}  // namespace rvs::RVS_ISA
