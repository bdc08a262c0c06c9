import numpy as np
import pytest

from rvs_fast import Dataset
from rvs_fast.data.transforms import apply_goal, concatenate_datasets, replace_rewards
from rvs_fast.data.transitions import build_transitions, find_complete_rows


@pytest.fixture
def two_episodes():
    """The first episode passes through x = 2, and the second ends there."""
    observations = np.c_[[0.0, 1, 2, 3, 5, 4, 3], np.full(7, 9)]
    finals = [[4.0, 9], [2, 9]]
    return Dataset.from_arrays(
        observations, observations[:, 0], max_episode_steps=4, final_observations=finals
    )


def test_apply_goal_splits_episode_at_goal(two_episodes):
    data = apply_goal(two_episodes, [2], radius=0.5)
    assert data.actions[:, 0].tolist() == data.observations[:, 0].tolist() == [0, 1, 3, 5, 4, 3]
    assert data.rewards.tolist() == [-1, 0, -1, -1, -1, 0]
    assert data.episode_lengths.tolist() == [2, 1, 3]
    assert data.terminated.tolist() == [True, False, True]
    assert data.final_observations[:, 0].tolist() == [2, 4, 2]


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda data: apply_goal(data, [50], 0.5), "No step"),
        (lambda data: apply_goal(data, [2, 2, 2], 0.5), "at least as long"),
        (lambda data: replace_rewards(data, np.zeros(3)), "rewards has 3 rows"),
        (lambda data: replace_rewards(data, np.full(7, np.nan)), "must be finite"),
    ],
)
def test_invalid_input_raises(two_episodes, transform, message):
    with pytest.raises(ValueError, match=message):
        transform(two_episodes)


def test_concatenate_rejects_different_layouts():
    datasets = [
        Dataset.from_arrays(dict.fromkeys(names, np.zeros((2, 1))), max_episode_steps=2)
        for names in ("ab", "ac")
    ]
    with pytest.raises(ValueError, match="parts of an observation differ"):
        concatenate_datasets(datasets)


def test_episode_without_final_observation_loses_only_its_last_transition():
    data = Dataset.from_arrays(
        np.arange(6.0),
        np.zeros(6),
        np.ones(6),
        episode_ends=[3, 6],
        final_observations=[10.0, -1.0],
        has_final_observation=[True, False],
    )
    assert find_complete_rows(data).tolist() == [0, 1, 2, 3, 4]
    assert find_complete_rows(data.select([1, 0])).tolist() == [0, 1, 3, 4, 5]
    assert build_transitions(data).next_observations[:, 0].tolist() == [1, 2, 10, 4, 5, 5]


def test_fractional_final_observation_follows_integer_observations():
    data = Dataset.from_arrays(
        [[0], [1]], [0.5, 0.25], [0.0, 0.5], episode_ends=[2], final_observations=[[1.5]]
    )
    assert build_transitions(data).next_observations[:, 0].tolist() == [1, 1.5]
