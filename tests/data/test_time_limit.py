"""Flat arrays without timeouts: the time limit is inferred, ruled out, or requested."""

import gymnasium as gym
import numpy as np
import pytest

from rvs_fast import load_dataset


def record_without_timeouts(env_id, limit, choose_action, episode_count=40):
    """Return D4RL arrays that flag only terminations, and the true episode lengths."""
    env, generator = gym.make(env_id, max_episode_steps=limit), np.random.default_rng(0)
    rows, lengths = [], []
    for episode in range(episode_count):
        observation, is_done, length = env.reset(seed=episode)[0], False, 0
        while not is_done:
            action = int(choose_action(observation, generator))
            next_observation, reward, terminated, truncated, _ = env.step(action)
            rows.append((observation, action, reward, terminated))
            observation, is_done, length = next_observation, terminated or truncated, length + 1
        lengths.append(length)
    columns = map(np.array, zip(*rows, strict=True))
    names = ("observations", "actions", "rewards", "terminals")
    return dict(zip(names, columns, strict=True)), lengths


def choose_cart_pole_action(observation, generator):
    return generator.integers(2) if generator.random() < 0.6 else observation[2:].sum() > 0


def choose_mountain_car_action(observation, generator):
    return generator.integers(3) if generator.random() < 0.35 else 2 * (observation[1] > 0)


def build_arrays(episodes, terminated):
    """Concatenate per-episode observations, with a terminal flag where `terminated` is set."""
    ends = np.cumsum([len(observations) for observations in episodes])
    return {
        "observations": np.concatenate(episodes),
        "actions": np.full(ends[-1], 0.5),
        "rewards": np.ones(ends[-1]),
        "terminals": np.isin(np.arange(ends[-1]), ends[terminated] - 1),
    }


@pytest.mark.parametrize(
    ("env_id", "limit", "choose_action", "expected_limit"),
    [
        ("CartPole-v1", 100, choose_cart_pole_action, 100),
        ("MountainCar-v0", 200, choose_mountain_car_action, 200),
        ("MountainCar-v0", 10_000, choose_mountain_car_action, None),
    ],
)
def test_episodes_match_environment(env_id, limit, choose_action, expected_limit):
    arrays, lengths = record_without_timeouts(env_id, limit, choose_action)
    data = load_dataset(arrays)
    assert data.max_episode_steps == expected_limit
    assert data.episode_lengths.tolist() == lengths
    assert data.terminated.sum() == arrays["terminals"].sum()


@pytest.mark.parametrize("limit", [50, None])
def test_random_start_states_show_resets_as_jumps(limit):
    generator = np.random.default_rng(0)
    lengths = generator.integers(10, 90, 40).clip(max=limit)
    episodes = [
        generator.uniform(-1, 1, 2) + generator.normal(0, 0.01, (length, 2)).cumsum(0)
        for length in lengths
    ]
    data = load_dataset(build_arrays(episodes, lengths != limit))
    assert (data.max_episode_steps, data.episode_lengths.tolist()) == (limit, lengths.tolist())


def test_uninformative_observations_require_max_episode_steps():
    generator = np.random.default_rng(0)
    lengths = generator.integers(10, 90, 40).clip(max=50)
    arrays = build_arrays([generator.normal(size=(n, 2)) for n in lengths], lengths < 50)
    with pytest.raises(ValueError, match=r"no timeouts.*max_episode_steps=N"):
        load_dataset(arrays)
    assert load_dataset(arrays, max_episode_steps=50).episode_lengths.tolist() == lengths.tolist()
    del arrays["rewards"]
    assert load_dataset(arrays).max_episode_steps is None


def test_periodic_trajectory_is_not_split():
    phases = [np.arange(length) % 30 * 2 * np.pi / 30 for length in range(70, 200, 7)]
    episodes = [np.column_stack([np.cos(phase), np.sin(phase)]) for phase in phases]
    with pytest.raises(ValueError, match="max_episode_steps=196"):
        load_dataset(build_arrays(episodes, np.ones(len(episodes), bool)))


def test_terminals_set_at_a_fixed_length_need_no_option():
    episodes = list(np.random.default_rng(0).normal(size=(6, 30, 2)))
    data = load_dataset(build_arrays(episodes, np.ones(6, bool)))
    assert data.episode_lengths.tolist() == [30] * 6
