"""The comparison with the reference that `backend="auto"` runs before it uses a Triton kernel.

Each op registers its own check. Checks run on random inputs of the caller's sizes, so the outcome
does not depend on the caller's values, and use a private generator, so torch's is not advanced.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from rvs_fast.ops.head import EnergyHead
from rvs_fast.ops.triton import tiles

# `sample(*shape, std=1.0)` returns normal float32 values on the device under test.
Sampler = Callable[..., Tensor]
# For each output: the kernel's result, the reference's result and the relative tolerance.
Comparisons = dict[str, tuple[Tensor, Tensor, float]]
# Called as `check(sample, row_count, *sizes)`.
Check = Callable[..., Comparisons]

VALUE_TOLERANCE = 0.02
_POINTS_PER_STATE = 9

_checks: dict[str, Check] = {}


def register_check(op: str, check: Check) -> None:
    """Set the function that compares the Triton kernels of `op` with its reference."""
    _checks[op] = check


def measure_errors(
    op: str, sizes: tuple[int, ...], large_batch: bool, device: torch.device
) -> list[tuple[str, float]]:
    """Run the check of `op`.

    Args:
        op: The name under which the check is registered.
        sizes: The sizes that the kernels are compiled for.
        large_batch: Whether to use enough rows to select the large-batch tiles.
        device: The device to run on.

    Returns:
        Each output's name and relative error, as a fraction of its tolerance.
    """
    generator = torch.Generator(device).manual_seed(0)

    def sample(*shape: int, std: float = 1.0) -> Tensor:
        return std * torch.randn(shape, generator=generator, device=device, dtype=torch.float32)

    row_count = 15 + (tiles.LARGE_BATCH_THRESHOLD // _POINTS_PER_STATE if large_batch else 0)
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        comparisons = _checks[op](sample, row_count, *sizes)
        return [
            (name, float((actual - expected).norm() / (tolerance * expected.norm() + 1e-5)))
            for name, (actual, expected, tolerance) in comparisons.items()
        ]


def compare_backends(compute: Callable[[str], list[Tensor]]) -> Comparisons:
    """Pair the outputs of `compute("triton")` with those of `compute("reference")`."""
    pairs = enumerate(zip(compute("triton"), compute("reference"), strict=True))
    return {f"output {i}": (actual, expected, VALUE_TOLERANCE) for i, (actual, expected) in pairs}


def compute_with_gradient(function: Callable[..., Tensor], x: Tensor, *args: Any) -> list[Tensor]:
    """Return `function(x, *args)` and the gradient of its sum with respect to `x`."""
    with torch.enable_grad():
        values = function(x.requires_grad_(), *args)
        return [values, *torch.autograd.grad(values.sum(), x)]


def sample_head_problem(
    sample: Sampler,
    states: int,
    dim: int,
    width: int,
    depth: int,
    point_count: int = _POINTS_PER_STATE,
) -> tuple[EnergyHead, Tensor, Tensor]:
    """Return a random head, context [states, depth, width] and points [states, count, dim]."""
    with torch.device("meta"):  # Initialization on this device does not advance the generator.
        head = EnergyHead(dim, width, depth)
    head.first = nn.Parameter(sample(width, dim, std=dim**-0.5))
    head.hidden = nn.Parameter(sample(depth - 1, width, width, std=(2 / width) ** 0.5))
    head.readout = nn.Parameter(sample(width, std=(2 / width) ** 0.5))
    return head, sample(states, depth, width, std=0.3), sample(states, point_count, dim, std=0.5)


def get_gradient_tolerance(depth: int) -> float:
    """Return a tolerance above `VALUE_TOLERANCE`, because rounding flips ReLUs near zero."""
    return 0.1 * math.sqrt(depth + 1)
