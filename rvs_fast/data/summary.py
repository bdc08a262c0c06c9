"""Describe a dataset, and report its anomalies."""

import math
import os
import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from rvs_fast.data.array_checks import format_episodes, format_items
from rvs_fast.data.dataset import Dataset
from rvs_fast.data.observations import format_part_name, is_image
from rvs_fast.data.outliers import (
    compute_action_range,
    compute_label_range,
    compute_observation_range,
    compute_pixel_extremes,
    find_outliers,
)
from rvs_fast.filesystem import atomic_path

_ENDING_NAMES = ("terminated", "at a time limit", "cut off")  # Indexed by `Ending`.


def summarize(data: Dataset, notes: Sequence[str] = ()) -> str:
    """Format the report that `rvs-fast inspect` prints.

    Args:
        data: The dataset.
        notes: The reader's warnings, to list before those of `collect_data_warnings`.

    Returns:
        The dataset's name, then lines of at most 100 characters.
    """
    lines = [data.name]
    for title, text in _iterate_statistics(data):
        lines += textwrap.wrap(
            text, 100, initial_indent=f"  {title:<18}", subsequent_indent=" " * 20
        )
    warnings = [*notes, *collect_data_warnings(data)]
    lines += ["", "Warnings:" if warnings else "No anomalies found."]
    for text in warnings:
        lines += textwrap.wrap(
            text, 100, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
        )
    return "\n".join(lines)


def collect_data_warnings(data: Dataset) -> list[str]:
    """Describe each anomaly in the episodes, observations, actions and rewards of `data`."""
    return [
        *_describe_episode_anomalies(data),
        *_describe_constant_columns(data, "observation", data.observations),
        *_describe_action_anomalies(data),
        *_describe_outliers(data),
    ]


def plot_returns(data: Dataset, path: str | os.PathLike[str]) -> None:
    """Plot the episode returns in recording order, beside their histogram.

    Args:
        data: The dataset.
        path: The output file. Its suffix selects the format, by default PNG.

    Raises:
        ValueError: If `data` has no rewards.
    """
    from matplotlib.figure import Figure

    returns = data.episode_returns
    if returns is None:
        raise ValueError(f"{data.name} has no rewards, so there are no returns to plot.")
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    by_episode, histogram = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    for name, mask in _get_ending_masks(data).items():
        by_episode.plot(np.flatnonzero(mask), returns[mask], ".", label=name, rasterized=True)
    by_episode.set(xlabel="Episode", ylabel="Return")
    histogram.hist(returns, bins=30, orientation="horizontal", color="gray")
    histogram.set(xlabel="Episodes")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(data.name, parse_math=False)
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, format=os.path.splitext(path)[1][1:] or "png")


def _iterate_statistics(data: Dataset) -> Iterator[tuple[str, str]]:
    endings = ", ".join(f"{mask.sum():,} {name}" for name, mask in _get_ending_masks(data).items())
    yield "Episodes", f"{data.num_episodes:,} ({endings})"
    yield "Steps", f"{len(data):,}"
    if data.reset_row_count:
        yield "Autoreset", f"{data.reset_row_count:,} reset rows removed"
    yield "Length", _format_distribution(data.episode_lengths)
    yield "Observation", _format_array(data.observations)
    if data.observation_layout:
        names = (format_part_name(part["path"]) for part in data.observation_layout)
        yield "Parts", ", ".join(name.removeprefix("observations/") for name in names)
    if data.num_actions is not None:
        yield "Action", f"discrete, {data.num_actions} choices"
    elif data.actions is not None:
        yield "Action", f"continuous, {_format_array(data.actions)}"
    else:
        yield "Action", "none"
    if data.action_bounds is not None:
        yield "Action bounds", f"{data.action_bounds[0].min():g} to {data.action_bounds[1].max():g}"
    if (returns := data.episode_returns) is not None:
        yield "Return", _format_distribution(returns)
    if data.returns is not None:
        yield "Label", _format_distribution(data.returns)
    if data.env_id:
        yield "Environment", data.env_id
    if data.max_episode_steps:
        yield "Step limit", f"{data.max_episode_steps:,}"
    if data.reference_scores:
        yield "Reference returns", "random {:.6g}, expert {:.6g}".format(*data.reference_scores)
    for index, (role, columns) in enumerate(data.columns.items()):
        yield "" if index else "Columns", f"{role}: {', '.join(columns)}"


def _get_ending_masks(data: Dataset) -> dict[str, np.ndarray]:
    masks = {name: data.endings == ending for ending, name in enumerate(_ENDING_NAMES)}
    return {name: mask for name, mask in masks.items() if mask.any()}


def _format_distribution(values: np.ndarray) -> str:
    return (
        f"mean {values.mean(dtype=np.float64):.6g}, min {values.min():.6g}, "
        f"median {np.median(values):.6g}, max {values.max():.6g}"
    )


def _format_array(array: np.ndarray) -> str:
    return f"{array.shape[1:]} {array.dtype}, {array.min():.5g} to {array.max():.5g}"


def _describe_episode_anomalies(data: Dataset) -> Iterator[str]:
    lengths, returns, limit = data.episode_lengths, data.episode_returns, data.max_episode_steps
    if data.num_episodes == 1:
        yield "The dataset is one episode. If it holds several, their boundaries are missing."
    if data.cut_off.any():
        yield f"Cut off before the task or its time limit ended: {format_episodes(data.cut_off)}."
    if 1 == lengths.min() < lengths.max():
        yield f"Only one step long: {format_episodes(lengths == 1)}."
    if limit is not None and lengths.max() > limit:
        yield f"Longer than the limit of {limit:,} steps: {format_episodes(lengths > limit)}."
    elif data.num_episodes >= 10 and lengths.max() >= 2 * np.partition(lengths, -2)[-2]:
        yield f"Episode {lengths.argmax()} is at least twice as long as any other."
    if returns is None:
        yield "There are no rewards, so only behavior cloning is possible."
    elif data.num_episodes > 1 and math.isclose(returns.min(), returns.max()):
        yield "Every episode has the same return, so none is better than another."


def _describe_action_anomalies(data: Dataset) -> Iterator[str]:
    if data.actions is None:
        yield "There are no actions to learn from."
    elif data.num_actions is not None:
        if (is_unused := np.bincount(data.actions, minlength=data.num_actions) == 0).any():
            assert data.action_space is not None
            actions = data.action_space.decode(np.flatnonzero(is_unused))
            yield f"Actions that are never taken: {format_items(actions.tolist())}."
    else:
        yield from _describe_constant_columns(data, "action", data.actions)
        if data.action_bounds is not None:
            low, high = data.action_bounds
            actions = data.actions.astype(np.float32, copy=False)
            if (is_outside := (actions < low) | (actions > high)).any():
                rows = np.flatnonzero(is_outside.any(axis=1)).tolist()
                yield (
                    f"Action values outside their bounds: {is_outside.sum():,} of "
                    f"{actions.size:,}, in rows {format_items(rows)}."
                )


def _describe_constant_columns(data: Dataset, role: str, array: np.ndarray) -> Iterator[str]:
    if array.ndim == 2 and (indices := np.flatnonzero(array.min(0) == array.max(0)).tolist()):
        columns = [_get_column_name(data, role, array, index) for index in indices]
        yield f"Constant {role} columns: {format_items(columns)}."


def _get_column_name(data: Dataset, role: str, array: np.ndarray, index: int) -> str | int:
    names = data.columns.get(role, [])
    return names[index] if len(names) == array.shape[1] else int(index)


def _find_outlying_cells(data: Dataset) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield each role, its values, and a mask that includes every cell that training clips."""
    observations, actions = data.observations, data.actions
    role, values = "observation", observations
    if is_image(observations.shape[1:]):
        role, values = "pixel minimum or maximum", compute_pixel_extremes(observations)
    yield role, values, find_outliers(values, compute_observation_range(observations))
    if data.rewards is not None:
        is_clipped = data.rewards != data.clipped_rewards
        yield "reward", data.rewards, find_outliers(data.rewards) | is_clipped
    if data.returns is not None:
        label_range = compute_label_range(data.returns, observations)
        yield "label", data.returns, find_outliers(data.returns, label_range)
    if actions is not None and data.num_actions is None:
        action_range = compute_action_range(actions, observations, data.action_bounds)
        # Values that only exceed the bounds have their own message.
        bounded = actions if data.action_bounds is None else actions.clip(*data.action_bounds)
        yield "action", actions, find_outliers(actions) | find_outliers(bounded, action_range)


def _describe_outliers(data: Dataset) -> Iterator[str]:
    for role, array, mask in _find_outlying_cells(data):
        values, is_outlier = array.reshape(len(data), -1), mask.reshape(len(data), -1)
        for column in np.flatnonzero(is_outlier.any(axis=0)).tolist():
            rows = np.flatnonzero(is_outlier[:, column])
            # The most extreme first, so that frequent real events do not hide a corrupt cell.
            inliers = np.delete(values[:, column], rows)
            deviations = np.abs(values[rows, column] - np.median(inliers))
            rows = rows[np.argsort(-deviations, kind="stable")]
            name = _get_column_name(data, role, values, column)
            episode = np.searchsorted(data.episode_ends, rows[0], side="right")
            step = rows[0] - data.episode_starts[episode]
            others = f" Also outlying: rows {format_items(rows[1:].tolist())}." * (len(rows) > 1)
            yield (
                f"Outlying {role} in row {rows[0]} (episode {episode}, step {step}), column "
                f"{name!r}: {values[rows[0], column]:g}, where the other rows range from "
                f"{inliers.min():g} to {inliers.max():g}.{others}"
            )
    if data.reward_range is not None:
        yield "Labels and values use rewards clipped to [{:g}, {:g}].".format(*data.reward_range)
