"""Runs a Triton kernel by name, on the same fields as the C++ kernel of that name."""

from types import SimpleNamespace
from typing import Any

import torch

from rvs_fast.ops.triton.adam import launch_adam
from rvs_fast.ops.triton.histogram import launch_histogram
from rvs_fast.ops.triton.infonce import launch_infonce
from rvs_fast.ops.triton.langevin import launch_langevin
from rvs_fast.ops.triton.mean_shift import launch_mean_shift
from rvs_fast.ops.triton.mixture import launch_mixture
from rvs_fast.ops.triton.mlp import launch_matmul
from rvs_fast.ops.triton.sample_weights import launch_resample, launch_sample_weights

LAUNCHERS = {
    "adam": launch_adam,
    "histogram": launch_histogram,
    "infonce": launch_infonce,
    "langevin": launch_langevin,
    "matmul": launch_matmul,
    "mean_shift": launch_mean_shift,
    "mixture": launch_mixture,
    "resample": launch_resample,
    "sample_weights": launch_sample_weights,
}


def run_kernel(kernel: str, device: torch.device, fields: dict[str, Any]) -> None:
    """Launch a kernel asynchronously, on the current stream of `device`.

    Args:
        kernel: A key of `LAUNCHERS`.
        device: The device of every tensor in `fields`.
        fields: The sizes, options, inputs and preallocated outputs, by name.
    """
    # Triton launches on the current device, which may differ from the tensors'.
    with torch.cuda.device(device.index if device.type == "cuda" else -1):
        LAUNCHERS[kernel](SimpleNamespace(**fields))
