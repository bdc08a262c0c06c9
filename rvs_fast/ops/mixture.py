"""A mixture of diagonal Gaussians, parameterized by a network's output."""

from functools import partial

import torch
from torch import Tensor

from rvs_fast.ops import first_use, gpu, native
from rvs_fast.ops.backends import should_use_kernels
from rvs_fast.ops.tensor_checks import check_tensor

# Without a lower bound, a component collapses onto points that are clipped to the same value.
_MIN_STD = 0.05
_MEAN_GRADIENT_SCALE, _STD_GRADIENT_SCALE = 0.2**-2, 0.1
# Two Gaussians share a mode while their means are within this many times the sum of their standard
# deviations. At 2, the density halfway between equal ones is about a quarter of their peak.
_MAX_SHARED_MODE_DISTANCE = 2.0


def split_parameters(parameters: Tensor, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """Convert a network's output to the mixture's parameters.

    Args:
        parameters: Logits, then means, then unconstrained stds: [rows, components·(1 + 2·dim)].
        dim: The number of coordinates.

    Returns:
        Log-weights [rows, components], means [rows, components, dim] and log-stds likewise.
    """
    components = parameters.shape[1] // (1 + 2 * dim)
    logits, means, raw_stds = parameters.split([components, components * dim, components * dim], 1)
    log_stds = ((raw_stds - 1).clamp(max=20).exp() + _MIN_STD).log()
    shape = (components, dim)
    return logits.log_softmax(1), means.unflatten(1, shape), log_stds.unflatten(1, shape)


def compute_log_likelihood(parameters: Tensor, points: Tensor, backend: str) -> Tensor:
    """Compute the log-likelihood of one point per row, up to a constant, with a rescaled gradient.

    The exact gradient of a mean, error / σ², fits the least noisy data first. Here it is multiplied
    by (σ / 0.2)², as in least squares, and that of a std by 0.1. The optimum is unchanged.

    Args:
        parameters: As in `split_parameters`, float32.
        points: float32 [rows, dim].
        backend: "auto", "cpu", "triton" or "reference".

    Returns:
        The log-likelihoods, [rows].

    Raises:
        ValueError: If a shape, dtype or device is invalid, or the named back end cannot run.
    """
    check_tensor("points", points, ("rows", "dim"))
    rows, dim = points.shape
    components = max(1, parameters.shape[-1] // (1 + 2 * dim))
    check_tensor("parameters", parameters, (rows, components * (1 + 2 * dim)), points.device)
    if should_use_kernels(backend, points, "mixture", components, dim) and not points.requires_grad:
        return native.PrecomputedGradientFunction.apply(_run_kernel, parameters, points)
    log_weights, means, log_stds = split_parameters(parameters, dim)
    # lerp(x.detach(), x, scale) has the value of x and `scale` times its gradient.
    mean_gradient_scale = (2 * log_stds.detach()).exp() * _MEAN_GRADIENT_SCALE
    means = torch.lerp(means.detach(), means, mean_gradient_scale)
    log_stds = torch.lerp(log_stds.detach(), log_stds, _STD_GRADIENT_SCALE)
    z_scores = (points[:, None] - means) * (-log_stds).exp()
    negative_log_densities = torch.addcmul(log_stds, z_scores, z_scores, value=0.5).sum(2)
    return (log_weights - negative_log_densities).logsumexp(1)


def compute_mode_penalties(means: Tensor, stds: Tensor, selected: Tensor) -> Tensor:
    """Penalize the components that low density separates from a selected component.

    Args:
        means: Component means, [rows, components, dim].
        stds: Component standard deviations, [rows, components, dim].
        selected: The index of one component in each row, int64 [rows].

    Returns:
        Nats to subtract from each log-weight, [rows, components]. Zero within the selected mode.
    """
    index = selected[:, None, None].expand(-1, 1, means.shape[2])
    offsets = (means - means.gather(1, index)) / (stds + stds.gather(1, index))
    return (offsets.square().sum(2) - _MAX_SHARED_MODE_DISTANCE**2).relu()


def select_mode(parameters: Tensor, dim: int, backend: str) -> tuple[Tensor, Tensor]:
    """Select the mode of the most probable component. A GPU always runs the reference.

    Args:
        parameters: As in `split_parameters`, float32.
        dim: The number of coordinates.
        backend: "auto", "cpu", "triton" or "reference".

    Returns:
        That component's mean [rows, dim], and each component's log-weight relative to it, less
        its penalty from `compute_mode_penalties`, [rows, components]. Neither has a gradient.

    Raises:
        ValueError: If the shape or dtype of `parameters` is invalid.
    """
    rows, components = parameters.shape[0], max(1, parameters.shape[-1] // (1 + 2 * dim))
    check_tensor("parameters", parameters, (rows, components * (1 + 2 * dim)))
    if gpu.is_gpu(parameters.device) or not should_use_kernels(backend, parameters, "mixture_mode"):
        log_weights, means, log_stds = split_parameters(parameters.detach(), dim)
        max_log_weights, selected = log_weights.max(1)
        penalties = compute_mode_penalties(means, log_stds.exp(), selected)
        centers = means.gather(1, selected[:, None, None].expand(-1, 1, dim))[:, 0]
        return centers, log_weights - max_log_weights[:, None] - penalties
    centers, log_weights = (parameters.new_empty((rows, size)) for size in (dim, components))
    native.run_kernel(
        "mixture_mode",
        parameters.device,
        rows=rows,
        components=components,
        dim=dim,
        min_std=_MIN_STD,
        max_distance=_MAX_SHARED_MODE_DISTANCE,
        parameters=parameters.contiguous(),
        centers=centers,
        log_weights=log_weights,
    )
    return centers, log_weights


def _run_kernel(parameters: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
    rows, dim = points.shape
    log_likelihoods, gradients = points.new_empty(rows), points.new_empty(parameters.shape)
    native.run_kernel(
        "mixture",
        points.device,
        rows=rows,
        components=parameters.shape[1] // (1 + 2 * dim),
        dim=dim,
        min_std=_MIN_STD,
        mean_gradient_scale=_MEAN_GRADIENT_SCALE,
        std_gradient_scale=_STD_GRADIENT_SCALE,
        parameters=parameters.contiguous(),
        points=points.contiguous(),
        log_likelihoods=log_likelihoods,
        gradients=gradients,
    )
    return log_likelihoods, gradients


def _check_kernels(
    sample: first_use.Sampler, rows: int, components: int, dim: int
) -> first_use.Comparisons:
    inputs = sample(rows, components * (1 + 2 * dim), std=0.3), sample(rows, dim, std=0.3)
    return first_use.compare_backends(
        partial(first_use.compute_with_gradient, compute_log_likelihood, *inputs)
    )


first_use.register_check("mixture", _check_kernels)
