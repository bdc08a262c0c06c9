// Vectors of Q15 fixed-point numbers (int16, in [−1, 1)), with overloads of the float primitives.
//
// Layout     A FixedVec has the size of a Vec, so it has 2·kLanes lanes.
#pragma once

#include <type_traits>

#include "common/simd.h"

namespace rvs::RVS_ISA {

using Fixed = std::int16_t;
typedef Fixed FixedVec __attribute__((vector_size(4 * kLanes)));
constexpr float kFixedScale = 32768;

template <class T>
constexpr bool kIsFixed = std::is_same_v<T, Fixed>;
template <class T>
constexpr int kLanesOf = 4 * kLanes / sizeof(T);

// These two require vector-aligned addresses.
RVS_INLINE FixedVec load(const Fixed* source) { return *reinterpret_cast<const FixedVec*>(source); }
RVS_INLINE void store(Fixed* destination, FixedVec value) {
  *reinterpret_cast<FixedVec*>(destination) = value;
}

template <class T>
using VecOf = decltype(load(static_cast<const T*>(nullptr)));

template <class T>
RVS_INLINE VecOf<T> splat_as(T value) {
  return value - VecOf<T>{};
}

// −1 has no representable negation, and is returned unchanged.
RVS_INLINE FixedVec abs(FixedVec value) {
  typedef std::uint16_t UnsignedVec __attribute__((vector_size(4 * kLanes)));
  return value < 0 ? FixedVec(-UnsignedVec(value)) : value;
}

RVS_INLINE FixedVec relu(FixedVec value) { return value < 0 ? FixedVec{} : value; }
RVS_INLINE FixedVec select_if_positive(FixedVec condition, FixedVec value) {
  return condition > 0 ? value : FixedVec{};
}

// The product is rounded to nearest, and the sum saturates.
RVS_INLINE FixedVec madd(FixedVec a, FixedVec b, FixedVec sum) {
#if defined(RVS_AVX512)
  return FixedVec(_mm512_adds_epi16(__m512i(sum), _mm512_mulhrs_epi16(__m512i(a), __m512i(b))));
#elif defined(RVS_AVX2)
  return FixedVec(_mm256_adds_epi16(__m256i(sum), _mm256_mulhrs_epi16(__m256i(a), __m256i(b))));
#elif defined(RVS_NEON)
  return vqaddq_s16(sum, vqrdmulhq_s16(a, b));
#else
  for (int lane = 0; lane < 2 * kLanes; ++lane)
    sum[lane] = max(-32768, min(32767, sum[lane] + ((a[lane] * b[lane] + 16384) >> 15)));
  return sum;
#endif
}

// Adds the exact 32-bit products to `sum`, two per lane.
RVS_INLINE Ints madd(FixedVec a, FixedVec b, Ints sum) {
#if defined(RVS_AVX512)
  return sum + Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(RVS_AVX2)
  return sum + Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(RVS_NEON)
  return vmlal_high_s16(vmlal_s16(sum, vget_low_s16(a), vget_low_s16(b)), a, b);
#else
  for (int lane = 0; lane < 2 * kLanes; ++lane) sum[lane / 2] += a[lane] * b[lane];
  return sum;
#endif
}

RVS_INLINE std::uint64_t get_positive_mask(FixedVec value) {
#if defined(RVS_AVX512)
  return _mm512_cmpgt_epi16_mask(__m512i(value), __m512i{});
#elif defined(RVS_AVX2)
  const __m256i flags = __m256i(value > 0);
  return _mm_movemask_epi8(
      _mm_packs_epi16(_mm256_castsi256_si128(flags), _mm256_extracti128_si256(flags, 1)));
#elif defined(RVS_NEON)
  return vaddvq_u16(vcgtzq_s16(value) & uint16x8_t{1, 2, 4, 8, 16, 32, 64, 128});
#else
  std::uint64_t bits = 0;
  for (int lane = 0; lane < 2 * kLanes; ++lane) bits |= (value[lane] > 0) << lane;
  return bits;
#endif
}

// Rounds to the nearest integers and saturates at ±32767.
RVS_INLINE void store_rounded(Fixed* destination, Vec value) {
  typedef Fixed HalfWidthVec __attribute__((vector_size(2 * kLanes)));
  // Adding 1.5·2²³ leaves the rounded integer in the low bits.
  const Vec shifted = clamp_max(clamp_min(value, splat(-32767)), splat(32767)) + 0x1.8p23f;
  *reinterpret_cast<HalfWidthVec*>(destination) =
      __builtin_convertvector(Ints(shifted), HalfWidthVec);
}

}  // namespace rvs::RVS_ISA
