"""A table with one row per step."""

from typing import Any

import numpy as np
import pandas as pd

from rvs_fast.data.array_checks import warn
from rvs_fast.data.episodes import find_discontinuities
from rvs_fast.data.readers.table import cells
from rvs_fast.data.readers.table.columns import FLAG_FIELDS, Roles
from rvs_fast.data.readers.table.ordering import sort_rows


def read_step_table(frame: pd.DataFrame, roles: Roles, decimal: str) -> dict[str, Any]:
    """Sort the rows of `frame`, and convert the columns of `roles` to `from_arrays` arguments."""
    first_names = {role: names[0] for role, names in roles.items()}
    frame, ends = sort_rows(frame, first_names, decimal)
    fields: dict[str, Any] = {}
    final_rows = frame.iloc[:0]
    if ends is not None:
        frame, ends, final_rows = _split_final_rows(frame, ends, roles)
        fields["episode_ends"] = ends
    if len(final_rows):
        fields["final_observations"] = cells.read_matrix(final_rows, roles["observation"], decimal)

    for role in ("observation", "action", "reward", "next observation"):
        if role in roles:
            fields[f"{role}s".replace(" ", "_")] = cells.read_matrix(frame, roles[role], decimal)
    for role in filter(roles.__contains__, FLAG_FIELDS):
        name = first_names[role]
        flags = cells.read_flags(frame[name], decimal)
        if ends is not None:
            _check_flags_end_episodes(frame[name], flags, ends)
            final_flags = final_rows[name]  # Some recorders flag the final observation's row.
            if (has_value := final_flags.notna().to_numpy()).any():
                flags[ends[has_value] - 1] |= cells.read_flags(final_flags[has_value], decimal)
        fields[FLAG_FIELDS[role]] = flags
    if ends is not None and "next_observations" in fields and "step" not in roles:
        # Ids alone say nothing about the order of an episode's rows.
        is_last = np.isin(np.arange(len(frame)), ends - 1)
        find_discontinuities(fields["observations"], fields["next_observations"], is_last)
    return fields


def _split_final_rows(
    frame: pd.DataFrame, ends: np.ndarray, roles: Roles
) -> tuple[pd.DataFrame, np.ndarray, pd.DataFrame]:
    """Separate the last rows that hold only a final observation: one per episode, or none."""
    step_columns = roles.get("action", []) + roles.get("reward", [])
    is_blank = frame.iloc[ends - 1][step_columns].isna().all(axis=1).to_numpy()
    is_blank = is_blank & (np.diff(ends, prepend=0) > 1)
    # An isolated blank row among complete ones is missing data, which raises an error later.
    if not step_columns or not is_blank.any() or not is_blank[:-1].all():
        return frame, ends, frame.iloc[:0]
    is_final = np.zeros(len(frame), bool)
    is_final[ends[is_blank] - 1] = True
    if not is_blank[-1]:
        warn("Only the last episode lacks a final observation. It may be cut off.")
    return frame[~is_final], ends - np.cumsum(is_blank), frame[is_final & is_blank[-1]]


def _check_flags_end_episodes(column: pd.Series, flags: np.ndarray, ends: np.ndarray) -> None:
    """A flag may stay set until the episode's end. One that clears is an unmarked boundary."""
    is_cleared = flags & ~np.append(flags[1:], True)
    is_cleared[ends - 1] = False
    cells.reject_cells(
        column,
        is_cleared,
        "The episode continues after this flag. Give each episode its own id, or exclude the "
        "flag or the ids with `ignore_columns=NAMES`.",
    )
