"""The per-step arrays of a dataset, before they are split into episodes."""

from typing import Any, NamedTuple

import numpy as np

from rvs_fast.data.array_checks import (
    check_length,
    convert_to_column,
    convert_to_ends,
    convert_to_flags,
    convert_to_numbers,
)
from rvs_fast.data.observations import Layout, convert_observations


class Steps(NamedTuple):
    """Arrays with one row per step. All but `observations` may be None."""

    observations: Any
    actions: Any
    rewards: Any
    next_observations: Any
    terminations: Any
    truncations: Any
    dones: Any

    @property
    def flags(self) -> tuple[Any, Any, Any]:
        """`(terminations, truncations, dones)`."""
        return self.terminations, self.truncations, self.dones

    def merge_flags(self) -> np.ndarray:
        """Return a new bool `[steps]` array that is True where any flag is set."""
        is_flagged = np.zeros(len(self.observations), bool)
        for flags in self.flags:
            if flags is not None:
                is_flagged |= flags
        return is_flagged


def convert_steps(raw: Steps, layout: Layout | None, episode_ends: Any) -> tuple[Steps, Any]:
    """Convert a caller's arrays, lists or tensors to NumPy arrays of matching length.

    Args:
        raw: The caller's values. With `episode_ends`, flags may have one row per episode.
        layout: How to flatten Dict or Tuple observations.
        episode_ends: Exclusive end indices, or None.

    Returns:
        The converted steps, and `episode_ends` as int64 `[episodes]` or None.

    Raises:
        ValueError: If an array is not numeric, or has the wrong shape.
    """
    observations = convert_observations(raw.observations, layout, "observations")
    step_count = len(observations)
    ends = None if episode_ends is None else convert_to_ends(episode_ends, step_count)

    def convert(name: str, values: Any) -> Any:
        match name:
            case "observations":
                return observations
            case "actions":
                return convert_to_numbers(values, name)
            case "rewards":
                rewards = convert_to_column(values, name)
                return rewards if rewards.dtype.kind == "f" else rewards.astype(np.float64)
            case "next_observations":
                # An HDF5 dataset stays on disk, since few of its rows are needed.
                is_lazy = hasattr(values, "read_direct")
                return values if is_lazy else convert_observations(values, layout, name)
        flags = convert_to_flags(values, name)
        if ends is None or len(flags) != len(ends):
            return flags
        step_flags = np.zeros(step_count, bool)
        step_flags[ends - 1] = flags
        return step_flags

    arrays = raw._asdict()
    for name, values in arrays.items():
        if values is not None:
            arrays[name] = convert(name, values)
            check_length(arrays[name], name, step_count)
    steps = Steps(**arrays)
    if steps.next_observations is not None and steps.next_observations.size != observations.size:
        raise ValueError(
            f"next_observations has shape {steps.next_observations.shape}, but observations has "
            f"{observations.shape}. They must match."
        )
    return steps, ends
