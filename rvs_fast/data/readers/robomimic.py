"""robomimic's HDF5 files: a group for each demonstration."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from rvs_fast.data.array_checks import convert_to_column, convert_to_flags
from rvs_fast.data.observations import Layout, flatten_observation
from rvs_fast.data.readers.hdf5 import Group
from rvs_fast.data.readers.stack import (
    EpisodeArrays,
    require_episodes,
    select_layout,
    stack_episodes,
)
from rvs_fast.data.readers.table.columns import sort_naturally

_GYM_TYPE = 2  # Other kinds of environment have no Gymnasium id.


def read_robomimic(
    file: Group, *, observation_keys: Sequence[str] | None = None, mask: str | None = None
) -> dict[str, Any]:
    """Read each demonstration in `data`, or those that `mask` lists, as an episode."""
    data = file.open_group("data")
    names = sort_naturally(data if mask is None else _read_mask(file, mask))
    require_episodes(len(names))
    first = data.open_group(names[0])
    if "obs" not in first:
        raise ValueError(
            f"data/{names[0]} has no obs group. If this is a raw robomimic file, extract the "
            "observations with its dataset_states_to_obs.py."
        )
    layout = select_layout(first["obs"], observation_keys)
    has_final = "next_obs" in first
    episodes = (_read_episode(data.open_group(name), name, layout, has_final) for name in names)
    fields = stack_episodes(episodes, layout, has_final=has_final)
    env_args = json.loads(data.get_attribute("env_args") or "{}")
    if env_args.get("type") == _GYM_TYPE:
        fields |= {"env_id": env_args.get("env_name"), "env_kwargs": env_args.get("env_kwargs")}
    return fields


def _read_mask(file: Group, mask: str) -> list[str]:
    masks = list(file.open_group("mask")) if "mask" in file else []
    if mask not in masks:
        raise ValueError(f"There is no mask {mask!r}. The file has: {', '.join(masks) or 'none'}.")
    return [name.decode() for name in file.open_group("mask")[mask]]


def _read_episode(demo: Group, name: str, layout: Layout | None, has_final: bool) -> EpisodeArrays:
    def read_observations(key: str) -> np.ndarray:
        if layout is None:
            return demo[key]
        # Unselected parts are often the bulk of the file.
        parts = {part["path"][0]: demo.open_group(key)[part["path"][0]] for part in layout}
        try:
            return flatten_observation(parts, layout)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error

    observations = read_observations("obs")
    if has_final:
        observations = np.concatenate([observations, read_observations("next_obs")[-1:]])
    rewards = demo.get("rewards")
    dones = convert_to_flags(demo["dones"], f"{name}: dones") if "dones" in demo else None
    if rewards is not None:
        rewards = convert_to_column(rewards, f"{name}: rewards")
    terminated = _is_terminated(rewards, dones)
    return EpisodeArrays(name, observations, demo["actions"], rewards, terminated, not terminated)


def _is_terminated(rewards: np.ndarray | None, dones: np.ndarray | None) -> bool:
    """Whether a demonstration ends in a success, and forgoes no other reward by ending.

    robomimic sets `dones` on every step of success (`done_mode` 0), on the last step whatever its
    cause (1), or on both (2). The last flag alone therefore does not show a termination.
    """
    if dones is not None and not dones[-1]:
        return False
    is_success_flagged = dones is not None and len(dones) > 1 and bool(dones[-2])
    if rewards is None:
        return is_success_flagged
    other_rewards = rewards[rewards != rewards[-1]]
    # With positive shaped rewards, a terminated success would rank below a long failure.
    return bool(
        other_rewards.size
        and other_rewards.max() <= min(0, rewards[-1])
        and (is_success_flagged or rewards[-1] >= 0)
    )
