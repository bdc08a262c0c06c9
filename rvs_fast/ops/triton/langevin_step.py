"""Device functions for one Langevin update, shared by the resident and streamed kernels.

A chain with a non-finite tilt, step size or noise scale, or with `lower > upper`, becomes NaN and
stays NaN. The terms `0.0 * value` do that: they are NaN exactly when `value` is not finite.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from rvs_fast.ops.triton.philox import sample_normal
from rvs_fast.ops.triton.tile_io import load_rows


class LangevinParams(NamedTuple):
    """The inputs of the update, other than the energy's gradient.

    Kernels take this as `config`, because Triton's argument binder reserves the name `params`.
    """

    schedule: Tensor  # [steps, 2]: step size α and noise scale σ
    seed: Tensor  # int64 scalar
    tilt: Tensor  # [states, dim]
    lower: Tensor  # [states, dim]
    upper: Tensor  # [states, dim]
    held: Tensor  # [total_points, dim], uint8: coordinates that keep their initial value


@triton.jit
def load_tilt_and_bounds(
    config: LangevinParams, x: tl.tensor, indices: tl.tensor, states: tl.tensor, PLAN: tl.constexpr
) -> tl.tuple:
    """Return a tile's tilt, lower and upper. Held and padding coordinates have equal bounds."""
    tilt = load_rows(config.tilt, states, PLAN)
    lower = load_rows(config.lower, states, PLAN)
    upper = load_rows(config.upper, states, PLAN)
    tilt += tl.where(lower <= upper, 0.0 * tilt, float("nan"))
    held = load_rows(config.held, indices, PLAN) != 0
    return tilt, tl.where(held, x, lower), tl.where(held, x, upper)


@triton.jit
def sample_noise(
    config: LangevinParams,
    indices: tl.tensor,
    point_count: tl.tensor,
    shared_noise: tl.tensor,
    step: tl.tensor,
    block: tl.tensor,
) -> tl.tensor:
    """Return σ·ε for blocks of four coordinates, which lie along the last axis.

    `shared_noise` is 0 or 1. With 1, all states get the same noise, in antithetic pairs of chains.
    """
    sigma = tl.load(config.schedule + 2 * step + 1)
    chains = tl.where(shared_noise != 0, indices % point_count, indices)
    sigma = tl.where((chains & shared_noise) != 0, -sigma, sigma) + 0.0 * sigma
    a, b, c, d = sample_normal(tl.load(config.seed), chains >> shared_noise, step, block)
    return tl.interleave(tl.interleave(sigma * a, sigma * c), tl.interleave(sigma * b, sigma * d))


@triton.jit
def update_points(
    x: tl.tensor,
    gradient: tl.tensor,
    noise: tl.tensor,
    alpha: tl.tensor,
    tilt_and_bounds: tl.tuple,
    clip: tl.tensor,
) -> tl.tensor:
    """Return x − α·clip((gradient − tilt) / 2 + noise), clamped to the bounds."""
    tilt, lower, upper = tilt_and_bounds
    update = 0.5 * (gradient - tilt) + noise
    return _clamp(x - (alpha + 0.0 * alpha) * _clamp(update, -clip, clip), lower, upper)


@triton.jit
def _clamp(value: tl.tensor, lower: tl.tensor, upper: tl.tensor) -> tl.tensor:
    value = tl.maximum(value, lower, propagate_nan=tl.PropagateNan.ALL)
    return tl.minimum(value, upper, propagate_nan=tl.PropagateNan.ALL)
