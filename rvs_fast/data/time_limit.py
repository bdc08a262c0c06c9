"""Recover a time limit from the observations of a dataset that flags only terminations.

An unflagged limit L leaves a reset at each multiple of L steps after a known episode start. A row
may be a reset if its observation is in the range of the known start states and, where start states
are far apart, if it is also far from the previous row.
"""

import numpy as np

from rvs_fast.data.array_checks import iterate_row_blocks
from rvs_fast.data.episodes import compute_ends_from_flags
from rvs_fast.validation import OptionError

# Fewer known start states than this do not establish their range.
_MIN_START_COUNT = 5
# The range of n start states is widened by this many spans, divided by n, on each side.
_RANGE_MARGIN = 30
# A limit is possible if this fraction of the rows at its multiples may be resets.
_MIN_RESET_FRACTION = 0.75
# Distances in units of an ordinary step: of one reset, and of the mean reset at a limit.
_MIN_JUMP_RATIO, _MIN_MEAN_JUMP_RATIO = 3.0, 1.5
_MAX_CHANCE_PROBABILITY = 1e-3
_MAX_SAMPLE_COUNT = 1024


def infer_time_limit(
    observations: np.ndarray, terminations: np.ndarray, *, has_rewards: bool
) -> int | None:
    """Infer the time limit at which episodes were reset without a flag.

    Args:
        observations: Finite, `[steps, *shape]`.
        terminations: bool `[steps]`.
        has_rewards: Whether return labels depend on the result. If not, nothing is raised.

    Returns:
        The limit in steps, or None if no unflagged reset is evident.

    Raises:
        OptionError: If the observations neither show a limit nor rule one out.
    """
    ends = compute_ends_from_flags(terminations)
    lengths = np.diff(ends, prepend=0)
    offsets = np.arange(len(observations)) - np.repeat(ends - lengths, lengths)
    states = observations.reshape(len(observations), -1)
    may_be_reset, distances = _find_possible_resets(states, ends - lengths)
    row_counts, reset_counts = np.bincount(offsets), np.bincount(offsets, may_be_reset)
    chance, is_ambiguous = may_be_reset[offsets > 0].mean(), False
    for limit in np.flatnonzero(reset_counts >= _MIN_RESET_FRACTION * row_counts)[1:].tolist():
        row_count, count = row_counts[limit::limit].sum(), reset_counts[limit::limit].sum()
        if count < _MIN_RESET_FRACTION * row_count:
            continue
        is_ambiguous, expected = True, chance * row_count
        # The Chernoff bound on a count this high, multiplied by the number of limits tested.
        log_bound = count - expected + count * np.log(expected / count) + np.log(lengths.max())
        if count > expected and log_bound < np.log(_MAX_CHANCE_PROBABILITY):
            rows = np.flatnonzero((offsets > 0) & (offsets % limit == 0))
            # A periodic trajectory also returns to its start, but does so continuously.
            if distances[rows].mean() > _MIN_MEAN_JUMP_RATIO * distances[rows - 1].mean():
                return int(limit)
            break
        if chance >= _MIN_RESET_FRACTION:  # No other limit can be evident either.
            break
    # Episodes accumulate at the maximum length if the termination flag is set at the limit too.
    is_limit_flagged = (lengths == lengths.max()).sum() >= np.clip(len(lengths), 2, 3)
    if is_ambiguous and has_rewards and not is_limit_flagged:
        raise OptionError(
            "The dataset has no timeouts, and its observations do not show whether episodes were "
            "reset at a time limit, which changes their returns. Pass the limit with "
            f"`max_episode_steps=N`, or `max_episode_steps={lengths.max()}` (the longest run "
            "without a termination) if no episode was reset earlier."
        )
    return None


def _find_possible_resets(states: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each row may be a reset, and its scaled distance from the previous row."""
    may_be_reset, distances = np.ones(len(states), bool), np.zeros(len(states))
    if len(starts) < _MIN_START_COUNT:
        return may_be_reset, distances
    std = states[:: 1 + len(states) // _MAX_SAMPLE_COUNT].std(axis=0, dtype=np.float64)
    scale = np.where(std > 0, std, 1)
    start_states = states[starts[:: 1 + len(starts) // _MAX_SAMPLE_COUNT]] / scale
    margin = np.ptp(start_states, axis=0) * _RANGE_MARGIN / len(start_states)
    low, high = start_states.min(axis=0) - margin, start_states.max(axis=0) + margin
    for rows in iterate_row_blocks(states):
        block = states[rows] / scale
        previous = states[[max(rows.start - 1, 0)]] / scale
        may_be_reset[rows] = ((block >= low) & (block <= high)).all(axis=1)
        distances[rows] = np.linalg.norm(np.diff(block, axis=0, prepend=previous), axis=1)
    min_jump = _MIN_JUMP_RATIO * np.median(distances)
    # Only if start states are far from each other is a reset from any state likely to be a jump.
    if np.quantile(np.linalg.norm(np.diff(start_states, axis=0), axis=1), 0.1) > min_jump:
        may_be_reset &= distances > min_jump
    return may_be_reset, distances
