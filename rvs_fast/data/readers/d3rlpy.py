"""d3rlpy's HDF5 files: flat arrays in version 1, arrays per episode in version 2."""

from collections.abc import Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np

from rvs_fast.data.array_checks import (
    check_length,
    convert_to_column,
    convert_to_flags,
    convert_to_numbers,
)
from rvs_fast.data.episodes import compute_ends_from_flags
from rvs_fast.data.readers.hdf5 import Group
from rvs_fast.data.readers.stack import (
    EpisodeArrays,
    require_episodes,
    select_layout,
    stack_episodes,
)


def read_d3rlpy_v1(file: Group) -> dict[str, Any]:
    """Read flat arrays, which `episode_terminals` splits into episodes."""
    fields: dict[str, Any] = {
        name: convert_to_numbers(file[name], name)
        for name in ("observations", "actions", "rewards")
    }
    fields["terminations"] = file["terminals"]
    if "discrete_action" in file:
        fields["discrete"] = bool(np.any(file["discrete_action"]))
    if "episode_terminals" in file:
        is_last = convert_to_flags(file["episode_terminals"], "episode_terminals")
        check_length(is_last, "episode_terminals", len(fields["observations"]))
        # `terminals` may be set on an episode's last two rows, so it must not split.
        if is_last.any():
            fields |= {"episode_ends": compute_ends_from_flags(is_last), "truncations": is_last}
    if "discrete_action" in file and "version" not in file:
        return _align_unversioned_rows(fields)
    return fields


def _align_unversioned_rows(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert the layout of d3rlpy 1.0 and earlier, whose files have no `version`.

    There a row's reward and terminal flag result from the previous row's action, and an episode's
    last row holds its final observation.
    """
    observations, actions = fields["observations"], fields["actions"]
    terminals = convert_to_flags(fields["terminations"], "terminals")
    rewards = convert_to_column(fields["rewards"], "rewards")
    for name, array in ("actions", actions), ("rewards", rewards), ("terminals", terminals):
        check_length(array, name, len(observations))
    ends = fields.get("episode_ends", compute_ends_from_flags(terminals))
    lengths = np.diff(ends, prepend=0)
    if (nonzero := np.flatnonzero(rewards[ends - lengths])).size:
        row = (ends - lengths)[nonzero[0]]
        raise ValueError(
            "This file has no version, so d3rlpy 1.0 or earlier wrote it, with each reward one row "
            f"after its action. But rewards[{row}] is {rewards[row]} on an episode's first row, so "
            "the alignment is unknown. Pass aligned arrays to Dataset.from_arrays."
        )
    final_rows = ends[lengths > 1] - 1  # An episode of one row has no step.
    require_episodes(len(final_rows))
    step_rows = np.delete(np.arange(len(observations)), ends - 1)
    return {
        "observations": observations[step_rows],
        "actions": actions[step_rows],
        "rewards": rewards[step_rows + 1],
        "final_observations": observations[final_rows],
        "episode_ends": np.cumsum(lengths[lengths > 1] - 1),
        "terminations": terminals[final_rows],
        "truncations": fields.get("truncations", terminals)[final_rows],
        "discrete": fields["discrete"],
    }


def read_d3rlpy_v2(file: Group, *, observation_keys: Sequence[str] | None = None) -> dict[str, Any]:
    """Read arrays named by episode index, such as `observations_0`."""
    declared = convert_to_numbers(np.ravel(file["num_episodes"]), "num_episodes")
    if declared.size != 1 or not float(declared[0]).is_integer():
        raise ValueError(f"num_episodes must be one whole number, not {declared}.")
    episode_count = int(declared[0])
    require_episodes(episode_count)
    layout = select_layout(_read_episode(file, 0).observations, observation_keys)
    episodes = (_read_episode(file, index) for index in range(episode_count))
    return stack_episodes(episodes, layout, has_final=False)


def _read_episode(file: Group, index: int) -> EpisodeArrays:
    name = f"observations_{index}"
    parts = takewhile(file.__contains__, (f"{name}_{part}" for part in count()))
    observations = tuple(file[part] for part in parts) or file[name]
    terminated = bool(np.any(file[f"terminated_{index}"]))
    actions, rewards = file[f"actions_{index}"], file[f"rewards_{index}"]
    return EpisodeArrays(
        f"episode {index}", observations, actions, rewards, terminated, not terminated
    )
