"""The kernel of `ops.mean_shift`, which defines its output."""

from types import SimpleNamespace

import triton
import triton.language as tl

from rvs_fast.ops.triton.launch import launch_kernel
from rvs_fast.ops.triton.numerics import NEG_INF, softmax


def launch_mean_shift(problem: SimpleNamespace) -> None:
    """Fill `problem.modes`, starting from `problem.centers`, with one program per row."""
    tensors = (problem.centers, problem.points, problem.log_weights, problem.modes)
    sizes = (problem.iterations, problem.point_count, problem.dim)
    launch_kernel(_mean_shift_kernel, (problem.rows,), *tensors, float(problem.radius), *sizes)


@triton.jit
def _mean_shift_kernel(
    centers: tl.tensor,
    points: tl.tensor,
    log_weights: tl.tensor,
    modes: tl.tensor,
    radius: float,
    ITERATIONS: tl.constexpr,
    COUNT: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    row, indices = tl.program_id(0).to(tl.int64), tl.arange(0, triton.next_power_of_2(COUNT))
    coordinates = tl.arange(0, triton.next_power_of_2(DIM))[None, :]
    offsets = (row * COUNT + indices[:, None]) * DIM + coordinates
    x = tl.load(points + offsets, (indices < COUNT)[:, None] & (coordinates < DIM), 0.0)
    log_prior = tl.where(indices < COUNT, 0.0, NEG_INF)
    if log_weights is not None:
        log_prior += tl.load(log_weights + row * COUNT + indices, indices < COUNT, 0.0)
    center = tl.load(centers + row * DIM + coordinates, coordinates < DIM, 0.0)
    for _ in tl.static_range(ITERATIONS):
        delta = (x - center) / radius
        weights = softmax(log_prior - tl.sum(delta * delta * (delta * delta), 1) / DIM)[0]
        center = tl.sum(weights[:, None] * x, 0)[None, :]
    tl.store(modes + row * DIM + coordinates, center, coordinates < DIM)
