"""The kernel of `ops.histogram`, which defines its outputs."""

from types import SimpleNamespace

import triton
import triton.language as tl

from rvs_fast.ops.triton.launch import launch_kernel
from rvs_fast.ops.triton.numerics import NEG_INF, softmax


def launch_histogram(problem: SimpleNamespace) -> None:
    """Fill each output of `problem` that is not None, with one program per row of `logits`."""
    inputs = (problem.logits, problem.values, problem.labels)
    options = map(float, (problem.tilt, problem.level, problem.min_probability))
    outputs = (problem.log_likelihoods, problem.gradients, problem.means, problem.second_moments)
    arguments = (*inputs, *options, *outputs, problem.log_mean_exps, problem.quantiles)
    launch_kernel(_histogram_kernel, (problem.rows,), *arguments, problem.bins, num_warps=1)


@triton.jit
def _histogram_kernel(
    logits: tl.tensor,
    values: tl.tensor,
    labels: tl.tensor,
    tilt: float,
    level: float,
    min_probability: float,
    log_likelihoods: tl.tensor,
    gradients: tl.tensor,
    means: tl.tensor,
    second_moments: tl.tensor,
    log_mean_exps: tl.tensor,
    quantiles: tl.tensor,
    BINS: tl.constexpr,
) -> None:
    row, bins = tl.program_id(0).to(tl.int64), tl.arange(0, triton.next_power_of_2(BINS))
    logit = tl.load(logits + row * BINS + bins, bins < BINS, NEG_INF)
    value = tl.load(values + bins, bins < BINS, 0.0)
    density, log_total = softmax(logit)
    if labels is not None:
        label = tl.load(labels + row)
        position = tl.clamp((label + 1) * ((BINS - 1) / 2), 0.0, BINS - 1.0)
        floor = position.to(tl.int32)
        # Ties round to even, as in torch.round.
        rounds_up = (position - floor > 0.5) | ((position - floor == 0.5) & (floor % 2 == 1))
        is_nearest = bins == floor + rounds_up.to(tl.int32)
        label_logit = tl.sum(tl.where(is_nearest, logit, 0.0))
        tl.store(log_likelihoods + row, label_logit - log_total + 0.0 * label)
        tl.store(gradients + row * BINS + bins, is_nearest.to(tl.float32) - density, bins < BINS)
    if means is not None:
        tl.store(means + row, tl.sum(density * value))
        tl.store(second_moments + row, tl.sum(density * value * value))
    if log_mean_exps is not None:
        tl.store(log_mean_exps + row, softmax(logit + tilt * value)[1] - log_total)
    if quantiles is not None:
        tilted = softmax(tl.where(density < min_probability, NEG_INF, logit + tilt * value))[0]
        index = tl.minimum(tl.sum((tl.cumsum(tilted) < level).to(tl.int32)), BINS - 1)
        tl.store(quantiles + row, tl.sum(tl.where(bins == index, value, 0.0)) + 0.0 * log_total)
