"""Distinguish corrupt reward cells from rare rewards that are real."""

from typing import Any

import numpy as np

from rvs_fast.data.array_checks import validate_choice
from rvs_fast.data.outliers import compute_inlier_range
from rvs_fast.data.returns import compute_discounted_returns
from rvs_fast.validation import OptionError

REWARD_OUTLIERS = ("keep", "clip")
# Deviations are measured in label ranges: the range of the labels without the outlying rewards.
# A penalty of 3 ranges still ranks its episode last, after discounting by 1/e over a full episode.
_MAX_DEVIATION = 3.0
_MAX_PLAUSIBLE_DEVIATION = 100.0
# A reward recurs if this many episodes have one within this factor of its deviation.
_MIN_EPISODE_COUNT, _MAGNITUDE_FACTOR = 3, 10.0
_SPARSE_FRACTION = 0.01
# A smaller label range, relative to the labels, is a float32 rounding error.
_MIN_RELATIVE_RANGE = 1e-4


def compute_reward_range(
    rewards: np.ndarray | None,
    ends: np.ndarray,
    terminated: np.ndarray,
    reward_outliers: str | None,
) -> tuple[float, float] | None:
    """Compute the range to which rewards are clipped for learning.

    Args:
        rewards: Finite `[steps]`, or None.
        ends: Exclusive end indices, `[episodes]`.
        terminated: bool `[episodes]`.
        reward_outliers: "keep" trusts every reward. "clip" treats suspect rewards as corrupt.
            None limits a suspect negative reward to the scale of the other labels.

    Returns:
        `(low, high)`, or None if no reward is clipped.

    Raises:
        ValueError: If `reward_outliers` is None and a positive reward is suspect.
    """
    validate_choice(reward_outliers, "reward_outliers", REWARD_OUTLIERS)
    if rewards is None or reward_outliers == "keep":
        return None
    low, high = _compute_typical_range(rewards)
    rows = np.flatnonzero((rewards < low) | (rewards > high))
    if not rows.size:
        return None
    typical = np.clip(rewards, low, high)
    deviations = rewards[rows].astype(np.float64) - typical[rows]
    sizes, is_positive = np.abs(deviations), deviations > 0
    episodes = np.searchsorted(ends, rows, side="right")
    is_terminal = terminated[episodes] & (rows == ends[episodes] - 1)
    is_recurring = np.where(
        is_positive,
        _find_recurring(deviations, episodes, len(ends)),
        _find_recurring(-deviations, episodes, len(ends)),
    )
    is_real = is_recurring & (is_positive | is_terminal)
    typical[rows[is_real]] = rewards[rows[is_real]]

    labels = compute_discounted_returns(typical, ends, terminated).astype(np.float64)
    label_range = np.ptp(labels)
    if label_range <= _MIN_RELATIVE_RANGE * np.abs(labels).max():
        # The outlying rewards are the only signal, so the smallest of them sets the scale.
        label_range = _MAX_PLAUSIBLE_DEVIATION * sizes.min()
    is_plausible = is_recurring | (is_terminal & is_positive)
    limits = label_range * np.where(is_plausible, _MAX_PLAUSIBLE_DEVIATION, _MAX_DEVIATION)
    is_suspect = ~is_real & (sizes > limits)
    if not is_suspect.any():
        return None
    trusted = np.delete(rewards, rows[is_suspect])
    lowest, highest = float(trusted.min()), float(trusted.max())
    if reward_outliers == "clip":
        return lowest, highest
    if (indices := np.flatnonzero(is_suspect & is_positive)).size:
        row, episode = rows[indices[0]], episodes[indices[0]]
        raise OptionError(
            f"rewards[{row}] is {rewards[row]:g} (row {row}, episode {episode}), but the other "
            f"rewards range from {lowest:g} to {highest:g}, so it alone would determine the "
            'policy. Fix that row, or pass `reward_outliers="clip"` if it is an error, or '
            '`reward_outliers="keep"` if it is real.'
        )
    # Where no termination confirms the penalty, it only has to outweigh the other rewards.
    penalty = label_range * (_MAX_DEVIATION if (is_suspect & is_terminal).any() else 1)
    return min(lowest, float(low - penalty)), highest


def clip_rewards(rewards: Any, reward_range: tuple[float, float] | None) -> Any:
    """Return `rewards` clipped to `reward_range`, or unchanged if either is None."""
    return rewards if rewards is None or reward_range is None else np.clip(rewards, *reward_range)


def _compute_typical_range(rewards: np.ndarray) -> tuple[float, float]:
    """Compute the inlier range, or the constant value that nearly all sparse rewards have."""
    low, high = np.quantile(rewards, [_SPARSE_FRACTION, 1 - _SPARSE_FRACTION], method="nearest")
    if low < high:
        low, high = compute_inlier_range(rewards)
    return float(low), float(high)


def _find_recurring(deviations: np.ndarray, episodes: np.ndarray, episode_count: int) -> np.ndarray:
    """Find the positive `deviations` whose order of magnitude several episodes reach."""
    largest = np.zeros(max(episode_count, _MIN_EPISODE_COUNT))
    np.maximum.at(largest, episodes, deviations)
    return deviations <= _MAGNITUDE_FACTOR * np.sort(largest)[-_MIN_EPISODE_COUNT]
