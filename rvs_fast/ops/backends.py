"""Back-end selection. A named back end runs or raises; "auto" may fall back to the reference."""

import warnings
from importlib.util import find_spec

import torch

from rvs_fast.ops import gpu, native
from rvs_fast.ops.head import Energy, EnergyHead
from rvs_fast.ops.launch_hook import thread_state

BACKENDS = ("auto", "cpu", "triton", "reference")
MAX_DIM, MAX_WIDTH, MAX_DEPTH = 128, 1024, 8

# Operators are declared through this, not `custom_op`, whose first call imports the compiler stack.
library = torch.library.Library("rvs_fast", "DEF")
_warned_reasons: set[str] = set()
_HAS_TRITON = find_spec("triton") is not None


def check_backend(backend: str) -> None:
    """Raise `ValueError` unless `backend` is in `BACKENDS`."""
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}.")


def define_operator(name: str, signature: str) -> None:
    """Declare `torch.ops.rvs_fast.<name>`, implemented by the function `name` of `native`."""
    library.define(name + signature)
    for dispatch_key in "CPU", "CUDA":
        library.impl(name, getattr(native, name), dispatch_key)


def should_use_kernels(backend: str, tensor: torch.Tensor, op: str, *sizes: int) -> bool:
    """Select between the kernels and the reference of an op that is not a torch operator.

    `torch.compile` and `torch.export` cannot trace these kernels, so they get the reference.

    Args:
        backend: One of `BACKENDS`.
        tensor: An input, which gives the device.
        op: The name of the op's first-use check.
        *sizes: The sizes that its Triton kernel is compiled for.

    Raises:
        ValueError: If `backend` names a back end that cannot run.
    """
    if backend == "reference" or torch.compiler.is_compiling():
        return False
    if gpu.is_gpu(tensor.device) or backend == "triton":
        return _select_backend(backend, tensor.device, op, sizes) == "triton"
    return tensor.is_cpu


def should_use_head_kernels(
    backend: str, energy: Energy, device: torch.device, op: str, large_batch: bool, *op_sizes: int
) -> bool:
    """Select between the kernels and the reference of an op on an energy function.

    Args:
        backend: One of `BACKENDS`.
        energy: The energy function. Only an `EnergyHead` has kernels.
        device: The device of the inputs.
        op: The name of the op's first-use check.
        large_batch: Whether a GPU would use its large-batch tiles.
        *op_sizes: The sizes, besides the head's, that select the Triton kernel.

    Raises:
        ValueError: If `backend` is unknown or names a back end that cannot run.
    """
    reason = None
    sizes: tuple[int, ...] = ()
    if type(energy) is not EnergyHead:
        reason = f"the kernels implement EnergyHead, not {type(energy).__name__}"
    elif energy.dim > MAX_DIM or energy.width > MAX_WIDTH or energy.depth > MAX_DEPTH:
        reason = (
            f"the kernels take up to {MAX_DIM} coordinates, width {MAX_WIDTH} and depth "
            f"{MAX_DEPTH}, and this head has {energy.dim}, {energy.width} and {energy.depth}"
        )
    else:
        sizes = (energy.dim, energy.width, energy.depth, *op_sizes)
    return _select_backend(backend, device, op, sizes, large_batch, reason) != "reference"


def _select_backend(
    backend: str,
    device: torch.device,
    op: str,
    sizes: tuple[int, ...],
    large_batch: bool = False,
    unsupported_reason: str | None = None,
) -> str:
    check_backend(backend)
    if backend == "reference":
        return backend
    fastest = "triton" if gpu.is_gpu(device) else "cpu"
    candidate = fastest if backend == "auto" else backend
    reason = unsupported_reason or _get_device_mismatch(candidate, device)
    if reason is None and (backend, candidate) == ("auto", "triton"):
        from rvs_fast.ops import triton_support

        reason = triton_support.get_unsupported_reason(op, sizes, bool(large_batch), device)
    if reason is None:
        return candidate
    if backend != "auto":
        raise ValueError(f'backend="{backend}" cannot run: {reason}. Pass backend="auto".')
    if torch.compiler.is_compiling():
        return "reference"
    if thread_state.hook is not None and candidate == "cpu":
        thread_state.hook.notify_fallback(reason)
    if reason not in _warned_reasons:
        _warned_reasons.add(reason)
        warnings.warn(
            f"rvs_fast is using its slower PyTorch reference: {reason}. "
            'Pass backend="reference" to choose it.',
            stacklevel=4,
        )
    return "reference"


def _get_device_mismatch(backend: str, device: torch.device) -> str | None:
    """Return why `backend`, "cpu" or "triton", cannot run on `device`, or None if it can."""
    if backend == "cpu":
        if device.type != "cpu":
            return f"the C++ kernels need CPU tensors, and these are on {device}"
        return "Triton's interpreter is enabled" if gpu.is_gpu(device) else None
    if not gpu.is_gpu(device):
        return f"the Triton kernels need CUDA tensors, and these are on {device}"
    if not _HAS_TRITON:
        return "the triton package is not installed"
    from rvs_fast.ops import triton_support

    return triton_support.get_unsupported_device_reason(device)
