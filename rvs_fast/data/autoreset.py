"""Remove the rows that a Gymnasium vector environment records for a next-step autoreset.

After an episode ends, the next `step` ignores its action and returns reward 0, no end flag and the
reset observation. The recorded row pairs the previous episode's final observation with an action
that had no effect.
"""

import numpy as np

from rvs_fast.data.array_checks import validate_choice
from rvs_fast.data.episodes import compute_ends_from_flags
from rvs_fast.data.steps import Steps

AUTORESET_MODES = ("next_step", "none")
# A reset moves the observation at least this many times as far as a step does.
_MIN_JUMP_RATIO = 3.0
_MIN_TIME_LIMIT = 20
_MAX_ZERO_FRACTION = 0.05
_MAX_CHANCE_PROBABILITY = 1e-3
# Distances are measured on at most this many episodes.
_MAX_SAMPLE_COUNT = 256


def remove_reset_rows(
    steps: Steps, ends: np.ndarray | None, autoreset: str | None
) -> tuple[Steps, np.ndarray | None]:
    """Remove the autoreset rows of a dataset.

    Args:
        steps: The dataset's arrays.
        ends: Exclusive end indices of the episodes, or None to use the flags of `steps`.
        autoreset: "next_step" if the dataset has reset rows, "none" if not, or None to detect them.

    Returns:
        `steps` and `ends` without those rows.
    """
    validate_choice(autoreset, "autoreset", AUTORESET_MODES)
    is_flagged = steps.merge_flags()
    starts = (compute_ends_from_flags(is_flagged) if ends is None else ends)[:-1]
    rows = starts[~is_flagged[starts]]
    if steps.rewards is not None:
        rows = rows[steps.rewards[rows] == 0]
    if autoreset == "none" or not rows.size:
        return steps, ends
    if autoreset is None and not _are_reset_rows(steps.observations, steps.rewards, rows, starts):
        return steps, ends
    steps = Steps(*(None if array is None else np.delete(array, rows, axis=0) for array in steps))
    return steps, None if ends is None else np.unique(ends - np.searchsorted(rows, ends))


def _are_reset_rows(
    observations: np.ndarray, rewards: np.ndarray | None, rows: np.ndarray, starts: np.ndarray
) -> bool:
    """`rows` are those of the episode `starts` that have reward 0 and no flag."""
    sample = rows[rows + 2 < len(observations)][:_MAX_SAMPLE_COUNT]
    # The first episode of each environment has no reset row, but most others do.
    if not sample.size or 3 * len(rows) < len(starts):
        return False
    incoming, outgoing, ordinary = _measure_steps(observations, sample)
    if _MIN_JUMP_RATIO * outgoing < incoming and outgoing <= _MIN_JUMP_RATIO * ordinary:
        return False  # These rows continue into their own episodes.
    return (
        (len(sample) > 1 and outgoing > _MIN_JUMP_RATIO * max(incoming, ordinary))
        or _has_extra_step(starts)
        or _has_delayed_start_state(observations, sample)
        or (rewards is not None and _are_zeros_exclusive(rewards, rows))
    )


def _measure_steps(observations: np.ndarray, rows: np.ndarray) -> tuple[float, ...]:
    """Compute the median standardized distance into `rows`, out of them, and one step later."""
    windows = observations[rows + np.arange(-1, 3)[:, None]].reshape(4, len(rows), -1)
    stride = max(1, len(observations) // _MAX_SAMPLE_COUNT)
    with np.errstate(invalid="ignore", over="ignore"):  # Non-finite values are reported later.
        std = observations[::stride].astype(np.float32).std(axis=0).ravel()
        differences = np.diff(windows.astype(np.float32), axis=0) / np.where(std > 0, std, 1)
        return tuple(np.median(np.linalg.norm(differences, axis=2), axis=1).tolist())


def _has_extra_step(starts: np.ndarray) -> bool:
    """Whether every episode between the first and the last is one step longer than the first."""
    lengths = np.diff(starts)
    return bool(
        len(lengths) > 1 and starts[0] >= _MIN_TIME_LIMIT and (lengths == starts[0] + 1).all()
    )


def _has_delayed_start_state(observations: np.ndarray, rows: np.ndarray) -> bool:
    """Whether the first episode's start state comes one row after each of `rows`, never at it."""
    is_start = observations[np.stack([rows, rows + 1])] == observations[0]
    is_start = is_start.reshape(2, len(rows), -1).all(axis=2)
    return bool(len(rows) > 1 and is_start[1].all() and not is_start[0].any())


def _are_zeros_exclusive(rewards: np.ndarray, rows: np.ndarray) -> bool:
    """Whether zero rewards are too rare elsewhere to occur at all of `rows` by chance."""
    if rewards[0] == 0:  # Some recorders give every episode's first step a reward of 0.
        return False
    other_zeros = np.count_nonzero(rewards == 0) - len(rows)
    fraction = (other_zeros + 1) / (len(rewards) - len(rows) + 1)
    is_unlikely = fraction ** len(rows) < _MAX_CHANCE_PROBABILITY or (
        other_zeros == 0 and fraction < _MAX_ZERO_FRACTION / 5
    )
    return bool(fraction < _MAX_ZERO_FRACTION and is_unlikely)
