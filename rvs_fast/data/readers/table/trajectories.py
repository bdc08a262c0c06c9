"""A table with one row per trajectory, whose cells hold sequences, as imitation writes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from rvs_fast.data.array_checks import convert_to_flags
from rvs_fast.data.readers.stack import EpisodeArrays, stack_episodes
from rvs_fast.data.readers.table import cells
from rvs_fast.data.readers.table.columns import FLAG_FIELDS, Roles

_IMITATION_COLUMNS = {"obs", "acts", "terminal"}
_SAMPLE_SIZE = 100  # Rows examined to detect the layout. A table of steps may have millions.


def is_imitation_table(frame: pd.DataFrame) -> bool:
    """Whether `frame` has imitation's columns, with a sequence of steps in each row."""
    if not set(frame.columns) >= _IMITATION_COLUMNS:
        return False
    if any(cells.is_sequence(frame[name].iloc[0]) for name in ("rews", "infos") if name in frame):
        return True
    return _has_trajectory_lengths(frame["obs"], frame["acts"])


def is_trajectory_table(frame: pd.DataFrame, roles: Roles) -> bool:
    """Whether each row holds a sequence of steps, rather than one step with vector cells."""
    for role in filter(roles.__contains__, ("reward", *FLAG_FIELDS)):
        if _get_cell_lengths(frame[roles[role][0]].dropna().head(_SAMPLE_SIZE)).max() > 1:
            return True
    return "action" in roles and _has_trajectory_lengths(
        frame[roles["observation"][0]], frame[roles["action"][0]]
    )


def read_imitation_table(frame: pd.DataFrame) -> dict[str, Any]:
    """Read the table that imitation's `trajectories_to_dataset` builds. `infos` is not decoded.

    Returns:
        The arguments of `Dataset.from_arrays`.
    """
    roles = {"observation": ["obs"], "action": ["acts"]}
    roles |= {"reward": ["rews"]} if "rews" in frame else {}
    fields = stack_episodes(_read_episodes(frame, roles), None, has_final=True)
    # `terminal` is set at a time limit too: it only says that the episode is not a fragment.
    fields["dones"] = cells.read_flags(frame["terminal"], ".")
    roles["done"] = ["terminal"]
    used = [name for names in roles.values() for name in names]
    if ignored := [name for name in frame if name not in used]:
        roles["ignored"] = ignored
    # These tables preserve dtypes, so `from_arrays` can infer the action space.
    return {**fields, "columns": roles, "discrete": None}


def read_trajectory_table(frame: pd.DataFrame, roles: Roles) -> dict[str, Any]:
    """Read each row as an episode. A flag cell holds one flag per step, or only the last.

    Returns:
        The arguments of `Dataset.from_arrays`.
    """
    fields = stack_episodes(_read_episodes(frame, roles), None, has_final=None)
    for role in FLAG_FIELDS.keys() & roles.keys():
        name = roles[role][0]
        fields[FLAG_FIELDS[role]] = [
            convert_to_flags(np.ravel(cells.read_cell(frame[name], index)), name)[-1]
            for index in range(len(frame))
        ]
    if "next observation" in roles:
        fields["final_observations"] = np.stack(
            [_read_role(frame, roles["next observation"], i)[-1] for i in range(len(frame))]
        )
        fields["has_final_observation"] = None
    return fields


def _read_episodes(frame: pd.DataFrame, roles: Roles) -> Iterator[EpisodeArrays]:
    columns = [roles.get(role) for role in ("observation", "action", "reward")]
    for index, row in enumerate(frame.index):
        arrays = (None if names is None else _read_role(frame, names, index) for names in columns)
        yield EpisodeArrays(f"Row {row}", *arrays)


def _read_role(frame: pd.DataFrame, names: list[str], index: int) -> Any:
    """One row's values of the columns `names`, `[steps, *shape]`."""
    arrays = [np.atleast_1d(cells.read_cell(frame[name], index)) for name in names]
    for name, array in zip(names, arrays, strict=True):
        if len(array) != len(arrays[0]):
            cells.raise_cell_error(
                frame[name], index, f"Give it {len(arrays[0])} steps, like {names[0]!r}."
            )
    if len(arrays) == 1:
        return arrays[0]
    return np.column_stack([array.reshape(len(array), -1) for array in arrays])


def _get_cell_lengths(column: pd.Series) -> np.ndarray:
    """The length of each cell's first axis, or `[0]` if the column is empty or holds scalars."""
    if column.empty or not cells.is_sequence(column.iloc[0]):
        return np.zeros(1, int)
    return np.array([len(np.atleast_1d(cells.read_cell(column, i))) for i in range(len(column))])


def _has_trajectory_lengths(observations: pd.Series, actions: pd.Series) -> bool:
    """Vectors have one length in every row, and trajectories usually do not."""
    rows = (observations.notna() & actions.notna()).to_numpy().nonzero()[0][:_SAMPLE_SIZE]
    action_counts = _get_cell_lengths(actions.iloc[rows])
    if np.ptp(action_counts) == 0:
        return False
    return bool(np.isin(_get_cell_lengths(observations.iloc[rows]) - action_counts, (0, 1)).all())
