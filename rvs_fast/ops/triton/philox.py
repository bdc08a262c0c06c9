"""Device functions that generate the same normal variates as `ops.philox`."""

import triton
import triton.language as tl


@triton.jit
def sample_normal(seed: tl.tensor, chain: tl.tensor, step: tl.tensor, block: tl.tensor) -> tl.tuple:
    """Return standard normal variates for a block of four coordinates. The arguments broadcast."""
    zero = 0 * (chain + step + block)
    a, b, c, d = tl.philox(seed, zero + chain, zero + step, zero + block, zero)
    first, second = _apply_box_muller(a, b)
    third, fourth = _apply_box_muller(c, d)
    return first, second, third, fourth


@triton.jit
def _apply_box_muller(radius_bits: tl.tensor, angle_bits: tl.tensor) -> tl.tuple:
    radius = tl.sqrt(-2.0 * tl.log(_convert_to_uniform(radius_bits)))
    cosine, sine = _compute_cos_sin(_convert_to_uniform(angle_bits))
    return radius * cosine, radius * sine


@triton.jit
def _convert_to_uniform(bits: tl.tensor) -> tl.tensor:
    return ((bits >> 9).to(tl.float32) + 0.5) * (1.0 / (1 << 23))


@triton.jit
def _compute_cos_sin(uniform: tl.tensor) -> tl.tuple:
    """Return the cosine and sine of 2π·uniform, from the Taylor series of the half angle.

    `tl.sin` and `tl.cos` contain a branch for large arguments, which uses local memory.
    """
    half_angle = (uniform - 0.5) * 3.141592653589793
    square = half_angle * half_angle
    sine, cosine = 1.0 - square * (1.0 / 156), 1.0 - square * (1.0 / 132)
    for n in tl.static_range(10, 0, -2):
        sine = 1.0 - square * (1.0 / (n * (n + 1))) * sine
        cosine = 1.0 - square * (1.0 / (n * (n - 1))) * cosine
    sine *= half_angle
    return 2.0 * sine * sine - 1.0, -2.0 * sine * cosine
