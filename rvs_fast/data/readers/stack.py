"""Concatenate the episodes of formats that store each one separately."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rvs_fast.data.array_checks import convert_to_numbers
from rvs_fast.data.observations import (
    Layout,
    flatten_observation,
    infer_layout,
    validate_layout,
)
from rvs_fast.validation import OptionError


class EpisodeArrays(NamedTuple):
    """One episode as a reader finds it. `name` identifies it in error messages."""

    name: str
    observations: Any  # One row per step, and optionally the final observation.
    actions: Any
    rewards: Any = None
    terminated: bool | None = None
    truncated: bool | None = None


def select_layout(observations: Any, keys: Sequence[str] | None) -> Layout | None:
    """Infer and validate the layout of the parts that `observation_keys` selects."""
    try:
        layout = infer_layout(observations, keys)
    except ValueError as error:
        if keys is None and isinstance(observations, dict | tuple):
            raise OptionError(f"{error} Or choose parts with `observation_keys=NAMES`.") from error
        raise
    validate_layout(layout)
    return layout


def stack_episodes(
    episodes: Iterable[EpisodeArrays], layout: Layout | None, *, has_final: bool | None
) -> dict[str, Any]:
    """Concatenate episodes.

    Args:
        episodes: At least one episode.
        layout: How to flatten Dict or Tuple observations.
        has_final: Whether each episode has T + 1 observations for its T steps. None allows
            either T or T + 1 in each episode.

    Returns:
        The arguments of `Dataset.from_arrays`.

    Raises:
        ValueError: If the lengths or shapes of an episode's arrays disagree.
    """
    fields: dict[str, _GrowableArray] = {}
    lengths, terminated, truncated, final_flags = [], [], [], []
    for episode in episodes:
        try:
            arrays, includes_final = _convert_episode(episode, layout, has_final)
            if fields and arrays.keys() != fields.keys():
                raise ValueError(f"It has {list(arrays)}, but earlier ones have {list(fields)}.")
            for name, array in arrays.items():
                if name not in fields:
                    fields[name] = _GrowableArray(name, array)
                fields[name].append(array)
        except ValueError as error:
            raise ValueError(f"{episode.name}: {error}") from error
        lengths.append(len(arrays["observations"]))
        terminated.append(episode.terminated)
        truncated.append(episode.truncated)
        final_flags.append(includes_final)
    if not any(final_flags):
        del fields["final_observations"]
    return {
        "has_final_observation": np.array(final_flags) if any(final_flags) else None,
        **{name: rows.to_array() for name, rows in fields.items()},
        "episode_ends": np.cumsum(lengths),
        "terminations": None if None in terminated else terminated,
        "truncations": None if None in truncated else truncated,
        "observation_layout": layout,
    }


def require_episodes(count: int) -> None:
    """Raise a ValueError if the episode `count` is 0."""
    if count < 1:
        raise ValueError("The dataset has no episodes. Record at least one.")


def _convert_episode(
    episode: EpisodeArrays, layout: Layout | None, has_final: bool | None
) -> tuple[dict[str, np.ndarray], bool]:
    """Convert an episode's arrays, and determine whether it has a final observation."""
    observations = convert_to_numbers(
        flatten_observation(episode.observations, layout), "observations"
    )
    if has_final is None:
        per_step = (values for values in (episode.actions, episode.rewards) if values is not None)
        has_final = np.shape(next(per_step, observations))[:1] != (len(observations),)
    step_count = len(observations) - has_final
    arrays = {"observations": observations[:step_count]}
    for name, values in (("actions", episode.actions), ("rewards", episode.rewards)):
        if values is not None:
            arrays[name] = convert_to_numbers(values, name)
            if len(values) != step_count:
                raise ValueError(
                    f"{name} has {len(values)} rows, but {len(observations)} observations require "
                    f"{step_count}. Correct or remove that episode."
                )
    arrays["final_observations"] = observations[-1:]  # A placeholder unless `has_final`.
    return arrays, has_final


class _GrowableArray:
    """An array that grows in place. Concatenating a list would hold every row twice."""

    def __init__(self, name: str, first_rows: np.ndarray) -> None:
        self._name, self._shape, self._dtype = name, first_rows.shape[1:], first_rows.dtype
        self._bytes = bytearray()

    def append(self, rows: np.ndarray) -> None:
        if rows.shape[1:] != self._shape:
            raise ValueError(
                f"A row of {self._name} has shape {rows.shape[1:]}, but {self._shape} in earlier "
                "episodes. Correct or remove that episode."
            )
        if (wider := np.promote_types(rows.dtype, self._dtype)) != self._dtype:
            self._bytes, self._dtype = bytearray(self.to_array().astype(wider).data), wider
        self._bytes += rows.astype(self._dtype, copy=False).data

    def to_array(self) -> np.ndarray:
        return np.frombuffer(self._bytes, self._dtype).reshape(-1, *self._shape)
