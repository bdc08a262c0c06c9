"""Sort a table's rows by episode, then by step."""

import numpy as np
import pandas as pd

from rvs_fast.data.array_checks import warn
from rvs_fast.data.episodes import compute_ends_from_starts
from rvs_fast.data.readers.table import cells
from rvs_fast.data.readers.table.columns import is_time_name


def sort_rows(
    frame: pd.DataFrame, names: dict[str, str], decimal: str
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Group the rows by episode, and sort each episode by its step column.

    Args:
        frame: The table.
        names: The name of the first column of each role that the table has.
        decimal: The decimal separator of numbers in text cells.

    Returns:
        The sorted table, and its exclusive end indices or None if only end flags can give them.

    Raises:
        ValueError: If ids or step numbers are missing, repeated or inconsistent.
    """
    times = _read_times(frame[names["step"]], decimal) if "step" in names else None
    episode_ids = np.zeros(len(frame), int)
    if "episode" in names:
        episode_ids = cells.read_ids(frame[names["episode"]])
    elif "start" in names:
        episode_ids = np.cumsum(cells.read_flags(frame[names["start"]], decimal))
    elif times is not None:
        episode_ids = _infer_episode_ids(frame[names["step"]], times)

    order = np.argsort(episode_ids, kind="stable")
    is_same_episode = np.diff(episode_ids[order]) == 0
    if times is not None:
        order = _sort_steps(frame[names["step"]], times, episode_ids, order)
    elif not names.keys() & {"done", "truncation"}:  # Otherwise the caller checks these flags.
        # Parallel environments alternate row by row. Concatenated files repeat an id in blocks.
        is_repeat = is_same_episode & (np.diff(order) > 1)
        if is_repeat.any() and is_repeat.mean() < 0.5:
            cells.raise_cell_error(
                frame[names["episode"]],
                order[is_repeat.argmax() + 1],
                "An earlier episode has that id. If this is another episode, give it another id; "
                "if it continues that one, number the steps and give `step_column=NAME`.",
            )
    if (np.diff(order) != 1).any():
        frame = frame.iloc[order]
    has_boundaries = names.keys() & {"episode", "start"} or episode_ids.any()
    ends = compute_ends_from_starts(np.append(True, ~is_same_episode))
    return frame, ends if has_boundaries else None


def _read_times(steps: pd.Series, decimal: str) -> np.ndarray | None:
    if is_time_name(str(steps.name)) and not pd.api.types.is_numeric_dtype(steps):
        dates = pd.to_datetime(steps, format="ISO8601", errors="coerce", utc=True)
        if dates.notna().all():
            return dates.astype("int64").to_numpy()
        warn(f"Could not read {steps.name!r} as times, so the rows keep the table's order.")
        return None
    # A final observation's row may have no step number, and sorts last.
    has_value = steps.notna().to_numpy()
    times = np.full(len(steps), np.inf)
    if has_value.any():
        times[has_value] = cells.read_numbers(steps[has_value], decimal)
    return times


def _infer_episode_ids(steps: pd.Series, times: np.ndarray) -> np.ndarray:
    is_restart = np.append(False, (times[1:] < times[:-1]) | (times[1:] == times.min()))
    cells.reject_cells(
        steps,
        is_restart & (times != times.min()),
        "The step decreases without resetting to its minimum. Sort the rows, pass "
        "`episode_column=NAME`, or exclude it with `ignore_columns=NAMES`.",
    )
    return np.cumsum(is_restart)


def _sort_steps(
    steps: pd.Series, times: np.ndarray, episode_ids: np.ndarray, order: np.ndarray
) -> np.ndarray:
    """Refine `order`, which groups the rows by episode, to sort each episode by `times`."""
    # Ties and gaps are normal for timestamps, but in a counter they are repeated and missing rows.
    is_time = is_time_name(str(steps.name))
    is_same_episode = np.diff(episode_ids[order]) == 0
    is_decrease = is_same_episode & (times[order][1:] < times[order][:-1])
    time_order = np.lexsort((times, episode_ids)) if is_decrease.any() else order
    with np.errstate(invalid="ignore"):
        gaps = np.diff(times[time_order])
    has_gap = is_same_episode & np.isfinite(gaps)
    is_unnumbered = is_decrease & np.isinf(times[order][:-1])
    cells.reject_cells(steps, order[:-1][is_unnumbered], "Number the step.")
    if is_decrease.any() or not is_time:
        cells.reject_cells(
            steps,
            time_order[1:][has_gap & (gaps == 0)],
            "Its episode has that step already. Delete the repeated row, give each episode its "
            "own id, or exclude the column with `ignore_columns=NAMES`.",
        )
    first_rows = time_order[np.append(True, ~is_same_episode)]
    if not is_time and 0 < (is_late := times[first_rows] > times.min()).mean() < 0.5:
        warn(
            f"The episode at row {steps.index[first_rows[is_late.argmax()]]} starts at a later "
            f"{steps.name!r} than most. Its first rows may be missing, or have another id."
        )
    if not has_gap.any():
        return time_order
    is_skip = has_gap & (gaps > 1.5 * gaps[has_gap].min())
    if is_time and is_decrease.any() and is_skip.any():
        cells.raise_cell_error(
            steps,
            order[is_decrease.argmax() + 1],
            "It is earlier than the previous step. Sort the rows; if this column is not the time, "
            "list it in `observation_columns=NAMES` or `ignore_columns=NAMES`.",
        )
    if not is_time and is_skip.any():
        warn(
            f"{steps.name!r} skips ahead at row {steps.index[time_order[is_skip.argmax() + 1]]} "
            f"(total gaps: {is_skip.sum()}). If rows are missing, the returns lack their rewards."
        )
    return time_order
