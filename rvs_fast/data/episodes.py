"""Split steps into episodes."""

from typing import Any

import numpy as np

from rvs_fast.data.array_checks import iterate_row_blocks, validate_choice, warn
from rvs_fast.data.endings import Ending, classify_endings
from rvs_fast.data.steps import Steps
from rvs_fast.validation import OptionError

SPLIT_RULES = ("either", "truncations")


def compute_ends_from_flags(is_last: np.ndarray) -> np.ndarray:
    """Convert last-step flags to exclusive end indices. Rows after the last flag are an episode."""
    return np.append(np.flatnonzero(is_last[:-1]) + 1, len(is_last))


def compute_ends_from_starts(is_first: np.ndarray) -> np.ndarray:
    """Convert first-step flags to exclusive end indices."""
    return compute_ends_from_flags(np.roll(is_first, -1))


def split_episodes(
    steps: Steps, ends: np.ndarray | None, limit: int | None, split_on: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Find the episode boundaries, and classify each ending by its flags.

    Args:
        steps: The dataset's arrays.
        ends: Exclusive end indices, or None to derive them from the flags of `steps`.
        limit: The time limit in steps, if it is known.
        split_on: One of `SPLIT_RULES`, or None to infer it.

    Returns:
        Exclusive end indices and `Ending` codes, which may be provisional; `[episodes]` each.

    Raises:
        ValueError: If the boundaries are missing or ambiguous, or the rows are shuffled.
    """
    validate_choice(split_on, "split_on", SPLIT_RULES)
    is_complete = True
    if ends is None:
        if (split_on or _infer_split_rule(steps)) == "truncations":
            steps = steps._replace(terminations=np.zeros(len(steps.observations), bool), dones=None)
        is_last = _find_last_steps(steps, limit)
        ends, is_complete = compute_ends_from_flags(is_last), is_last[-1]
    elif split_on is not None:
        raise OptionError("`split_on` does not apply: this dataset states its episode boundaries.")
    final_flags = [None if flags is None else flags[ends - 1] for flags in steps.flags]
    endings = classify_endings(ends, *final_flags, limit=limit)
    if not is_complete:
        endings[-1] = Ending.CUT_OFF
    return ends, endings


def find_discontinuities(
    observations: np.ndarray, next_observations: Any, is_last: np.ndarray
) -> np.ndarray:
    """Find the steps whose next observation differs from the following row's observation.

    Args:
        observations: `[steps, *shape]`.
        next_observations: The same size, in memory or as an HDF5 dataset.
        is_last: bool `[steps]`, the steps that are known to end an episode.

    Returns:
        bool `[steps]`.

    Raises:
        ValueError: If most steps are discontinuous, as shuffled rows are.
    """
    is_discontinuous = np.zeros(len(observations), bool)
    following = observations[1:]
    for rows in iterate_row_blocks(following):
        expected, actual = next_observations[rows].reshape(following[rows].shape), following[rows]
        unequal = np.flatnonzero((expected != actual).reshape(len(actual), -1).any(axis=1))
        is_close = np.isclose(expected[unequal], actual[unequal])
        is_discontinuous[rows.start + unequal] = ~is_close.all(axis=tuple(range(1, is_close.ndim)))
    if (count := np.count_nonzero(is_discontinuous & ~is_last)) > max(1, len(is_last) // 2):
        raise ValueError(
            f"In {count} of {len(is_last)} steps, next_observations differs from the following "
            "row of observations. The rows appear shuffled: sort each episode's steps."
        )
    return is_discontinuous


def _find_last_steps(steps: Steps, limit: int | None) -> np.ndarray:
    """Without truncation flags, discontinuities and the time limit also end an episode."""
    is_last = steps.merge_flags()
    if steps.truncations is None or not steps.truncations.any():
        if steps.next_observations is not None:
            is_last |= find_discontinuities(steps.observations, steps.next_observations, is_last)
        if limit is not None:
            ends = compute_ends_from_flags(is_last)
            lengths = np.diff(ends, prepend=0)
            for end, length in zip(ends[lengths >= limit], lengths[lengths >= limit], strict=True):
                is_last[end - length + limit - 1 : end : limit] = True
    if not is_last.any() and limit is None:
        raise OptionError(
            f"Nothing marks where episodes end in these {len(is_last)} steps. Add episode ids or "
            "termination and truncation flags, or give the episode length with "
            f"`max_episode_steps=N` ({len(is_last)} if this is one episode)."
        )
    return is_last


def _infer_split_rule(steps: Steps) -> str:
    """Detect datasets like antmaze, whose termination flag marks success and causes no reset."""
    terminations, rewards = steps.terminations, steps.rewards
    if terminations is None or terminations.all() or not terminations.any():
        return "either"
    truncations = np.zeros_like(terminations) if steps.truncations is None else steps.truncations
    is_repeated = (terminations[1:] & terminations[:-1] & ~truncations[:-1]).any()
    equals_reward = rewards is not None and _is_constant(rewards - terminations)
    ends = compute_ends_from_flags(terminations | truncations)
    lengths = np.diff(ends, prepend=0)
    # If terminations reset the step counter, every truncated episode has the maximum length.
    has_early_truncation = (lengths < lengths.max())[:-1][truncations[ends[:-1] - 1]].any()
    periods = np.diff(np.flatnonzero(truncations), prepend=-1)
    is_periodic = len(periods) > 2 and _is_constant(periods[1:])
    if equals_reward and has_early_truncation and (is_repeated or is_periodic):
        warn(
            "The termination flag equals the reward and does not reset the step counter, so "
            'episodes were split on truncations alone. Confirm with `split_on="truncations"`, or '
            'pass `split_on="either"`.'
        )
        return "truncations"
    if is_repeated and (has_early_truncation or (equals_reward and not truncations.any())):
        raise OptionError(
            'The termination flag is set on consecutive steps. Pass `split_on="either"` if those '
            'are one-step episodes, or `split_on="truncations"` if the flag only marks success.'
        )
    return "either"


def _is_constant(values: np.ndarray) -> bool:
    return bool((values == values[0]).all())
