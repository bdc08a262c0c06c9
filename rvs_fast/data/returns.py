"""Sums of future rewards within episodes."""

from collections.abc import Iterator

import numpy as np

# Relative differences below this are rounding errors of float32 labels.
_RELATIVE_TOLERANCE = 1e-5


def compute_discounted_returns(
    rewards: np.ndarray, ends: np.ndarray, terminated: np.ndarray, discount: float | None = None
) -> np.ndarray:
    """Compute each step's discounted return, extrapolating episodes that did not terminate.

    Args:
        rewards: `[steps]`.
        ends: Exclusive end indices, `[episodes]`.
        terminated: bool `[episodes]`. The other episodes continue at the mean reward of their
            second half.
        discount: γ. Defaults to 1 − 1/H, where H is the longest episode's length.

    Returns:
        float32 `[steps]`.
    """
    gamma = get_discount(ends, discount)
    returns = np.empty(len(rewards), np.float32)
    for episodes, rows in _iterate_blocks(ends):
        block = rewards[rows].astype(np.float64)
        rate = np.where(terminated[episodes], 0, block[:, rows.shape[1] // 2 :].mean(axis=1))
        block[:, -1] += gamma * rate / (1 - gamma)
        returns[rows] = _sum_future(block, gamma)
    return returns


def compute_average_returns(rewards: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Compute Σ r(t + k) / (H − t) for each step t. Returns float32 `[steps]`."""
    horizon = np.diff(ends, prepend=0).max()
    returns = np.empty(len(rewards), np.float32)
    for _, rows in _iterate_blocks(ends):
        sums = _sum_future(rewards[rows].astype(np.float64), 1.0)
        returns[rows] = sums / (horizon - np.arange(rows.shape[1]))
    return returns


def cap_extrapolation(
    returns: np.ndarray, rewards: np.ndarray, ends: np.ndarray, cut_off: np.ndarray, gamma: float
) -> None:
    """Lower, in place, the discounted `returns` of cut-off episodes that extrapolate too high.

    The value assumed after a cut-off at step t is capped at the highest return that any complete
    episode has at step t. A reward just before the cut-off would otherwise be counted as recurring.
    """
    lengths = np.diff(ends, prepend=0)
    best_returns = np.full(lengths.max() + 1, -np.inf)
    for episodes, rows in _iterate_blocks(ends):
        best = best_returns[: rows.shape[1]]
        np.maximum(best, returns[rows[~cut_off[episodes]]].max(axis=0, initial=-np.inf), out=best)
    for end, length in zip(ends[cut_off], lengths[cut_off], strict=True):
        cap = rewards[end - 1] + gamma * best_returns[length]
        if np.isfinite(cap) and returns[end - 1] - cap > _RELATIVE_TOLERANCE * abs(cap):
            block = rewards[None, end - length : end].astype(np.float64)
            block[0, -1] = cap
            returns[end - length : end] = _sum_future(block, gamma)[0]


def get_discount(ends: np.ndarray, discount: float | None) -> float:
    """Return `discount`, or 1 − 1/H if it is None, where H is the longest episode's length."""
    return 1 - 1 / int(np.diff(ends, prepend=0).max()) if discount is None else discount


def _iterate_blocks(ends: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield episode indices `[n]` and row indices `[n, length]`, in blocks that fit in cache."""
    lengths = np.diff(ends, prepend=0)
    order = np.argsort(lengths, kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        length = lengths[group[0]]
        block_size = max(1, 2**16 // length)
        for start in range(0, len(group), block_size):
            episodes = group[start : start + block_size]
            yield episodes, ends[episodes, None] - length + np.arange(length)


def _sum_future(rewards: np.ndarray, gamma: float) -> np.ndarray:
    """Discounted sums along each row, in place, doubling the span that they cover each pass."""
    span = 1
    while span < rewards.shape[1]:
        rewards[:, :-span] += gamma**span * rewards[:, span:]
        span *= 2
    return rewards
