"""Weighted mean shift, which estimates a mode from a set of samples."""

from torch import Tensor

from rvs_fast.ops import first_use, native
from rvs_fast.ops.backends import should_use_kernels
from rvs_fast.ops.tensor_checks import NonFiniteError, check_tensor

_ITERATIONS = 2


def mean_shift(
    centers: Tensor, points: Tensor, log_weights: Tensor | None, radius: float, backend: str
) -> Tensor:
    """Average the points that share a mode with their row's center.

    One sample is a noisy estimate of its mode, and the mean of all samples may lie between modes.
    The kernel function is exp(−mean(((point − center) / radius)⁴)), the mean over coordinates.

    Args:
        centers: The initial estimates, float32 [rows, dim].
        points: The samples, float32 [rows, count, dim].
        log_weights: Their unnormalized log-weights, float32 [rows, count], or None for equal ones.
        radius: The bandwidth, in the units of `points`. With 0, `centers` is returned.
        backend: "auto", "cpu", "triton" or "reference".

    Returns:
        The estimated modes, [rows, dim].

    Raises:
        NonFiniteError: If the C++ kernel's result is not finite.
    """
    if not radius:
        return centers
    if should_use_kernels(backend, points, "mean_shift", *points.shape[1:]):
        return _run_kernel(centers, points, log_weights, radius)
    for _ in range(_ITERATIONS):
        scores = -((points - centers[:, None]) / radius).square().square().mean(-1)
        weights = (scores if log_weights is None else scores + log_weights).softmax(1)
        centers = (weights[..., None] * points).sum(1)
    return centers


def _run_kernel(
    centers: Tensor, points: Tensor, log_weights: Tensor | None, radius: float
) -> Tensor:
    check_tensor("points", points, ("rows", "count", "dim"))
    rows, point_count, dim = points.shape
    check_tensor("centers", centers, (rows, dim), points.device)
    if log_weights is not None:
        check_tensor("log_weights", log_weights, (rows, point_count), points.device)
    modes = points.new_empty((rows, dim))
    if not native.run_kernel(
        "mean_shift",
        points.device,
        rows=rows,
        point_count=point_count,
        dim=dim,
        iterations=_ITERATIONS,
        radius=radius,
        centers=centers.contiguous(),
        points=points.contiguous(),
        log_weights=None if log_weights is None else log_weights.contiguous(),
        modes=modes,
    ):
        raise NonFiniteError("The action overflowed float32. Check the observation's scale.")
    return modes


def _check_kernels(
    sample: first_use.Sampler, rows: int, point_count: int, dim: int
) -> first_use.Comparisons:
    points, log_weights = sample(rows, point_count, dim, std=0.5), sample(rows, point_count)
    return first_use.compare_backends(
        lambda backend: [
            mean_shift(points[:, 0], points, variant, 0.7, backend)
            for variant in (log_weights, None)
        ]
    )


first_use.register_check("mean_shift", _check_kernels)
