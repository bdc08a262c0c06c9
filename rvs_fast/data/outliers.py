"""The definition of an outlying cell, shared by the scalers, reward checks and `inspect`.

A cell is outlying if it is one of a few at either end of its sorted column, and an empty gap
several times the span of the other values separates it from them. A heavy tail has no such gap.
A column that is constant apart from rare values, such as a flag or a sparse reward, has no span
to compare with, so none of its cells is outlying.

Training clips its targets to the action and label ranges, so a rare value that is real must stay
inside them.
"""

from typing import Any

import numpy as np

from rvs_fast.data.observations import is_image

Range = tuple[np.ndarray, np.ndarray]

# (largest fraction of the rows at each end, smallest gap in spans of the other values). The second
# rule covers a frequent missing-value code, such as -9999.
_GAP_RULES = ((0.01, 4.0), (0.1, 1000.0))
_MIN_TAIL_COUNT = 2
# Fewer rows than this do not establish a span.
_MIN_ROW_COUNT = 20
# Outlying rows are real if their mean observation is this many standard errors from the dataset's.
_MIN_Z_SCORE = 4.5
_MAX_REFERENCE_ROWS = 4096
# A policy's precision is a fraction of its action range, so one cell may at most double that.
_LONE_ACTION_GAP = 1.0
# A lone cell in a constant column is corrupt at this multiple of max(1, |constant|).
_MIN_LONE_CELL_RATIO = 10.0


def compute_inlier_range(values: np.ndarray, lone_cell_gap: float | None = None) -> Range:
    """Compute each column's minimum and maximum over the cells that are not outlying.

    Args:
        values: Finite numbers, `[rows, *shape]`, with at least one row.
        lone_cell_gap: A smaller gap, in spans, that suffices for the two cells at each end.

    Returns:
        `(low, high)`, float64 `[*shape]`. Without outliers, they are the minimum and maximum.
    """
    columns = values.reshape(len(values), -1).T
    rules = _GAP_RULES if lone_cell_gap is None else (*_GAP_RULES, (0.0, lone_cell_gap))
    ranges = np.array([_compute_column_range(column, rules) for column in columns])
    return ranges[:, 0].reshape(values.shape[1:]), ranges[:, 1].reshape(values.shape[1:])


def find_outliers(values: np.ndarray, inlier_range: Range | None = None) -> np.ndarray:
    """Find the outlying cells of each column.

    Args:
        values: Finite numbers, `[rows, *shape]`, with at least one row.
        inlier_range: `(low, high)`. Defaults to `compute_inlier_range(values)`.

    Returns:
        A boolean mask with the shape of `values`.
    """
    low, high = inlier_range or compute_inlier_range(values)
    return (values < low) | (values > high)


def compute_observation_range(observations: np.ndarray) -> Range:
    """Compute the inlier range of each observation column, or one range for all pixels.

    Args:
        observations: `[rows, *shape]`.

    Returns:
        `(low, high)`, float64 `[*shape]`, or scalars for images.
    """
    if not is_image(observations.shape[1:]):
        return compute_inlier_range(observations)
    return compute_inlier_range(compute_pixel_extremes(observations).ravel())


def compute_pixel_extremes(images: np.ndarray) -> np.ndarray:
    """Compute the minimum and maximum of each of `images` `[rows, *shape]`. Returns `[rows, 2]`."""
    pixels = images.reshape(len(images), -1)
    return np.stack([pixels.min(1), pixels.max(1)], axis=1)


def compute_action_range(actions: np.ndarray, observations: np.ndarray, bounds: Any) -> Range:
    """Compute the range of each action coordinate.

    An outlying action counts if it is inside `bounds`, or if the observation predicts it.

    Args:
        actions: `[rows, action_dim]`.
        observations: `[rows, *obs_shape]`.
        bounds: `(low, high)` of the action space, or None.

    Returns:
        `(low, high)`, float64 `[action_dim]`, inside `bounds`.
    """
    low, high = compute_inlier_range(actions)
    strict_low, strict_high = compute_inlier_range(actions, _LONE_ACTION_GAP)
    # The stricter rule skips a value within another coordinate's range, as in a rarely used axis.
    low = np.where(low < strict_low.min(), strict_low, low)
    high = np.where(high > strict_high.max(), strict_high, high)
    for index, column in enumerate(actions.T):
        if (constant := _find_constant_with_lone_cell(column)) is not None:
            low[index] = high[index] = constant
        for is_outlier in column < low[index], column > high[index]:
            if not is_outlier.any():
                continue
            kept = column[is_outlier]
            if not _is_predictable(is_outlier, observations):
                if bounds is None:
                    continue
                kept = kept[(kept >= bounds[0][index]) & (kept <= bounds[1][index])]
            if kept.size:
                inliers = np.append(compute_inlier_range(kept), (low[index], high[index]))
                low[index], high[index] = inliers.min(), inliers.max()
    return (low, high) if bounds is None else (low.clip(*bounds), high.clip(*bounds))


def compute_label_range(labels: np.ndarray, observations: np.ndarray) -> Range:
    """Compute the range of the labels.

    A rare success or crash shifts the labels of consecutive steps, and counts. Only isolated
    outlying labels that the observation does not predict are left out.

    Args:
        labels: `[rows]`.
        observations: `[rows, *obs_shape]`.

    Returns:
        `(low, high)`, float64 scalars.
    """
    low, high = compute_inlier_range(labels)

    def is_corrupt(is_outlier: np.ndarray) -> bool:
        return (
            0 < is_outlier.sum() <= max(2, len(labels) // 1000)
            and not (is_outlier[1:] & is_outlier[:-1]).any()
            and not _is_predictable(is_outlier, observations)
        )

    return (
        low if is_corrupt(labels < low) else np.array(labels.min(), np.float64),
        high if is_corrupt(labels > high) else np.array(labels.max(), np.float64),
    )


def _compute_column_range(
    column: np.ndarray, rules: tuple[tuple[float, float], ...]
) -> tuple[float, float]:
    ordered = np.sort(column).astype(np.float64, copy=False)
    low, high = ordered[0], ordered[-1]
    if len(ordered) < _MIN_ROW_COUNT:
        return low, high
    for fraction, min_gap in rules:
        count = max(_MIN_TAIL_COUNT, int(fraction * len(ordered)))
        upper_tail, lower_tail = ordered[-count - 1 :], ordered[count::-1]
        high = min(high, _find_last_inlier(upper_tail, lower_tail[0], min_gap))
        low = max(low, _find_last_inlier(lower_tail, upper_tail[0], min_gap))
    return low, high


def _find_last_inlier(tail: np.ndarray, opposite_end: float, min_gap: float) -> float:
    """`tail` is sorted outwards. Spans are measured from `opposite_end` of the central values."""
    spans = np.abs(tail[:-1] - opposite_end)
    is_gap = (spans > 0) & (np.abs(np.diff(tail)) / min_gap > spans)
    return tail[is_gap.argmax()] if is_gap.any() else tail[-1]


def _find_constant_with_lone_cell(column: np.ndarray) -> float | None:
    """A constant column has no span, so `compute_inlier_range` finds no outlier in it."""
    if len(column) < 3:
        return None
    constant = float(np.median(column[:3]))
    others = column[column != constant]
    threshold = _MIN_LONE_CELL_RATIO * max(1.0, abs(constant))
    return constant if len(others) == 1 and abs(others[0] - constant) > threshold else None


def _is_predictable(is_outlier: np.ndarray, observations: np.ndarray) -> bool:
    """A rank test of whether the outlying rows have unusual values in any observation column."""
    # Consecutive rows are not independent, so each run counts once.
    rows = np.flatnonzero(is_outlier & ~np.append(False, is_outlier[:-1]))[:_MAX_REFERENCE_ROWS]
    if _MIN_Z_SCORE * np.sqrt(1 / 12 / len(rows)) >= 0.5:  # Too few rows for any evidence.
        return False
    reference_rows = np.random.default_rng(0).integers(len(observations), size=_MAX_REFERENCE_ROWS)
    columns = observations.reshape(len(observations), -1).T
    for column in columns:
        reference = np.sort(column[reference_rows])
        # Quantiles, with ties at their midpoint. Their variance is at most 1/12.
        ranks = sum(reference.searchsorted(column[rows], side) for side in ("left", "right"))
        mean_quantile = np.mean(ranks) / (2 * len(reference))
        variance = (1 / len(rows) + 1 / len(reference)) / 12
        if abs(mean_quantile - 0.5) > _MIN_Z_SCORE * np.sqrt(variance):
            return True
    return False
