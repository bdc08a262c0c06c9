"""Convert caller and reader input to validated NumPy arrays, and format diagnostics."""

import math
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rvs_fast.validation import OptionError, OptionMessage

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_BLOCK_SIZE = 2**18  # Elements whose temporaries fit in cache.


class DataWarning(OptionMessage, UserWarning):
    """The dataset loaded, but has a property that the caller should verify."""


def warn(message: str) -> None:
    """Emit a `DataWarning`. Options in `message` are marked as in `OptionMessage`."""
    warnings.warn(DataWarning(message), stacklevel=2)


def convert_to_numbers(values: Any, name: str) -> np.ndarray:
    """Convert to a C-contiguous array in native byte order, copying only if necessary.

    Args:
        values: An array, nested list or tensor, `[rows, *shape]`.
        name: The argument's name, for error messages.

    Returns:
        A boolean, integer or floating-point array.

    Raises:
        ValueError: If `values` is ragged, not numeric, a scalar or empty.
    """
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        if str(values.dtype) == "torch.bfloat16":  # NumPy has no such dtype.
            values = values.float()
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(
            f"The rows of {name} differ in shape. Concatenate the episodes, with one row per step."
        ) from error
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}. Encode it as numbers.")
    if array.ndim == 0 or array.size == 0:
        raise ValueError(f"{name} is empty (shape {array.shape}). It needs one row per step.")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("="))


def convert_to_column(values: Any, name: str) -> np.ndarray:
    """Apply `convert_to_numbers`, require one value per row, and return `[rows]`."""
    array = convert_to_numbers(values, name)
    if array.size != len(array):
        raise ValueError(f"{name} must have one value per row, but has shape {array.shape}.")
    return array.reshape(-1)


def convert_to_step_column(values: Any, name: str, episode_ends: np.ndarray) -> np.ndarray:
    """Apply `convert_to_column`, and require one finite value for each step of a dataset."""
    column = convert_to_column(values, name)
    check_length(column, name, episode_ends[-1])
    check_finite(column, name, episode_ends)
    return column


def convert_to_flags(values: Any, name: str) -> np.ndarray:
    """Apply `convert_to_column`, require values of 0 or 1, and return bool `[rows]`."""
    column = convert_to_column(values, name)
    flags: np.ndarray = column.astype(bool, copy=False)
    if (rows := np.flatnonzero(column != flags)).size:
        raise ValueError(f"{name}[{rows[0]}] is {column[rows[0]]}, but a flag must be 0 or 1.")
    return flags


def convert_to_episode_flags(values: Any, name: str, episode_ends: np.ndarray) -> np.ndarray:
    """Apply `convert_to_flags`, and require one flag per episode."""
    flags = convert_to_flags(values, name)
    if len(flags) != len(episode_ends):
        raise ValueError(f"{name} has {len(flags)} flags for {len(episode_ends)} episodes.")
    return flags


def convert_to_ends(episode_ends: Any, step_count: int) -> np.ndarray:
    """Require increasing exclusive end indices up to `step_count`. Returns int64 `[episodes]`."""
    ends = convert_to_column(episode_ends, "episode_ends")
    if ends.dtype.kind in "iu" and ends[-1] == step_count:
        ends = ends.astype(np.int64)
        if (np.diff(ends, prepend=0) > 0).all():
            return ends
    raise ValueError(
        f"episode_ends must be increasing exclusive end indices that finish with {step_count}, "
        f"the number of steps; got {np.array2string(ends, threshold=8)}."
    )


def check_length(array: Any, name: str, step_count: int) -> None:
    """Raise a ValueError unless `array` has `step_count` rows."""
    if len(array) != step_count:
        raise ValueError(
            f"{name} has {len(array)} rows, but observations has {step_count}. Each needs one row "
            "per step; the observation after an episode's last step goes in final_observations."
        )


def check_finite(array: np.ndarray | None, name: str, episode_ends: np.ndarray) -> None:
    """Raise a ValueError with the index and episode of any value that is not finite in float32."""
    if array is None or array.dtype.kind != "f":
        return
    for rows in iterate_row_blocks(array):
        block = array[rows]
        if float(block.min()) >= -_FLOAT32_MAX and float(block.max()) <= _FLOAT32_MAX:
            continue
        index = np.argwhere(~(np.abs(block.astype(np.float64)) <= _FLOAT32_MAX))[0]
        index[0] += rows.start
        episode = np.searchsorted(episode_ends, index[0], side="right")
        raise ValueError(
            f"{name}{index.tolist()} is {array[tuple(index)]}, in episode {episode}. Values must "
            "be finite in float32. Correct it, or remove that episode."
        )


def validate_choice(value: str | None, name: str, choices: Sequence[str]) -> None:
    """Raise an OptionError unless the option `name` has a `value` that is None or in `choices`."""
    if value is not None and value not in choices:
        raise OptionError(f"`{name}` must be one of {tuple(choices)}, not {value!r}.")


def format_episodes(mask: np.ndarray) -> str:
    """Name the episodes that the boolean `mask` selects, for a message."""
    indices = np.flatnonzero(mask).tolist()
    return f"episode{'s' if len(indices) > 1 else ''} {format_items(indices)}"


def format_items(items: Sequence[object], max_count: int = 5) -> str:
    """Join the reprs of the first `max_count` items, and count the rest."""
    remainder = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(map(repr, items[:max_count])) + remainder


def iterate_row_blocks(array: Any) -> Iterator[slice]:
    """Yield slices that cover the rows of `array`, each small enough to process in cache."""
    count = max(1, _BLOCK_SIZE // max(1, math.prod(array.shape[1:])))
    return (slice(start, min(start + count, len(array))) for start in range(0, len(array), count))


def gather_rows(array: Any, rows: np.ndarray) -> np.ndarray:
    """Return `array[rows]` for increasing `rows`, reading an HDF5 dataset block by block."""
    gathered = []
    for block in iterate_row_blocks(array):
        indices = rows[slice(*np.searchsorted(rows, [block.start, block.stop]))]
        if indices.size:
            gathered.append(array[indices[0] : indices[-1] + 1][indices - indices[0]])
    return np.concatenate(gathered)
