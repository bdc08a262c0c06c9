"""Conversion of callers' arrays to validated tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rvs_fast.ops.tensor_checks import check_finite, values_are_readable
from rvs_fast.policy.finiteness import check_values


def convert_to_tensor(values: Any, name: str, device: torch.device) -> Tensor:
    """Convert an array-like to a tensor on `device`, keeping its dtype.

    Args:
        values: A tensor, which is returned as it is, or anything that NumPy converts.
        name: The argument's name in error messages.
        device: The model's device.

    Returns:
        The tensor.

    Raises:
        ValueError: If `values` is not real, is ragged, or is a tensor on another device.
    """
    if not isinstance(values, Tensor):
        # Copied, because torch cannot share read-only memory or negative strides.
        tensor = torch.from_numpy(np.array(_convert_to_array(values, name), order="C"))
        if device.type != "cpu":  # After the transfer, a check would synchronize.
            check_values(tensor, name)
        return tensor.to(device)
    if values.is_complex():
        raise ValueError(f"{name} must be real numbers, not {values.dtype}.")
    if values.device != device:
        raise ValueError(
            f"{name} is on {values.device}, but the policy is on {device}. Move one with .to()."
        )
    return values


def convert_to_columns(
    values: Any, name: str, row_shape: tuple[int, ...], row_count: int | None = None
) -> np.ndarray:
    """Convert one field of a whole dataset to NumPy, without a copy where possible.

    Args:
        values: The field, as a tensor or an array-like.
        name: Its name in error messages.
        row_shape: The shape of one row.
        row_count: The required number of rows, or None for any.

    Returns:
        `[rows, *row_shape]`.

    Raises:
        ValueError: If `values` is empty, has another shape, or is not finite.
    """
    array = _convert_to_array(values.detach().cpu() if isinstance(values, Tensor) else values, name)
    if array.shape[1:] in ((), (1,)) and row_shape in ((), (1,)):
        array = array.reshape(-1, *row_shape)
    if array.shape[1:] != row_shape or not array.size or row_count not in (None, len(array)):
        shape = ", ".join(map(str, [row_count or "rows", *row_shape]))
        raise ValueError(f"{name} must have shape [{shape}], not {list(array.shape)}.")
    if not np.isfinite([array.min(), array.max()]).all():
        check_finite(**{name: torch.tensor(array)})
    return array


def check_action_indices(actions: Tensor, num_actions: int) -> None:
    """Raise a `ValueError` if readable `actions` are not integers in `[0, num_actions)`."""
    if values_are_readable(actions):
        is_invalid = (actions < 0) | (actions >= num_actions) | (actions != actions.long())
        if is_invalid.any():
            raise ValueError(
                f"Discrete actions must be whole numbers from 0 to {num_actions - 1}, "
                f"but one is {actions[is_invalid][0].item()}."
            )


def _convert_to_array(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(
            f"{name} must be one rectangular array, but its items differ in shape: {values!r:.60}."
        ) from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be an array of real numbers, not {values!r:.60}.")
    return array
