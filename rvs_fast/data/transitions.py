"""Transitions, for algorithms that bootstrap.

Only a termination stops bootstrapping. After a time limit or a cut-off, the target includes the
value of the final observation, so a step whose next observation was not recorded is unusable.
"""

from typing import Any, NamedTuple

import numpy as np

from rvs_fast.data.dataset import Dataset
from rvs_fast.validation import check_count

# The `Dataset` attributes that transitions are made from.
SOURCE_FIELDS = ("observations", "actions", "rewards", "endings", "final_observations")


class Transitions(NamedTuple):
    """One row per step, in the dataset's units. Only the `find_complete_rows` rows are valid."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminations: np.ndarray


def build_transitions(data: Dataset, span: int = 1, discount: float = 1.0) -> Transitions:
    """Build the n-step transition that starts at each step.

    Args:
        data: The dataset.
        span: n. A transition is shorter at the end of an episode.
        discount: γ, for the sum of its rewards.

    Returns:
        The transitions, with float32 rewards.

    Raises:
        ValueError: If `data` fails `validate_rewards`.
    """
    rewards = validate_rewards(data)
    assert data.actions is not None
    offsets, remaining_steps = np.arange(span)[:, None], count_remaining_steps(data)
    discounts = np.array([discount**offset for offset in range(span)], rewards.dtype)
    # Transposed, so that NumPy adds the rewards of a window in order, not pairwise.
    windows, is_valid = rewards[_compute_future_rows(data, offsets)], offsets < remaining_steps
    return Transitions(
        data.observations,
        data.actions,
        sum_discounted_rewards(windows.T, discounts, is_valid.T).astype(np.float32),
        gather_future_observations(data, span),
        _repeat_per_step(data, data.terminated) & (remaining_steps <= span),
    )


def sum_discounted_rewards(rewards: Any, discounts: Any, is_valid: Any) -> Any:
    """Compute n-step reward sums, from NumPy arrays or from tensors.

    Args:
        rewards: The rewards of each row's next n steps, `[rows, n]`.
        discounts: γᵏ, `[n]`.
        is_valid: bool `[rows, n]`, False beyond the end of the row's episode.

    Returns:
        `[rows]`.
    """
    return (rewards * is_valid * discounts).sum(1)


def validate_rewards(data: Dataset) -> np.ndarray:
    """Check that values can be learned from a dataset.

    Args:
        data: The dataset.

    Returns:
        `data.clipped_rewards`.

    Raises:
        ValueError: If it has no actions or no rewards, or if an exceptional final reward is on a
            step that no transition can include.
    """
    if data.actions is None:
        raise ValueError(f"{data.name} has no actions, which value learning requires.")
    if (rewards := data.clipped_rewards) is None:
        raise ValueError(
            f"{data.name} has no rewards, which value learning requires. rvs_fast.share_data can "
            "estimate them."
        )
    episodes = np.flatnonzero(~data.terminated & ~data.has_final_observation)
    if 0 < len(episodes) < len(rewards):
        rows = data.episode_ends[episodes] - 1
        others = np.delete(rewards, rows)
        low, high = others.min(), others.max()
        if (is_outlier := abs(rewards[rows] - (low / 2 + high / 2)) > 1.5 * (high - low)).any():
            raise ValueError(
                f"Episode {episodes[is_outlier][0]} of {data.name} ends on a reward of "
                f"{rewards[rows][is_outlier][0]:g}, outside the range [{low:g}, {high:g}] of other "
                "steps, but is not terminated and has no final observation, so that transition "
                "would be dropped. Mark the terminations, or pass final_observations."
            )
    return rewards


def find_complete_rows(data: Dataset, span: int = 1) -> np.ndarray:
    """Find the steps whose n-step transition terminates or has a recorded next observation.

    Args:
        data: The dataset.
        span: n.

    Returns:
        Increasing row indices.

    Raises:
        ValueError: If there is no such step.
    """
    check_count(span, "span")
    observed = count_remaining_steps(data) - _repeat_per_step(data, ~data.has_final_observation)
    rows = np.flatnonzero((observed >= span) | _repeat_per_step(data, data.terminated))
    if not len(rows):
        raise ValueError(
            f"No episode of {data.name} terminates, or has an observation {span} steps after its "
            "first. Give longer episodes, or their final_observations."
        )
    return rows


def gather_future_observations(data: Dataset, span: int = 1) -> np.ndarray:
    """Gather the observation `span` steps after each step, or else the last one of its episode."""
    future = data.observations[_compute_future_rows(data, span)]
    if data.final_observations is not None:
        episodes = _repeat_per_step(data, np.arange(data.num_episodes))
        is_final = (count_remaining_steps(data) <= span) & data.has_final_observation[episodes]
        if future.dtype.kind != "f":  # Assignment would truncate fractional final observations.
            future = future.astype(np.result_type(future, data.final_observations), copy=False)
        future[is_final] = data.final_observations[episodes[is_final]]
    return future


def build_action_chunks(data: Dataset, span: int) -> np.ndarray:
    """Stack the next `span` actions, float32 `[steps, span, action_dim]`, padded by repetition."""
    assert data.actions is not None
    rows = np.ascontiguousarray(_compute_future_rows(data, np.arange(span)[:, None]).T)
    return data.actions.astype(np.float32)[rows]


def count_remaining_steps(data: Dataset) -> np.ndarray:
    """Count the steps from each step to the end of its episode, inclusive. Returns `[steps]`."""
    return _repeat_per_step(data, data.episode_ends) - np.arange(len(data))


def _compute_future_rows(data: Dataset, offsets: int | np.ndarray) -> np.ndarray:
    """Add `offsets`, which broadcasts against `[steps]`, to each row, up to its episode's last."""
    return np.minimum(np.arange(len(data)) + offsets, _repeat_per_step(data, data.episode_ends - 1))


def _repeat_per_step(data: Dataset, per_episode: np.ndarray) -> np.ndarray:
    return np.repeat(per_episode, data.episode_lengths)
