"""Episodic memory: the best return over every point at which to stop following an episode."""

import numpy as np

from rvs_fast.data.dataset import Dataset


def compute_best_returns(
    data: Dataset, rewards: np.ndarray, next_values: np.ndarray, discount: float
) -> np.ndarray:
    """Compute R(t) = r(t) + γ·max(R(t + 1), V(s′)), with r + γ·V(s′) at an episode's last step.

    Each step is a map x → max(best, partial_sum + span_discount·x) of a later R. Such maps compose,
    so doubling their span takes O(log(episode length)) vectorized passes.

    Args:
        data: Supplies the episode boundaries.
        rewards: `[steps]`.
        next_values: V(s′), `[steps]`; 0 after a termination.
        discount: γ.

    Returns:
        float32 `[steps]`.
    """
    best = rewards + discount * next_values.astype(np.float64)
    partial_sum, span_discount, span = rewards.astype(np.float64), discount, 1
    partial_sum[data.episode_ends - 1] = -np.inf
    while span < data.episode_lengths.max() and span_discount > 0:
        continued = partial_sum[:-span] + span_discount * best[span:]
        np.maximum(best[:-span], continued, out=best[:-span])
        partial_sum[:-span] += span_discount * partial_sum[span:]
        span_discount, span = span_discount**2, 2 * span
    return best.astype(np.float32)
