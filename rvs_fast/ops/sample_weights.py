"""Normalized sample weights for a batch, and systematic resampling by them.

Only a GPU has kernels for these; on a CPU, fusing them gains nothing.
"""

from typing import NamedTuple

import torch
from torch import Generator, Tensor

from rvs_fast.ops import first_use, gpu, native
from rvs_fast.ops.backends import should_use_kernels
from rvs_fast.ops.tensor_checks import check_tensor

_MAX_KERNEL_ROWS = 4096  # One Triton program holds the whole batch.


class AdvantageWeightConfig(NamedTuple):
    """The part of the weights that depends on z, a value's z-score under its row's moments.

    Attributes:
        fraction: The fraction of the total weight that is proportional to exp(tilt·z).
        tilt: The inverse temperature of z.
        max_z_score: The upper bound on z.
        min_std: The lower bound on the std that z is divided by.
    """

    fraction: float
    tilt: float
    max_z_score: float
    min_std: float


def compute_sample_weights(
    values: Tensor,
    moments: tuple[Tensor, Tensor],
    tilt: float | Tensor,
    config: AdvantageWeightConfig,
    backend: str,
) -> Tensor:
    """Mix softmax(tilt·values) with a softmax of the values' z-scores.

    Args:
        values: float32 [rows].
        moments: E[v] and E[v²] of each row's distribution, each float32 [rows].
        tilt: The inverse temperature of `values`, a number or a scalar tensor.
        config: The weighting of the z-scores.
        backend: "auto", "cpu", "triton" or "reference".

    Returns:
        Weights [rows] that sum to 1.
    """
    means, second_moments = moments
    if not _should_use_triton(values, backend):
        z_scores = (values - means) / compute_std(means, second_moments, config.min_std)
        advantage_weights = (config.tilt * z_scores.clamp(max=config.max_z_score)).softmax(0)
        return torch.lerp((tilt * values).softmax(0), advantage_weights, config.fraction)
    tilt = tilt if isinstance(tilt, Tensor) else values.new_full((), tilt)
    inputs = dict(values=values, means=means, second_moments=second_moments, tilt=tilt)
    for name, tensor in inputs.items():
        check_tensor(name, tensor, () if name == "tilt" else (len(values),), values.device)
        inputs[name] = tensor.contiguous()
    weights = values.new_empty(len(values))
    native.run_kernel("sample_weights", values.device, **inputs, config=config, weights=weights)
    return weights


def compute_std(mean: Tensor, second_moment: Tensor, min_std: float) -> Tensor:
    """Compute the standard deviation from E[v] and E[v²], bounded below by `min_std`."""
    return (second_moment - mean.square()).clamp(min=min_std**2).sqrt()


def resample(weights: Tensor, backend: str, generator: Generator | None = None) -> Tensor:
    """Draw row indices in proportion to `weights`, by systematic resampling.

    Args:
        weights: float32 [rows], summing to 1.
        backend: "auto", "cpu", "triton" or "reference".
        generator: The source of the one uniform offset; by default torch's generator.

    Returns:
        Sorted indices, int64 [rows].
    """
    rows, offset = weights.shape[0], weights.new_empty(()).uniform_(generator=generator)
    if not _should_use_triton(weights, backend):
        positions = torch.arange(rows, device=weights.device) + offset
        return torch.searchsorted(weights.cumsum(0), positions / rows).clamp(max=rows - 1)
    check_tensor("weights", weights, (rows,))
    weights, indices = weights.contiguous(), weights.new_empty(rows, dtype=torch.int64)
    native.run_kernel("resample", weights.device, weights=weights, offset=offset, indices=indices)
    return indices


def _should_use_triton(values: Tensor, backend: str) -> bool:
    return (
        not (torch.compiler.is_compiling() or values.requires_grad)
        and gpu.is_gpu(values.device)
        and 0 < len(values) <= _MAX_KERNEL_ROWS
        and should_use_kernels(backend, values, "sample_weights", len(values))
    )


def _check_kernels(sample: first_use.Sampler, _: int, rows: int) -> first_use.Comparisons:
    values, means, stds = sample(3, rows, std=0.5)
    moments, config = (means, means**2 + stds**2), AdvantageWeightConfig(0.3, 2.0, 2.5, 0.02)

    def compute_outputs(backend: str) -> list[Tensor]:
        weights = compute_sample_weights(values, moments, 2.0, config, backend)
        generator = torch.Generator(weights.device).manual_seed(0)
        return [weights, resample(weights, backend, generator).float()]

    return first_use.compare_backends(compute_outputs)


first_use.register_check("sample_weights", _check_kernels)
