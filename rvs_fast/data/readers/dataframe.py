"""pandas and polars DataFrames, and Arrow tables."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from rvs_fast.data.readers.table import trajectories
from rvs_fast.data.readers.table.cells import is_text_column
from rvs_fast.data.readers.table.columns import COLUMN_OPTIONS, assign_roles
from rvs_fast.data.readers.table.steps import read_step_table


def read_dataframe(frame: Any, **columns: Sequence[str]) -> dict[str, Any]:
    """Read a table in memory. Named index levels count as columns."""
    frame = frame if isinstance(frame, pd.DataFrame) else frame.to_pandas()
    levels = [name for name in frame.index.names if name is not None and name not in frame]
    return read_table(frame.reset_index(levels).reset_index(drop=True), ".", **columns)


def read_table(frame: pd.DataFrame, decimal: str, **columns: Sequence[str]) -> dict[str, Any]:
    """Assign roles to the columns of a table, and read one step or one trajectory per row.

    Args:
        frame: The table, indexed by the row numbers that error messages should show.
        decimal: The decimal separator of numbers in text cells.
        **columns: The column options of `load_dataset`.

    Returns:
        The arguments of `Dataset.from_arrays`.

    Raises:
        ValueError: If a role is ambiguous, or a cell is invalid.
    """
    frame = frame.rename(columns=lambda name: str(name).strip())
    check_unique_names(list(frame.columns))
    has_value = frame.notna()
    is_padding = frame.columns.astype(str).str.startswith("Unnamed: ") & ~has_value.any().to_numpy()
    if is_padding.any() or not has_value.any(axis=1).all():
        frame = frame.loc[has_value.any(axis=1), ~is_padding]
    if frame.empty:
        raise ValueError("The table has no rows below its header. It needs one row per step.")
    if not columns and trajectories.is_imitation_table(frame):
        return trajectories.read_imitation_table(frame)
    text_columns = {name for name in frame if is_text_column(frame[name])}
    requested = {COLUMN_OPTIONS[option]: names for option, names in columns.items()}
    roles = assign_roles(list(frame.columns), text_columns, requested)
    if trajectories.is_trajectory_table(frame, roles):
        return trajectories.read_trajectory_table(frame, roles) | {"columns": roles}
    return read_step_table(frame, roles, decimal) | {"columns": roles}


def check_unique_names(names: Sequence[str]) -> None:
    """Raise a ValueError if two column names are equal after stripping whitespace."""
    name, count = Counter(name.strip() for name in names or [""]).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"{count} columns are named {name!r}. The table needs a header row that gives each "
            "column its own name."
        )
