"""The kernels of `ops.sample_weights`, which defines their outputs."""

from types import SimpleNamespace

import triton
import triton.language as tl

from rvs_fast.ops.triton.launch import launch_kernel
from rvs_fast.ops.triton.numerics import NEG_INF, softmax

BLOCK_SIZE = tl.constexpr(8)  # Indices per program of the resampling kernel.


def launch_sample_weights(problem: SimpleNamespace) -> None:
    """Fill `problem.weights`, in a single program."""
    count = len(problem.values)
    tensors = (problem.values, problem.means, problem.second_moments, problem.tilt, problem.weights)
    arguments = (*tensors, count, *problem.config, triton.next_power_of_2(count))
    launch_kernel(_sample_weights_kernel, (1,), *arguments)


def launch_resample(problem: SimpleNamespace) -> None:
    """Fill `problem.indices` by systematic resampling of `problem.weights`."""
    count, tensors = len(problem.weights), (problem.weights, problem.offset, problem.indices)
    grid = (triton.cdiv(count, BLOCK_SIZE.value),)
    launch_kernel(_resample_kernel, grid, *tensors, count, triton.next_power_of_2(count))


@triton.jit
def _sample_weights_kernel(
    values: tl.tensor,
    means: tl.tensor,
    second_moments: tl.tensor,
    tilt: tl.tensor,
    weights: tl.tensor,
    count: int,
    advantage_fraction: float,
    advantage_tilt: float,
    max_z_score: float,
    min_std: float,
    PADDED_COUNT: tl.constexpr,
) -> None:
    rows = tl.arange(0, PADDED_COUNT)
    mask = rows < count
    value, mean = tl.load(values + rows, mask, 0.0), tl.load(means + rows, mask, 0.0)
    variance = tl.load(second_moments + rows, mask, 0.0) - mean * mean
    std = tl.sqrt(tl.maximum(variance, min_std * min_std))
    z_score = tl.minimum((value - mean) / std, max_z_score)
    by_value = softmax(tl.where(mask, tl.load(tilt) * value, NEG_INF))[0]
    by_advantage = softmax(tl.where(mask, advantage_tilt * z_score, NEG_INF))[0]
    tl.store(weights + rows, by_value + advantage_fraction * (by_advantage - by_value), mask)


@triton.jit
def _resample_kernel(
    weights: tl.tensor, offset: tl.tensor, out: tl.tensor, count: int, PADDED_COUNT: tl.constexpr
) -> None:
    rows = tl.arange(0, PADDED_COUNT)
    draws = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    cdf = tl.cumsum(tl.load(weights + rows, rows < count, 0.0))
    positions = (draws + tl.load(offset)) / count
    indices = tl.sum((cdf[None, :] < positions[:, None]).to(tl.int32), 1)
    tl.store(out + draws, tl.minimum(indices, count - 1), draws < count)
