"""The kernel of `ops.mixture`, which defines its outputs."""

from types import SimpleNamespace

import triton
import triton.language as tl

from rvs_fast.ops.triton.launch import launch_kernel
from rvs_fast.ops.triton.numerics import NEG_INF, softmax


def launch_mixture(problem: SimpleNamespace) -> None:
    """Fill `problem.log_likelihoods` and `problem.gradients`, with one program per row."""
    tensors = (problem.parameters, problem.points, problem.log_likelihoods, problem.gradients)
    options = (problem.min_std, problem.mean_gradient_scale, problem.std_gradient_scale)
    sizes = (problem.components, problem.dim)
    launch_kernel(_mixture_kernel, (problem.rows,), *tensors, *options, *sizes)


@triton.jit
def _mixture_kernel(
    parameters: tl.tensor,
    points: tl.tensor,
    log_likelihoods: tl.tensor,
    gradients: tl.tensor,
    min_std: float,
    mean_gradient_scale: float,
    std_gradient_scale: float,
    COUNT: tl.constexpr,
    DIM: tl.constexpr,
) -> None:
    """A row of `parameters` has COUNT logits, then the means and raw stds, `[COUNT, DIM]` each."""
    row, components = tl.program_id(0).to(tl.int64), tl.arange(0, triton.next_power_of_2(COUNT))
    coordinates = tl.arange(0, triton.next_power_of_2(DIM))[None, :]
    begin = row * (COUNT * (1 + 2 * DIM))
    mask = (components < COUNT)[:, None] & (coordinates < DIM)
    mean_offsets = begin + COUNT + components[:, None] * DIM + coordinates
    logits = tl.load(parameters + begin + components, components < COUNT, NEG_INF)
    residual = tl.load(points + row * DIM + coordinates, coordinates < DIM, 0.0)
    residual -= tl.load(parameters + mean_offsets, mask, 0.0)
    log_excess = tl.load(parameters + mean_offsets + COUNT * DIM, mask, 0.0) - 1

    excess = tl.exp(tl.where(log_excess > 20, 20.0, log_excess))
    std = excess + min_std
    z_squared = residual / std * (residual / std)
    component_nll = tl.sum(tl.where(mask, 0.5 * z_squared + tl.log(std), 0.0), 1)
    prior, log_total = softmax(logits)
    posterior, log_density = softmax(logits - component_nll)
    tl.store(log_likelihoods + row, log_density - log_total)
    tl.store(gradients + begin + components, posterior - prior, components < COUNT)
    tl.store(gradients + mean_offsets, posterior[:, None] * residual * mean_gradient_scale, mask)
    std_term = tl.where(log_excess > 20, 0.0, (z_squared - 1) * excess / std * std_gradient_scale)
    tl.store(gradients + mean_offsets + COUNT * DIM, posterior[:, None] * std_term, mask)
