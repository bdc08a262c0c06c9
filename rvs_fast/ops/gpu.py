"""GPU queries, and the process-wide matmul precision of the Triton kernels."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

PRECISIONS = ("fp16", "tf32", "fp32")
DEVICE_TYPE = "cuda"
_precision = "fp16"


def is_gpu(device: torch.device) -> bool:
    """Return whether tensors on `device` use the Triton kernels rather than the C++ kernels."""
    return device.type == DEVICE_TYPE


def get_compute_capability(device: torch.device) -> int:
    """Return the compute capability of a CUDA device as one integer: 90 for sm_90."""
    major, minor = torch.cuda.get_device_capability(device)
    return 10 * major + minor


def get_precision() -> str:
    """Return the format that `precision` has selected."""
    return _precision


@contextmanager
def precision(name: str) -> Iterator[None]:
    """Select the format of the Triton kernels' matmul operands. Accumulation is always float32.

    A context manager. While it is active, the format applies to every thread.

    Args:
        name: "fp16" (the default), "tf32" or "fp32". Under "fp16", InfoNCE uses TF32.

    Raises:
        ValueError: If `name` is not one of `PRECISIONS`.
    """
    global _precision
    if name not in PRECISIONS:
        raise ValueError(f"precision must be one of {PRECISIONS}, not {name!r}.")
    previous, _precision = _precision, name
    try:
        yield
    finally:
        _precision = previous
