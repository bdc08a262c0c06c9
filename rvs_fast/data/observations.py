"""Dict, Tuple and Discrete observations as one vector.

A layout lists the parts in the order of concatenation. Each has a `path` of keys and
indices, and a `shape`. A Discrete part also has `categories` and `start`, and is one-hot encoded.
"""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rvs_fast.data.array_checks import convert_to_numbers
from rvs_fast.validation import OptionError

Layout = list[dict[str, Any]]
PartPath = tuple[str | int, ...]


def flatten_observation(observation: Any, layout: Layout | None) -> Any:
    """Concatenate the parts of one observation, or of a batch, in the order of `layout`.

    Args:
        observation: A dict or tuple of arrays or tensors. A flat observation is returned as is.
        layout: The parts to concatenate, or None for a plain array.

    Returns:
        `[*batch, size]`, as a tensor if any part is one. A single image part keeps its shape.

    Raises:
        ValueError: If a part is missing, has the wrong shape or is outside its Discrete space.
    """
    if layout is None or _is_flat(observation, layout):
        return observation
    parts = [_get_part(observation, part["path"]) for part in layout]
    torch = sys.modules.get("torch")  # No part can be a tensor unless torch is loaded.
    tensor = next((part for part in parts if torch and isinstance(part, torch.Tensor)), None)
    library: Any = np if tensor is None else torch
    device_kwargs = {} if tensor is None else {"device": tensor.device}

    columns = []
    for value, part in zip(parts, layout, strict=True):
        array: Any = (
            value if type(value) is type(tensor) else library.asarray(value, **device_kwargs)
        )
        batch = _get_batch_shape(tuple(array.shape), part)
        if len(layout) == 1 and is_image(part["shape"]):
            return array
        if "categories" in part:
            start = part["start"]
            array = array[..., None] == library.arange(
                start, start + part["categories"], **device_kwargs
            )
            is_traced = torch is not None and torch.compiler.is_compiling()
            if not is_traced and not array.any(-1).all():
                raise ValueError(
                    f"{format_part_name(part['path'])} must be a whole number from {start} to "
                    f"{start + part['categories'] - 1}."
                )
            array = library.asarray(array, dtype=library.float32)
        columns.append(array.reshape(*batch, _get_width(part)))
    if len({tuple(column.shape[:-1]) for column in columns}) > 1:
        names = [format_part_name(part["path"]) for part in layout]
        rows = {name: tuple(column.shape[:-1]) for name, column in zip(names, columns, strict=True)}
        raise ValueError(f"The observation's parts differ in their number of rows: {rows}.")
    return library.concatenate(columns, -1)


def convert_observations(values: Any, layout: Layout | None, name: str) -> np.ndarray:
    """Flatten the argument `name` to a NumPy array `[rows, *shape]`. Scalars become `[rows, 1]`."""
    array = convert_to_numbers(flatten_observation(values, layout), name)
    return array[:, None] if array.ndim == 1 else array


def infer_layout(observations: Any, keys: Sequence[str] | None = None) -> Layout | None:
    """Infer the layout of Dict or Tuple observations.

    Args:
        observations: An array, or a nested dict or tuple of arrays, with one row per step.
        keys: The parts to keep, in order; "a/b" names a nested part. Defaults to all.

    Returns:
        The layout, or None for a plain array.

    Raises:
        ValueError: If a key is unknown, or a part is not numeric.
    """
    parts = dict(_iterate_leaves(observations, ()))
    if keys is None and () in parts:
        return None
    paths = list(parts)
    if keys is not None:
        paths = [path for key in keys for path in _find_paths(key, parts)]
    if not paths:
        raise ValueError("The observations have no parts. Give at least one array.")
    shapes = {path: convert_to_numbers(parts[path], format_part_name(path)).shape for path in paths}
    return [{"path": list(path), "shape": list(shapes[path][1:])} for path in paths]


def validate_layout(layout: Layout | None) -> None:
    """Raise a ValueError if `layout` would flatten an image into a vector with other parts."""
    if layout and len(layout) > 1 and any(is_image(part["shape"]) for part in layout):
        parts = ", ".join(f"{format_part_name(part['path'])} {part['shape']}" for part in layout)
        raise OptionError(
            f"The observations mix an image with other parts: {parts}. Pass only the vectors or "
            "only one image (in load_dataset, with `observation_keys=NAMES`), or reshape the image "
            "to [steps, size] to use it as a vector."
        )


def _get_part(observation: Any, path: Sequence[str | int]) -> Any:
    try:
        for key in path:
            observation = observation[key]
    except (KeyError, IndexError, TypeError):
        raise ValueError(
            f"{format_part_name(path)} is missing. Give every part that the dataset has."
        ) from None
    return observation


def format_part_name(path: Sequence[str | int]) -> str:
    """Format a part's path as "observations/a/b"."""
    return "/".join(map(str, ["observations", *path]))


def is_image(shape: Sequence[int]) -> bool:
    """Whether observations of this shape are treated as images."""
    return len(shape) >= 2 and math.prod(shape) >= 256


def _iterate_leaves(value: Any, path: PartPath) -> Iterator[tuple[PartPath, Any]]:
    if isinstance(value, Mapping | tuple):
        for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _iterate_leaves(child, (*path, key))
    else:
        yield path, value


def _find_paths(key: str, parts: Mapping[PartPath, Any]) -> list[PartPath]:
    names = {path: "/".join(map(str, path)) for path in parts if path}
    paths = [path for path, name in names.items() if f"{name}/".startswith(f"{key}/")]
    if not paths:
        available = ", ".join(names.values()) or "none, as they are one array"
        raise ValueError(f"The observations have no part {key!r}. Their parts: {available}.")
    return paths


def _get_width(part: dict[str, Any]) -> int:
    return math.prod(part["shape"]) * part.get("categories", 1)


def _is_flat(observation: Any, layout: Layout) -> bool:
    # A TensorDict has a shape too, but holds parts.
    if hasattr(observation, "keys") or not hasattr(observation, "shape"):
        return False
    if layout[0]["path"]:
        return True
    # A batch of Discrete values can be as long as one one-hot row, but is not floating-point.
    return "float" in str(observation.dtype) and observation.shape[-1:] == (_get_width(layout[0]),)


def _get_batch_shape(shape: tuple[int, ...], part: dict[str, Any]) -> tuple[int, ...]:
    batch_ndim = len(shape) - len(part["shape"])
    if batch_ndim < 0 or list(shape[batch_ndim:]) != list(part["shape"]):
        raise ValueError(
            f"{format_part_name(part['path'])} has shape {shape}, but the dataset's has "
            f"{tuple(part['shape'])}, after any batch axes."
        )
    return shape[:batch_ndim]
