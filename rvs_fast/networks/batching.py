"""Inference in batches."""

from collections.abc import Callable

import torch
from torch import Tensor

from rvs_fast.ops.tensor_checks import values_are_readable

INFERENCE_BATCH_SIZE = 1024


def map_batches(function: Callable[[slice], Tensor], row_count: int) -> Tensor:
    """Apply `function` to consecutive slices of at most 1,024 rows, which bounds its memory.

    Args:
        function: Computes the results of a slice of rows, with the rows on the first axis.
        row_count: The total number of rows.

    Returns:
        The concatenated results.
    """
    batch_count = 1 + row_count // INFERENCE_BATCH_SIZE
    size, remainder = divmod(row_count, batch_count)
    starts = [index * size + min(index, remainder) for index in range(batch_count + 1)]
    return torch.cat([function(rows) for rows in map(slice, starts, starts[1:])])


def map_rows(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Apply `function` to each row alone, since torch's rounding depends on the batch size.

    On a GPU or under tracing, the whole batch runs at once.

    Args:
        function: Takes a batch from each of `tensors`.
        *tensors: The inputs, with the same number of rows.

    Returns:
        The concatenated results.
    """
    if not values_are_readable(tensors[0]) or len(tensors[0]) < 2:
        return function(*tensors)
    return torch.cat([*map(function, *(tensor.split(1) for tensor in tensors))])
