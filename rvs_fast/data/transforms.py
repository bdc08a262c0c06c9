"""Functions that derive a new dataset from existing ones."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rvs_fast.data.array_checks import convert_to_column, convert_to_step_column
from rvs_fast.data.dataset import EPISODE_FIELDS, Dataset
from rvs_fast.data.endings import Ending, assume_endings, infer_endings
from rvs_fast.data.transitions import count_remaining_steps, gather_future_observations


def replace_rewards(data: Dataset, rewards: ArrayLike) -> Dataset:
    """Replace the rewards of a dataset, and compute default labels from them.

    Args:
        data: The dataset.
        rewards: `[steps]`. They are not clipped.

    Returns:
        A dataset that shares its observations and actions with `data`.

    Raises:
        ValueError: If `rewards` is invalid, or the ranking of episodes depends on unknown endings.
    """
    ends, limit = data.episode_ends, data.max_episode_steps
    column = convert_to_step_column(rewards, "rewards", ends).astype(np.float64)
    endings = infer_endings(data.observations, column, ends, data.provisional_endings, limit)
    return replace(data, rewards=column, reward_range=None, provisional_endings=endings).relabel()


def apply_goal(data: Dataset, goal: ArrayLike, radius: float) -> Dataset:
    """Relabel a dataset with reward −1 per step, and 0 with a termination on reaching a goal.

    Steps that start at the goal are removed, and the steps after them form a new episode.

    Args:
        data: A dataset with vector observations.
        goal: The target for the first `len(goal)` coordinates of an observation.
        radius: The Euclidean distance within which the goal is reached.

    Returns:
        The relabeled dataset.

    Raises:
        ValueError: If `goal` or `radius` is invalid, or no step reaches the goal.
    """
    target = convert_to_column(goal, "goal")
    if data.observations.ndim != 2 or len(target) > data.observations.shape[1] or not radius > 0:
        raise ValueError(
            f"goal needs vector observations at least as long as its {len(target)} values, and "
            f"a positive radius; got shape {data.observations.shape[1:]} and radius={radius}."
        )

    def is_at_goal(observations: np.ndarray) -> np.ndarray:
        return np.linalg.norm(observations[:, : len(target)] - target, axis=1) <= radius

    rows = np.flatnonzero(~is_at_goal(data.observations))
    next_observations = gather_future_observations(data)[rows]
    is_success = is_at_goal(next_observations)
    if not is_success.any():
        raise ValueError(f"No step of {data.name} arrives within {radius} of {target.tolist()}.")
    is_last = is_success | (count_remaining_steps(data)[rows] == 1)
    episodes = np.searchsorted(data.episode_ends, rows[is_last], side="right")
    # Only success ends the new task, so an episode that ended for no stated cause is cut off.
    endings = assume_endings(data.provisional_endings, "truncated")[episodes]
    endings[is_success[is_last]] = Ending.TERMINATED
    segmented = replace(
        data,
        observations=data.observations[rows],
        actions=None if data.actions is None else data.actions[rows],
        episode_ends=np.flatnonzero(is_last) + 1,
        provisional_endings=endings,
        final_observations=None if data.final_observations is None else next_observations[is_last],
        has_final_observation=data.has_final_observation[episodes],
        reference_scores=None,
    )
    return replace_rewards(segmented, is_success - 1.0)


def concatenate_datasets(parts: Sequence[Dataset]) -> Dataset:
    """Concatenate the episodes of several datasets, and compute default labels.

    Args:
        parts: Datasets of one task. The first supplies the environment metadata.

    Returns:
        A dataset that has rewards, actions and final observations if every part has them.

    Raises:
        ValueError: If the parts fail `check_compatible`.
    """
    for part in parts[1:]:
        check_compatible(parts[0], part)

    def concatenate_field(name: str) -> Any:
        arrays = [getattr(part, name) for part in parts]
        return None if any(array is None for array in arrays) else np.concatenate(arrays)

    fields = {key: concatenate_field(key) for key in ("observations", "actions", *EPISODE_FIELDS)}
    fields["has_final_observation"] &= fields["final_observations"] is not None
    # Inferred discrete spaces differ in size when a part never takes the last actions.
    largest = max(parts, key=lambda part: part.num_actions or 0)
    data = replace(
        parts[0],
        **fields,
        rewards=concatenate_field("clipped_rewards"),
        action_space=largest.action_space,
        num_actions=largest.num_actions,
        returns=None,
        reward_range=None,
        episode_ends=np.cumsum(concatenate_field("episode_lengths")),
        name=" + ".join(dict.fromkeys(part.name for part in parts)),
    )
    return data if data.rewards is None else data.relabel()


def check_compatible(first: Dataset, other: Dataset) -> None:
    """Raise a ValueError unless two datasets encode observations and actions in the same way."""
    for name in "observations", "actions":
        expected, actual = getattr(first, name), getattr(other, name)
        if expected is not None and actual is not None and expected.shape[1:] != actual.shape[1:]:
            raise ValueError(
                f"A row of {name} has shape {list(expected.shape[1:])} in {first.name}, but "
                f"{list(actual.shape[1:])} in {other.name}. Both must be of one task."
            )
    if first.actions is not None and other.actions is not None:
        _validate_action_encodings(first, other)
    layouts = first.observation_layout, other.observation_layout
    if None not in layouts and layouts[0] != layouts[1]:
        raise ValueError(
            f"The parts of an observation differ, in name or order, between {first.name} and "
            f"{other.name}. Load both with the same observation_keys."
        )


def _validate_action_encodings(first: Dataset, other: Dataset) -> None:
    """Raise a ValueError if an action index means different actions in the two datasets."""
    assert first.action_space is not None
    assert other.action_space is not None
    if first.num_actions is None or other.num_actions is None:
        return
    indices = np.arange(min(first.num_actions, other.num_actions))
    if not np.array_equal(first.action_space.decode(indices), other.action_space.decode(indices)):
        raise ValueError(
            f"The action space is {first.action_space} in {first.name}, but {other.action_space} "
            f"in {other.name}. Load both with the same action_space."
        )
