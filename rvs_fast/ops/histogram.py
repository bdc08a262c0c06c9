"""A categorical distribution over evenly spaced values in [−1, 1].

Every function takes `logits`, float32 [..., bins]; `values`, float32 [bins]; and `backend`, as in
`ops.langevin`. Only the log-likelihood is differentiable.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from rvs_fast.ops import first_use, native
from rvs_fast.ops.backends import should_use_kernels
from rvs_fast.ops.tensor_checks import check_tensor

_DEFAULT_FIELDS = dict(labels=None, tilt=0.0, level=0.0, min_probability=0.0) | dict.fromkeys(
    ("log_likelihoods", "gradients", "means", "second_moments", "log_mean_exps", "quantiles")
)


def compute_log_likelihood(logits: Tensor, values: Tensor, labels: Tensor, backend: str) -> Tensor:
    """Compute the log-probability [rows] of the value nearest to each of `labels` [rows]."""
    if should_use_kernels(backend, logits, "histogram", len(values)):
        check_tensor("labels", labels, logits.shape[:1], logits.device)
        return native.PrecomputedGradientFunction.apply(
            _run_likelihood_kernel, logits, values, labels.detach()
        )
    last_bin = len(values) - 1
    nearest_bins = ((labels + 1) * (last_bin / 2)).round().clamp(0, last_bin).long()
    return -functional.cross_entropy(logits, nearest_bins, reduction="none")


def compute_moments(logits: Tensor, values: Tensor, backend: str) -> tuple[Tensor, Tensor]:
    """Compute E[v] and E[v²], each of shape [...]."""
    if should_use_kernels(backend, logits, "histogram", len(values)):
        means, second_moments = _run_kernel(logits, values, "means", "second_moments")
        return means, second_moments
    probabilities = logits.detach().softmax(-1)
    return (probabilities * values).sum(-1), (probabilities * values.square()).sum(-1)


def compute_log_mean_exp(logits: Tensor, values: Tensor, tilt: float, backend: str) -> Tensor:
    """Compute log E[exp(tilt·v)], of shape [...]."""
    if should_use_kernels(backend, logits, "histogram", len(values)):
        return _run_kernel(logits, values, "log_mean_exps", tilt=tilt)[0]
    return (logits.detach().log_softmax(-1) + tilt * values).logsumexp(-1)


def compute_quantile(
    logits: Tensor,
    values: Tensor,
    tilt: float,
    level: float,
    backend: str,
    min_probability: float = 0.0,
) -> Tensor:
    """Compute a quantile of the distribution reweighted by exp(tilt·v).

    Args:
        logits: float32 [..., bins].
        values: float32 [bins].
        tilt: The inverse temperature of the reweighting.
        level: The cumulative probability, in [0, 1].
        backend: "auto", "cpu", "triton" or "reference".
        min_probability: Values with a lower probability before the reweighting are excluded.

    Returns:
        Elements of `values`, [...].
    """
    if should_use_kernels(backend, logits, "histogram", len(values)):
        options = dict(tilt=tilt, level=level, min_probability=min_probability)
        return _run_kernel(logits, values, "quantiles", **options)[0]
    tilted = (logits + tilt * values).masked_fill(logits.softmax(-1) < min_probability, -math.inf)
    indices = (tilted.softmax(-1).cumsum(-1) < level).sum(-1)
    return values[indices.clamp(max=len(values) - 1)]


def _run_kernel(logits: Tensor, values: Tensor, *output_names: str, **inputs: Any) -> list[Tensor]:
    check_tensor("values", values, ("bins",))
    check_tensor("logits", logits, (*logits.shape[:-1], len(values)), values.device)
    outputs = {
        name: logits.new_empty(logits.shape if name == "gradients" else logits.shape[:-1])
        for name in output_names
    }
    native.run_kernel(
        "histogram",
        logits.device,
        rows=logits.shape[:-1].numel(),
        bins=len(values),
        logits=logits.contiguous(),
        values=values.contiguous(),
        **_DEFAULT_FIELDS | inputs | outputs,
    )
    return list(outputs.values())


def _run_likelihood_kernel(logits: Tensor, values: Tensor, labels: Tensor) -> list[Tensor]:
    return _run_kernel(logits, values, "log_likelihoods", "gradients", labels=labels.contiguous())


def _check_kernels(sample: first_use.Sampler, rows: int, bins: int) -> first_use.Comparisons:
    logits, labels = sample(rows, bins, std=3), sample(rows, std=0.5)
    inputs = logits, torch.linspace(-1, 1, bins, device=logits.device)
    return first_use.compare_backends(
        lambda backend: [
            *first_use.compute_with_gradient(compute_log_likelihood, *inputs, labels, backend),
            *compute_moments(*inputs, backend),
            compute_log_mean_exp(*inputs, 2.0, backend),
            compute_quantile(*inputs, 2.0, 0.9, backend, 1e-3),
        ]
    )


first_use.register_check("histogram", _check_kernels)
