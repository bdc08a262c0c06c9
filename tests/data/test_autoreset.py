import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rvs_fast import Dataset, load_dataset
from rvs_fast.data.summary import summarize


def record_vector_env(env_id, step_count, autoreset_mode="NextStep"):
    """Record one sub-environment. Returns its arrays, and the mask of rows that are not resets."""
    env = gym.make_vec(env_id, 2, "sync", vector_kwargs={"autoreset_mode": autoreset_mode})
    env.action_space.seed(0)
    observations, rows = env.reset(seed=0)[0], []
    for _ in range(step_count):
        actions = env.action_space.sample()
        next_observations, *outcome, _ = env.step(actions)
        rows.append([array[0] for array in (observations, actions, *outcome, next_observations)])
        observations = next_observations
    names = ("observations", "actions", "rewards", "terminations", "truncations")
    columns = map(np.array, zip(*rows, strict=True))
    arrays = dict(zip((*names, "next_observations"), columns, strict=True))
    return arrays, np.append(True, ~(arrays["terminations"] | arrays["truncations"])[:-1])


@pytest.mark.parametrize("step_count", [401, 602, 603])
def test_pendulum_episodes_have_200_steps(step_count):
    arrays, is_step = record_vector_env("Pendulum-v1", step_count)
    data = load_dataset(arrays)
    assert data.episode_lengths.tolist() == [200] * (step_count // 200)
    assert_array_equal(data.actions, arrays["actions"][is_step])
    assert f"{(~is_step).sum()} reset rows removed" in summarize(data)
    assert len(load_dataset(arrays, autoreset="none")) == step_count


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1", "Acrobot-v1"])
@pytest.mark.parametrize("has_rewards", [True, False])
def test_reset_rows_are_removed(env_id, has_rewards):
    arrays, is_step = record_vector_env(env_id, 1600 if env_id == "Acrobot-v1" else 400)
    dones = arrays["terminations"] | arrays["truncations"]
    rewards = arrays["rewards"] if has_rewards else None
    data = Dataset.from_arrays(arrays["observations"], rewards=rewards, dones=dones)
    assert_array_equal(data.observations.ravel(), arrays["observations"][is_step].ravel())


def test_reset_rows_are_removed_within_stated_episodes():
    arrays, _ = record_vector_env("Pendulum-v1", 603)
    data = Dataset.from_arrays(
        arrays["observations"], rewards=arrays["rewards"], episode_ends=[200, 401, 602, 603]
    )
    assert data.episode_lengths.tolist() == [200] * 3


@pytest.mark.parametrize("env_id", ["CartPole-v1", "FrozenLake-v1", "Pendulum-v1"])
@pytest.mark.parametrize("is_first_reward_zero", [False, True])
def test_same_step_autoreset_keeps_every_row(env_id, is_first_reward_zero):
    arrays, is_step = record_vector_env(env_id, 650, "SameStep")
    if is_first_reward_zero:
        arrays["rewards"][~is_step] = arrays["rewards"][0] = 0
    assert len(Dataset.from_arrays(**arrays)) == 650


def test_option_removes_rows_that_show_no_evidence():
    arrays = {"observations": np.zeros(7), "rewards": np.zeros(7), "dones": [0, 0, 1, 0, 0, 0, 1]}
    assert len(Dataset.from_arrays(**arrays)) == 7
    assert Dataset.from_arrays(**arrays, autoreset="next_step").episode_lengths.tolist() == [3, 3]
