"""Input validation for the ops. The kernels take raw pointers and check no shapes themselves."""

import torch
from torch import Tensor

from rvs_fast.ops.gpu import is_gpu
from rvs_fast.ops.head import Energy, EnergyHead
from rvs_fast.ops.launch_hook import thread_state


class NonFiniteError(ValueError):
    """A tensor that must be finite contains a NaN or an infinity."""


def check_tensor(
    name: str,
    value: Tensor,
    shape: tuple[int | str, ...],
    device: torch.device | None = None,
    dtype: torch.dtype = torch.float32,
) -> None:
    """Validate a tensor's type, shape, dtype and device.

    Args:
        name: The argument's name, for the error message.
        value: The argument.
        shape: The expected shape. A string names a dimension of any size.
        device: The expected device, or None for any.
        dtype: The expected dtype.

    Raises:
        ValueError: If `value` does not match.
    """
    if not isinstance(value, Tensor):
        raise ValueError(f"{name} must be a torch.Tensor, not {type(value).__name__}.")
    has_shape = value.ndim == len(shape)
    for expected_size, size in zip(shape, value.shape, strict=False):
        has_shape = has_shape and (isinstance(expected_size, str) or expected_size == size)
    if not has_shape:
        layout = ", ".join(map(str, shape))
        raise ValueError(f"{name} must have shape [{layout}], not {list(value.shape)}.")
    if value.dtype != dtype:
        raise ValueError(f"{name} must be {dtype}, not {value.dtype}. Convert it with .to().")
    if device is not None and value.device != device:
        raise ValueError(
            f"{name} is on {value.device}, but the other inputs are on {device}. "
            "Move them all to one device."
        )


def validate_context(energy: Energy, context: Tensor, points: Tensor) -> Tensor:
    """Validate the arguments of `energy(context, points)`.

    Args:
        energy: The energy function. The weights of an `EnergyHead` are validated too.
        context: One row per state.
        points: float32 [states, count, dim].

    Returns:
        `context`, converted to float32 if autocast produced it in half precision.

    Raises:
        ValueError: If a shape, dtype or device does not match.
    """
    if not isinstance(context, Tensor) or context.shape[:1] != points.shape[:1]:
        raise ValueError(f"context must be a tensor with a row for each of {len(points)} states.")
    device = points.device
    if context.dtype in (torch.float16, torch.bfloat16) and torch.is_autocast_enabled(device.type):
        context = context.float()
    if type(energy) is EnergyHead:
        width, depth = energy.width, energy.depth
        if points.shape[2] != energy.dim:
            raise ValueError(f"The head takes {energy.dim} coordinates, not {points.shape[2]}.")
        check_tensor("context", context, ("states", depth, width), device)
        check_tensor("energy.first", energy.first, (width, energy.dim), device)
        check_tensor("energy.hidden", energy.hidden, (depth - 1, width, width), device)
        check_tensor("energy.readout", energy.readout, (width,), device)
    return context


def values_are_readable(tensor: Tensor) -> bool:
    """Return False if reading `tensor` would stall a GPU, break tracing or bypass a launch hook."""
    if torch.compiler.is_compiling():
        return False
    return tensor.is_cpu and thread_state.hook is None and not is_gpu(tensor.device)


def check_finite(**tensors: Tensor) -> None:
    """Raise `NonFiniteError`, naming the first NaN or infinite element of `tensors`."""
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            index = (~tensor.isfinite()).nonzero()[0].tolist()
            raise NonFiniteError(
                f"{name}{index} is {tensor[tuple(index)].item()}, but must be finite. "
                "Check the inputs; if training diverged, lower the learning rate."
            )


def check_reference_result(energy: Energy, result: Tensor, **inputs: Tensor) -> None:
    """Apply the C++ kernels' finiteness checks. A ReLU or a clip can hide an infinite input."""
    if values_are_readable(result):
        weights = dict(energy.named_parameters()) if isinstance(energy, torch.nn.Module) else {}
        check_finite(**inputs, **weights, energy=result)
