// The operands of the incremental form: the head's float weights, or their int16 quantization.
//
// Layout     Quantized matrices are [row][get_stride<Fixed>(width)].
// Invariant  No weights can overflow the int16 sums, for points within ±kMaxInputMagnitude.
#pragma once

#include "langevin/linearization.h"
#include "langevin/two_layers.h"

namespace rvs::RVS_ISA {

template <class T>
ForwardWeights<float> get_float_weights(const PackedHead& head,
                                        const Linearization<T>& linearization) {
  return {head.first_by_input, linearization.bias, head.hidden_by_input(1), linearization.jacobian};
}

template <class T>
class Operands;

template <>
class Operands<float> {
 public:
  using Sum = Vec;

  Operands(const PackedHead& head, const Linearization<float>& linearization, Size)
      : forward(get_float_weights(head, linearization)), top_rows(head.hidden_by_output(1)),
        first_backward(head.first_by_input) {}

  void update_bias() {}
  void update_jacobian() {}
  const float* convert_points(const float* x, Size) { return x; }
  Vec add_to_gradient(Size, Vec sum, Vec gradient) const { return gradient + sum; }

  const ForwardWeights<float> forward;
  const float *const top_rows, *const first_backward;
};

// The largest coordinate that the fixed-point form accepts. It covers the default bounds of ±1.1.
constexpr float kMaxInputMagnitude = 1.25f;

inline bool is_in_fixed_point_range(const LangevinProblem& p) {
  const auto is_in_range = [](const float* values, Size count) {
    Mask out_of_range = 0;
    for (Size i = 0; i < count; i += kLanes)
      out_of_range |= get_positive_mask(abs(load(values + i, count - i)) - kMaxInputMagnitude);
    return !out_of_range;
  };
  return is_in_range(p.lower, p.states * p.dim) && is_in_range(p.upper, p.states * p.dim) &&
         is_in_range(p.points, p.states * p.point_count * p.dim);
}

// Each unit has its own scale, derived from a bound on its pre-activation over the accepted range
// of points. A bias beyond that bound saturates, which preserves the unit's sign, and only the sign
// is used of a unit that never changes state.
template <>
class Operands<Fixed> {
  // Below 2¹⁵ by a margin for the rounding errors of 1,024 terms.
  static constexpr float kMaxQuantizedSum = 31000, kEpsilon = 1e-30f;
  // Chosen so that 32 products with a sum of `top_rows` fit in int32.
  static constexpr float kMaxBackwardWeight = 4000;

  const PackedHead& head_;
  const Linearization<Fixed>& linearization_;
  const Size stride_;
  Buffer<Fixed> first_by_input_, bias_, hidden_by_input_, jacobian_, x_;
  Buffer<> first_scale_, second_scale_;  // [unit]: integer steps per 1.0
  Buffer<> gradient_scale_;  // [coordinate]: the float value of one integer step of `Sum`

 public:
  using Sum = Ints;

  Operands(const PackedHead& head, const Linearization<Fixed>& linearization, Size max_chains)
      : head_(head), linearization_(linearization),
        stride_(PackedHead::get_stride<Fixed>(head.width)),
        first_by_input_(head.dim * stride_, false), bias_(stride_, false),
        hidden_by_input_(head.width * stride_, false), jacobian_((head.dim + 1) * stride_, false),
        x_(round_up(max_chains * head.point_stride, kLanes), false), first_scale_(head.stride),
        second_scale_(head.stride), gradient_scale_(head.point_stride),
        forward{first_by_input_, bias_, hidden_by_input_, jacobian_},
        top_rows(head.width * stride_, false), first_backward(head.point_stride * stride_) {
    // The other half of the range is reserved for the bias.
    quantize_matrix(head.first_by_input, head.dim, [](Size) { return kMaxInputMagnitude; },
                    kMaxQuantizedSum / 2, first_scale_, first_by_input_);
    quantize_matrix(head.hidden_by_input(1), head.width, [&](Size i) {
      return kFixedScale / first_scale_[i];
    }, kMaxQuantizedSum, second_scale_, hidden_by_input_);
    // For values below ½, a product with the largest factor, 1 − 2⁻¹⁵, is exact.
    Buffer<> scale(head.stride);
    quantize_matrix(head.hidden_by_output(1), head.width, [&](Size j) { return head.readout[j]; },
                    kMaxQuantizedSum / 2, scale, top_rows);
    for (Size i = 0; i < head.width; ++i) scale[i] = 1 / scale[i];
    for (Size k = 0; k < head.dim; ++k) {
      const float* row = head.first_by_input + k * head.stride;
      float max_weight = kEpsilon;
      for (Size i = 0; i < head.width; ++i)
        if (const float size = __builtin_fabsf(row[i] * scale[i]); size > max_weight)
          max_weight = size;
      gradient_scale_[k] = max_weight / kMaxBackwardWeight;
      quantize_row(row, kMaxBackwardWeight / max_weight, scale, first_backward + k * stride_);
    }
  }

  void update_bias() { quantize_row(linearization_.bias, 1, first_scale_, bias_); }

  void update_jacobian() {
    for (Size k = 0; k <= head_.dim; ++k)
      quantize_row(linearization_.jacobian + k * head_.stride,
                   k < head_.dim ? kMaxInputMagnitude : 1, second_scale_, jacobian_ + k * stride_);
  }

  const Fixed* convert_points(const float* x, Size count) {
    for (Size i = 0; i < count; i += kLanes)
      store_rounded(x_ + i, kFixedScale / kMaxInputMagnitude * load(x + i));
    return x_;
  }

  Vec add_to_gradient(Size k, Ints sum, Vec gradient) const {
    return madd(__builtin_convertvector(sum, Vec), splat(gradient_scale_[k]), gradient);
  }

  const ForwardWeights<Fixed> forward;
  Buffer<Fixed> top_rows, first_backward;

 private:
  // Quantizes factor(row)·source[row], scaled so that each unit's absolute values sum to `max_sum`.
  void quantize_matrix(const float* source, Size rows, auto factor, float max_sum, float* scale,
                       Fixed* destination) const {
    for_each_register_block<float>(head_.padded_width,
                                   [&]<int N>(Size unit, IntConstant<N>) RVS_LAMBDA {
      Vec sums[N]{};
      for (Size row = 0; row < rows; ++row) {
        const Vec abs_factor = abs(splat(factor(row)));
        const float* values = source + row * head_.stride + unit;
        RVS_UNROLL
        for (int v = 0; v < N; ++v)
          sums[v] = madd(abs_factor, abs(load(values + v * kLanes)), sums[v]);
      }
      RVS_UNROLL
      for (int v = 0; v < N; ++v) sums[v] = max_sum / (sums[v] + kEpsilon);
      store_block(scale + unit, sums);
    });
    for (Size row = 0; row < rows; ++row)
      quantize_row(source + row * head_.stride, factor(row), scale, destination + row * stride_);
  }

  void quantize_row(const float* source, float factor, const float* scale,
                    Fixed* destination) const {
    for (Size i = 0, end = head_.padded_width; i < end; i += kLanes)
      store_rounded(destination + i, factor * load(source + i) * load(scale + i));
  }
};

}  // namespace rvs::RVS_ISA
