"""The kernels of `ops.adam`: gradient clipping and Adam, for all parameters in two launches."""

from types import SimpleNamespace

import triton
import triton.language as tl

from rvs_fast.ops.triton.launch import launch_kernel
from rvs_fast.ops.triton.multi_tensor import BlockLayout, locate_block


def launch_adam(problem: SimpleNamespace) -> None:
    """Take one step in place. Each tensor field is a tuple, with one element per parameter."""
    gradients = problem.gradient
    layout = BlockLayout(tuple(gradient.numel() for gradient in gradients), 1024)
    grid, partials = (layout.program_count,), gradients[0].new_empty(layout.program_count)
    launch_kernel(_squared_norm_kernel, grid, gradients, problem.step, partials, layout)
    state = (problem.parameter, problem.exp_avg, problem.exp_avg_sq, problem.step)
    options = (problem.max_norm, problem.epsilon, problem.beta1, problem.beta2, layout)
    launch_kernel(_adam_kernel, grid, gradients, *state, problem.learning_rate, partials, *options)


@triton.jit
def _squared_norm_kernel(
    gradients: tl.tuple, steps: tl.tuple, partials: tl.tensor, LAYOUT: tl.constexpr
) -> None:
    """Store each block's sum of squared gradients, and increment each parameter's step count."""
    gradient = tl.full([LAYOUT.block_size], 0.0, tl.float32)
    for i in tl.static_range(len(LAYOUT.sizes)):
        is_in_tensor, offsets, mask = locate_block(i, LAYOUT)
        if is_in_tensor:
            gradient = tl.load(gradients[i] + offsets, mask, 0.0)
        if tl.program_id(0) == min(LAYOUT.starts[i], LAYOUT.program_count - 1):
            tl.atomic_add(steps[i], 1.0, sem="relaxed")
    tl.store(partials + tl.program_id(0), tl.sum(gradient * gradient))


@triton.jit
def _adam_kernel(
    gradients: tl.tuple,
    parameters: tl.tuple,
    exp_avgs: tl.tuple,
    exp_avg_sqs: tl.tuple,
    steps: tl.tuple,
    learning_rates: tl.tuple,
    partials: tl.tensor,
    max_norm: float,
    epsilon: float,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
    LAYOUT: tl.constexpr,
) -> None:
    squared_norm = tl.zeros([512], tl.float32)
    for start in range(0, LAYOUT.program_count, 512):
        indices = start + tl.arange(0, 512)
        squared_norm += tl.load(partials + indices, indices < LAYOUT.program_count, 0.0)
    ratio = max_norm / (tl.sqrt(tl.sum(squared_norm)) + 1e-6)
    for i in tl.static_range(len(LAYOUT.sizes)):
        is_in_tensor, offsets, mask = locate_block(i, LAYOUT)
        if is_in_tensor:
            step = tl.load(steps[i])
            gradient = tl.load(gradients[i] + offsets, mask) * tl.where(ratio > 1, 1.0, ratio)
            m, v = tl.load(exp_avgs[i] + offsets, mask), tl.load(exp_avg_sqs[i] + offsets, mask)
            parameter, lr = tl.load(parameters[i] + offsets, mask), tl.load(learning_rates[i])
            m += (1 - BETA1) * (gradient - m)
            v += (1 - BETA2) * (gradient * gradient - v)
            update = m / (tl.sqrt(v / _compute_bias_correction(BETA2, step)) + epsilon)
            tl.store(exp_avgs[i] + offsets, m, mask)
            tl.store(exp_avg_sqs[i] + offsets, v, mask)
            step_size = lr / _compute_bias_correction(BETA1, step)
            tl.store(parameters[i] + offsets, parameter - step_size * update, mask)


@triton.jit
def _compute_bias_correction(BETA: tl.constexpr, step: tl.tensor) -> tl.tensor:
    """Return 1 − BETA^step, by a series where the subtraction would cancel."""
    negative_log_beta = 0.0
    for n in tl.static_range(1, 9):
        negative_log_beta += (1 - BETA) ** n / n
    t = negative_log_beta * step
    return tl.where(t < 0.02, t * (1 - t * (0.5 - t / 6)), 1 - tl.exp(-t))
