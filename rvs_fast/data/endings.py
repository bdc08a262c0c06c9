"""Why each episode ended: from its flags, or from the data where no flag states it."""

from enum import IntEnum

import numpy as np

from rvs_fast.data.array_checks import format_episodes, validate_choice
from rvs_fast.data.returns import compute_discounted_returns
from rvs_fast.validation import OptionError

AMBIGUOUS_ENDINGS = ("terminated", "truncated")
# Returns that differ by less than this fraction of the largest one rank equally.
_RANK_TOLERANCE = 1e-3
# This many distinct episode lengths are unlikely to come from interrupted recordings alone.
_MIN_DISTINCT_LENGTHS = 3
_MIN_SHORT_FRACTION = 0.2
# An episode may approach a terminal state for this many steps.
_APPROACH_STEPS = 5
_TERMINAL_QUANTILE = 0.9


class Ending(IntEnum):
    """The cause of an episode's end."""

    TERMINATED = 0  # The task ended, so no reward can follow.
    TIME_LIMIT = 1
    CUT_OFF = 2  # The recording stopped first.
    # Provisional codes, which `infer_endings` replaces. No flag states the cause.
    UNKNOWN_SHORT = 3  # Terminated or cut off.
    UNKNOWN_FULL = 4  # Terminated or at a time limit.


class AmbiguousEndingError(OptionError):
    """The data does not show how `episodes` ended, and their ranking depends on it."""

    def __init__(self, message: str, episodes: str = "") -> None:
        super().__init__(message)
        self.episodes = episodes


def classify_endings(
    ends: np.ndarray,
    terminated: np.ndarray | None = None,
    truncated: np.ndarray | None = None,
    done: np.ndarray | None = None,
    *,
    limit: int | None = None,
) -> np.ndarray:
    """Classify each episode's ending by its length and the flags of its last step.

    Args:
        ends: Exclusive end indices, `[episodes]`.
        terminated: bool `[episodes]`, or None if the dataset has no such flag.
        truncated: Likewise.
        done: Likewise.
        limit: The time limit in steps, if it is known.

    Returns:
        `Ending` codes, int8 `[episodes]`; provisional where the flags omit the cause.
    """
    lengths = np.diff(ends, prepend=0)
    longest = int(lengths.max())
    # Recorders that store transitions often lose each episode's last step.
    is_full = lengths >= (longest if limit in (None, longest + 1) else limit)
    is_unknown = np.zeros(len(ends), bool)
    if terminated is None:
        terminated = np.ones(len(ends), bool) if done is None else done.copy()
        if truncated is not None:
            terminated &= ~truncated
        if done is None:
            is_unknown = terminated if truncated is None else terminated & ~is_full
        elif truncated is None and (
            done[:-1].all() or (is_full & done).sum() > max(1, (is_full & ~done).sum())
        ):
            # In any other case, `done` already excludes time limits.
            is_unknown = done & is_full
    unknown = np.where(is_full, Ending.UNKNOWN_FULL, Ending.UNKNOWN_SHORT)
    if truncated is not None and limit is None:
        is_full |= truncated
        # Recorders also flag their last step, which is evident if all other truncations agree.
        limits = lengths[:-1][truncated[:-1] & ~terminated[:-1]]
        if len(limits) > 1 and lengths[-1] < limits.min() == limits.max():
            is_full[-1] = False
    stopped = np.where(is_full, Ending.TIME_LIMIT, Ending.CUT_OFF)
    endings = np.select([is_unknown, terminated], [unknown, Ending.TERMINATED], stopped)
    return endings.astype(np.int8)


def infer_endings(
    observations: np.ndarray | None,
    rewards: np.ndarray | None,
    ends: np.ndarray,
    endings: np.ndarray,
    limit: int | None = None,
    ambiguous_endings: str | None = None,
) -> np.ndarray:
    """Replace each provisional ending with the one that the data shows.

    Args:
        observations: `[steps, *shape]`, or None.
        rewards: `[steps]`, or None.
        ends: Exclusive end indices, `[episodes]`.
        endings: `Ending` codes from `classify_endings`, `[episodes]`.
        limit: The time limit in steps, if it is known.
        ambiguous_endings: "terminated" or "truncated", for episodes that remain ambiguous.

    Returns:
        int8 `[episodes]`, with provisional codes only if both `rewards` and `ambiguous_endings`
        are None.

    Raises:
        AmbiguousEndingError: If `ambiguous_endings` is None and the ranking of episodes depends
            on it.
    """
    validate_choice(ambiguous_endings, "ambiguous_endings", AMBIGUOUS_ENDINGS)
    if rewards is None:
        return endings if ambiguous_endings is None else assume_endings(endings, ambiguous_endings)
    lengths = np.diff(ends, prepend=0)
    is_short, is_full = endings == Ending.UNKNOWN_SHORT, endings == Ending.UNKNOWN_FULL
    result = assume_endings(endings)
    if not (is_short | is_full).any():
        return result
    if np.ptp(lengths) == 0 and is_full.any():  # A fixed horizon, or a time limit.
        if ambiguous_endings == "terminated" and limit is None:
            result[is_full] = Ending.TERMINATED
        return result

    has_terminal_reward = _find_terminal_rewards(rewards, ends)
    result[is_full & has_terminal_reward] = Ending.TERMINATED
    is_short &= ~has_terminal_reward
    is_full &= ~has_terminal_reward
    if limit is not None or _is_time_limit_evident(lengths):
        is_full[:] = False
    if not (is_short | is_full).any():
        return result

    # Each episode's return if it terminated, and if it is extrapolated.
    stopped, continued = (
        compute_discounted_returns(rewards, ends, np.full(len(ends), flag))[ends - lengths]
        for flag in (True, False)
    )
    tolerance = _RANK_TOLERANCE * max(np.abs(stopped).max(), np.abs(continued).max())
    # Such an episode would continue at a negative reward rate, so a termination raises its return.
    is_costly = stopped > continued + tolerance
    is_ambiguous = is_short
    if is_short.any() and observations is not None and observations.ndim == 2:
        is_ambiguous = is_short & ~_find_terminal_states(observations, ends, is_short, is_costly)

    def changes_ranking(episodes: np.ndarray) -> bool:
        as_terminated = np.where((result == Ending.TERMINATED) | episodes, stopped, continued)
        as_truncated = np.where(episodes, continued, as_terminated)
        # A termination may rank a tied episode lower. It may not rank one higher, because a
        # fragment would then outrank a complete recording of the same behavior.
        is_promoted = (episodes & is_costly).any() and _has_inversion(
            as_truncated, as_terminated, -tolerance / 2, tolerance
        )
        return is_promoted or _has_inversion(as_truncated, as_terminated, tolerance, tolerance)

    if ambiguous_endings == "truncated":
        result[is_ambiguous] = Ending.CUT_OFF
        return result
    if ambiguous_endings == "terminated":
        result[is_full] = Ending.TERMINATED
        return result
    full_length = limit or lengths.max()
    are_failures_common = _are_failures_common(lengths, is_short, is_ambiguous & is_costly)
    if is_ambiguous.any() and not are_failures_common and changes_ranking(is_ambiguous):
        raise AmbiguousEndingError(
            f"No flag states how {format_episodes(is_ambiguous)} ended, before a full "
            f"episode's {full_length} steps, and the ranking of episodes depends on it. Pass "
            '`ambiguous_endings="truncated"` if the recording stopped, or '
            '`ambiguous_endings="terminated"` if the task ended (with `max_episode_steps=N` if it '
            "has a time limit). Or add termination flags.",
            format_episodes(is_ambiguous),
        )
    is_terminated = result == Ending.TERMINATED
    with_limit = np.where(is_terminated, stopped, continued)
    without_limit = np.where(is_terminated | is_full, stopped, continued)
    if not _has_inversion(with_limit, without_limit, tolerance, tolerance):
        return result
    # Lengths that vary, with a unique maximum, show that there is no time limit.
    if is_full.sum() > 1 or len(np.unique(lengths)) <= _MIN_DISTINCT_LENGTHS:
        raise AmbiguousEndingError(
            f"No flag states whether {format_episodes(is_full)} terminated or reached a time limit "
            f"after {full_length} steps, and the ranking of episodes depends on it. Pass "
            f"`max_episode_steps={full_length}` for a time limit, or "
            '`ambiguous_endings="terminated"` if the task ended.',
            format_episodes(is_full),
        )
    result[is_full] = Ending.TERMINATED
    return result


def assume_endings(endings: np.ndarray, ambiguous_endings: str | None = None) -> np.ndarray:
    """Replace provisional endings without evidence, for data that has no rewards to rank.

    Full episodes time out. Short ones terminate, unless `ambiguous_endings` is "truncated".
    """
    result = endings.copy()
    is_truncated = ambiguous_endings == "truncated"
    result[endings == Ending.UNKNOWN_SHORT] = Ending.CUT_OFF if is_truncated else Ending.TERMINATED
    result[endings == Ending.UNKNOWN_FULL] = Ending.TIME_LIMIT
    return result


def _find_terminal_rewards(rewards: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Find episodes whose last reward is of a kind that no earlier step of any episode has."""
    lengths = np.diff(ends, prepend=0)
    final, other = rewards[ends - 1].astype(np.float64), np.delete(rewards, ends - 1)
    if not other.size:
        return np.zeros(len(ends), bool)
    low, high = float(other.min()), float(other.max())
    is_far = (final < 2 * low - high) | (final > 2 * high - low)
    # A fixed bonus or penalty recurs exactly, at different lengths.
    pairs = np.unique(np.column_stack([final, lengths]), axis=0)
    values, counts = np.unique(pairs[:, 0], return_counts=True)
    repeated = values[counts >= _MIN_DISTINCT_LENGTHS]
    is_fixed = np.isin(final, np.setdiff1d(repeated, other[np.isin(other, repeated)]))
    # A one-step episode has no earlier reward to compare with.
    return is_fixed | (is_far & (lengths > 1))


def _is_time_limit_evident(lengths: np.ndarray) -> bool:
    """Whether episodes accumulate at the maximum length, while shorter lengths vary."""
    counts = np.unique(lengths, return_counts=True)[1]
    shorter = counts[:-1]
    return bool(len(shorter) ** 2 >= shorter.sum() and counts[-1] >= 2 * np.median(shorter[-5:]))


def _find_terminal_states(
    observations: np.ndarray, ends: np.ndarray, is_short: np.ndarray, is_costly: np.ndarray
) -> np.ndarray:
    """Find short episodes that end at an extreme of a coordinate from which none continues."""
    lengths = np.diff(ends, prepend=0)
    remaining_steps = np.repeat(ends, lengths) - np.arange(len(observations))
    is_ongoing = (remaining_steps > _APPROACH_STEPS) | ~np.repeat(is_short, lengths)
    is_terminal = np.zeros(len(ends), bool)
    if not is_ongoing.any():
        return is_terminal
    for column in observations.T:
        values = column.astype(np.float64)
        for signed in (values, -values):
            final, ongoing = signed[ends - 1], signed[is_ongoing]
            is_beyond = is_short & (final > ongoing.max())
            is_terminal |= is_beyond & ~is_costly & (lengths > _APPROACH_STEPS)
            # A termination raises a costly episode's rank, so it takes more evidence: a coordinate
            # that only drifts with time puts just the longest fragments beyond the rest.
            distinct = np.unique(lengths[is_beyond])
            if len(distinct) >= _MIN_DISTINCT_LENGTHS and np.ptp(distinct) > _APPROACH_STEPS:
                is_terminal |= is_short & (final > np.quantile(ongoing, _TERMINAL_QUANTILE))
    return is_terminal


def _are_failures_common(lengths: np.ndarray, is_short: np.ndarray, is_costly: np.ndarray) -> bool:
    """Whether many episodes stop early, at varied lengths, and nearly all lose reward by it."""
    return bool(
        len(np.unique(lengths[is_short])) >= _MIN_DISTINCT_LENGTHS
        and is_short.mean() >= _MIN_SHORT_FRACTION
        and is_costly.sum() < _MIN_SHORT_FRACTION * is_short.sum()
    )


def _has_inversion(first: np.ndarray, second: np.ndarray, margin: float, tolerance: float) -> bool:
    """Whether some i, j have first[i] > first[j] + margin and second[j] > second[i] + tolerance."""
    order = np.argsort(first)
    running_max = np.maximum.accumulate(np.insert(second[order], 0, -np.inf))
    lower_count = np.searchsorted(first[order], first - margin)
    return bool((running_max[lower_count] > second + tolerance).any())
