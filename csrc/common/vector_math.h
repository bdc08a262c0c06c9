// Lane-wise exp, log and softmax, accurate to about float32 precision.
#pragma once

#include "common/simd.h"

namespace rvs::RVS_ISA {

RVS_INLINE Vec evaluate_polynomial(Vec, float constant) { return splat(constant); }
RVS_INLINE Vec evaluate_polynomial(Vec x, float constant, auto... higher_coefficients) {
  return madd(evaluate_polynomial(x, higher_coefficients...), x, splat(constant));
}

// ln u = e·ln 2 + 2·atanh((m − 1)/(m + 1)), for u = m·2^e with m within a factor √2 of 1.
RVS_INLINE Vec log(Vec u) {
  constexpr std::int32_t kSqrtHalfBits = 0x3F3504F3;
  const Ints exponent = Ints(Words(u) - kSqrtHalfBits) >> 23;
  const Vec m = Vec(Words(u) - (Words(exponent) << 23)), s = (m - 1) / (m + 1);
  const Vec series = s * evaluate_polynomial(s * s, 2.f, 2.f / 3, 2.f / 5, 2.f / 7, 2.f / 9);
  return madd(__builtin_convertvector(exponent, Vec), splat(0.69314718f), series);
}

// Valid for x <= 88. Results below exp(−40) are flushed to zero, to avoid slow subnormal numbers in
// later products.
RVS_INLINE Vec exp(Vec x) {
  // Adding 1.5·2²³ rounds to an integer n and leaves it in the low mantissa bits.
  const Vec shifted = madd(x, splat(1.44269504f), splat(0x1.8p23f)), n = shifted - 0x1.8p23f;
  const Vec remainder = madd(n, splat(2.12194440e-4f), madd(n, splat(-0.693359375f), x));
  const Vec series =
      evaluate_polynomial(remainder, 1.f, 1.f, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720);
  return x < -40 ? Vec{} : series * Vec((Words(shifted) + 127) << 23);
}

// Replaces values[0, count) by their softmax within each lane, and returns their log-sum-exp.
RVS_INLINE Vec softmax_across_vectors(Vec* values, Size count) {
  Vec max_value = values[0], total{};
  for (Size i = 1; i < count; ++i) max_value = clamp_min(values[i], max_value);
  for (Size i = 0; i < count; ++i) total += values[i] = exp(values[i] - max_value);
  const Vec inverse_total = 1 / total;
  for (Size i = 0; i < count; ++i) values[i] *= inverse_total;
  return max_value + log(total) + 0 * total;  // `log` alone would not propagate a NaN.
}

}  // namespace rvs::RVS_ISA
