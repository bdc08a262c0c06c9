"""Device functions for overflow-free float16 matmuls, ReLU and softmax.

A float16 operand is stored as `values / scale`, where `scale` is the power of two that brings a
bound on its magnitudes into [2¹⁴, 2¹⁵), so the division is exact. Activations have one scale per
point, so no point's result depends on another's. In the other precisions every scale is 1.
"""

import triton
import triton.language as tl

NEG_INF = tl.constexpr(float("-inf"))


@triton.jit
def compute_scale(bound: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    """Return the scale for values of magnitude at most `bound`."""
    if PLAN.precision == "fp16":
        exponent = tl.maximum(bound, 1e-18).to(tl.int32, bitcast=True) & 0x7F800000
        return (exponent - (14 << 23)).to(tl.float32, bitcast=True)
    else:
        return tl.full(bound.shape, 1.0, tl.float32)


@triton.jit
def scale_and_cast(values: tl.tensor, scale: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    """Return `values / scale` in the operand dtype."""
    if PLAN.precision == "fp16":
        inverse = ((254 << 23) - scale.to(tl.int32, bitcast=True)).to(tl.float32, bitcast=True)
        return (values * inverse).to(tl.float16)
    else:
        return values


@triton.jit
def matmul(a: tl.tensor, b: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    """Return `a @ b` in the plan's precision, accumulated in float32."""
    return tl.dot(a, b, input_precision="ieee" if PLAN.precision == "fp32" else "tf32")


@triton.jit
def relu(z: tl.tensor) -> tl.tensor:
    """Return max(z, 0), propagating NaN."""
    return tl.maximum(z, 0.0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def compute_amax(values: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    """Return the maximum magnitude along `AXIS`, which is non-finite if any value is."""
    return tl.max(get_magnitude_bits(values), AXIS).to(tl.float32, bitcast=True)


@triton.jit
def get_magnitude_bits(values: tl.tensor) -> tl.tensor:
    """Return int32 keys ordered as the magnitudes are, with NaN highest: a float max skips NaN."""
    return values.to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def softmax(logits: tl.tensor) -> tl.tuple:
    """Return the softmax and the log-sum-exp of a vector that is padded with `NEG_INF`."""
    max_logit = tl.max(logits)
    weights = tl.exp(logits - max_logit)
    total = tl.sum(weights)
    return weights / total, max_logit + tl.log(total)
