"""Endings that no flag states: inferred, or an error where the ranking depends on them."""

import argparse

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rvs_fast import Dataset, load_dataset, return_labels
from rvs_fast.cli import source
from rvs_fast.data.transforms import replace_rewards


def make_dataset(episodes, *, has_dones=False, **options):
    """Build a dataset from per-episode rewards, with uninformative observations."""
    ends = np.cumsum([len(rewards) for rewards in episodes])
    observations = np.random.default_rng(0).uniform(-1, 1, (ends[-1], 2))
    boundaries = (
        {"dones": np.isin(np.arange(ends[-1]), ends - 1)} if has_dones else {"episode_ends": ends}
    )
    return Dataset.from_arrays(
        observations, rewards=np.concatenate(episodes), **boundaries, **options
    )


def get_first_labels(data):
    return data.returns[data.episode_starts]


def make_fragment_episodes(sign):
    return [*(np.full(200, sign * (1 + i / 10)) for i in range(9)), np.full(20, sign * 5.0)]


@pytest.mark.parametrize("limit", [None, 200])
@pytest.mark.parametrize("sign", [-1, 1])
def test_fragment_that_changes_ranking_raises(sign, limit):
    episodes = make_fragment_episodes(sign)
    with pytest.raises(ValueError, match=r"episode 9 ended.*ambiguous_endings="):
        make_dataset(episodes, max_episode_steps=limit)
    for option, is_best in (("truncated", sign > 0), ("terminated", sign < 0)):
        data = make_dataset(episodes, max_episode_steps=limit, ambiguous_endings=option)
        labels = get_first_labels(data)
        assert (labels.argmax() if is_best else labels.argmin()) == 9
        assert data.timed_out[:9].all()


def test_command_line_names_and_accepts_flag(tmp_path):
    data = make_dataset(make_fragment_episodes(-1), ambiguous_endings="truncated")
    episodes = np.repeat(np.arange(10), data.episode_lengths)
    columns = {"obs_0": data.observations[:, 0], "action": np.where(episodes == 9, -0.5, 0.5)}
    path = tmp_path / "data.csv"
    pd.DataFrame({"episode": episodes, **columns, "reward": data.rewards}).to_csv(path, index=False)
    parser = argparse.ArgumentParser()
    source.add_source_arguments(parser)
    with pytest.raises(ValueError, match='--ambiguous-endings "truncated"'):
        source.load_source(parser.parse_args([str(path)]))
    loaded = source.load_source(parser.parse_args([str(path), "--ambiguous-endings=truncated"]))
    assert loaded.returns[episodes == 9].max() < loaded.returns[episodes < 9].min()


def test_fragment_that_cannot_change_ranking_loads():
    data = make_dataset([np.full(50, 2.0), np.full(50, 3.0), np.full(10, 1.0)])
    assert get_first_labels(data).argsort().tolist() == [2, 0, 1]


def test_return_labels_infers_or_raises():
    episodes = make_fragment_episodes(-1)
    ends = np.cumsum([len(rewards) for rewards in episodes])
    with pytest.raises(ValueError, match=r"episode 9 terminated.*terminated=FLAGS"):
        return_labels(np.concatenate(episodes), ends)
    labels = return_labels([0] * 5 + [1] + [0] * 9 + [1], [6, 16])
    assert labels[[0, 6]] == pytest.approx([0.9**5, 0.9**9])


@pytest.mark.parametrize("has_dones", [True, False])
@pytest.mark.parametrize("limit", [None, 10])
@pytest.mark.parametrize(("step_reward", "final_reward"), [(0, 1), (0.01, 5), (-1, 0)])
def test_terminal_reward_shows_termination(step_reward, final_reward, limit, has_dones):
    episodes = [[step_reward] * (length - 1) + [final_reward] for length in [6, 10] * 20]
    data = make_dataset(episodes, has_dones=has_dones, max_episode_steps=limit)
    assert data.terminated.all()
    assert data.returns[0] > data.returns[6]


def test_fixed_penalty_inside_reward_range_shows_termination():
    generator = np.random.default_rng(0)
    episodes = [np.append(generator.normal(-5, 40, length), -100) for length in (30, 40, 55, 70)]
    assert make_dataset(episodes).terminated.all()


def test_longest_episodes_that_change_ranking_raise():
    episodes = [np.full(6, -2.0), np.full(10, -1.0)] * 10
    with pytest.raises(ValueError, match=r"max_episode_steps=10.*ambiguous_endings="):
        make_dataset(episodes, has_dones=True)
    assert make_dataset(episodes, has_dones=True, ambiguous_endings="terminated").terminated.all()
    assert make_dataset(episodes, has_dones=True, max_episode_steps=10).timed_out.sum() == 10


def test_unique_longest_episode_is_not_a_time_limit():
    episodes = [np.full(length, rate) for length, rate in [(20, 1), (35, 1), (90, 1.3), (100, 1)]]
    assert get_first_labels(make_dataset(episodes, has_dones=True)).argmax() == 2


def test_rewards_added_later_are_checked():
    ends = [50, 100, 110]
    data = Dataset.from_arrays(np.zeros(110), episode_ends=ends)
    with pytest.raises(ValueError, match="episode 2 ended"):
        replace_rewards(data, np.full(110, -1))
    data = Dataset.from_arrays(np.zeros(110), episode_ends=ends, ambiguous_endings="truncated")
    assert_allclose(replace_rewards(data, np.full(110, -1)).returns, -50, rtol=1e-5)


def choose_mountain_car_action(observation, generator):
    return generator.integers(3) if generator.random() < 0.35 else 2 * (observation[1] > 0)


def choose_cart_pole_action(observation, generator):
    return generator.integers(2) if generator.random() < 0.5 else observation[2:].sum() > 0


@pytest.mark.parametrize(
    ("env_id", "limit", "choose_action"),
    [
        ("Pendulum-v1", 200, lambda observation, generator: generator.uniform(-2, 2, 1)),
        ("CartPole-v1", 100, choose_cart_pole_action),
        ("MountainCar-v0", 200, choose_mountain_car_action),
    ],
)
def test_table_without_flags_matches_environment(env_id, limit, choose_action):
    env, generator = gym.make(env_id, max_episode_steps=limit), np.random.default_rng(0)
    rows, terminations = [], []
    for episode in range(20):
        observation, is_done = env.reset(seed=episode)[0], False
        while not is_done:
            action = np.asarray(choose_action(observation, generator), env.action_space.dtype)
            columns = {f"obs_{index}": value for index, value in enumerate(observation)}
            observation, reward, terminated, truncated, _ = env.step(action[()])
            rows.append({"episode": episode, **columns, "action": action.item(), "reward": reward})
            is_done = terminated or truncated
        terminations.append(terminated and not truncated)
    frame = pd.DataFrame(rows)
    data = load_dataset(frame, discrete=env_id != "Pendulum-v1")
    assert data.terminated.tolist() == terminations


def test_frequent_early_failures_are_terminations():
    generator = np.random.default_rng(0)
    lengths = np.minimum(generator.integers(20, 260, 40), 200)
    data = make_dataset([generator.normal(generator.uniform(1, 3), 0.3, n) for n in lengths])
    assert_array_equal(data.terminated, lengths < 200)


def test_single_failure_in_unvisited_state_is_a_termination():
    episodes = make_fragment_episodes(1)
    observations = np.random.default_rng(0).uniform(1.1, 1.5, 1820)
    observations[-4:] = [1.0, 0.9, 0.8, 0.7]
    data = Dataset.from_arrays(
        observations, rewards=np.concatenate(episodes), episode_ends=[*range(200, 1801, 200), 1820]
    )
    assert data.terminated.tolist() == [False] * 9 + [True]


def make_behavior_rewards(generator, length):
    """Draw one behavior's rewards: constant, noisy, trending, decaying or sparse."""
    steps, scale = np.arange(length), generator.normal() * 10
    shapes = [
        np.ones(length),
        generator.normal(1, 1, length),
        steps / length,
        0.9**steps,
        steps == generator.integers(length - 1),
    ]
    return scale * shapes[generator.integers(len(shapes))]


@pytest.mark.parametrize("seed", range(40))
def test_cut_off_recording_never_outranks_complete_one(seed):
    generator = np.random.default_rng(seed)
    rewards = make_behavior_rewards(generator, 60)
    episodes = [rewards, rewards, *(rewards[:n] for n in generator.integers(1, 59, 4))]
    data = make_dataset(
        episodes, terminations=[False] * 6, truncations=[True] * 6, max_episode_steps=60
    )
    complete = data.returns[:60]
    for start, end in zip(data.episode_starts[2:], data.episode_ends[2:], strict=True):
        excess = data.returns[start:end] - complete[: end - start]
        assert excess.max() <= 1e-4 * np.abs(complete).max()


@pytest.mark.parametrize("seed", range(40))
def test_unflagged_shorter_recording_raises_or_does_not_outrank(seed):
    generator = np.random.default_rng(seed)
    rewards = np.full(60, generator.normal() * 10)
    lengths = generator.integers(1, 59, generator.integers(1, 12))
    episodes = [rewards] * 3 + [rewards[:length] for length in lengths]
    options = {}
    if rewards[0] < 0:
        with pytest.raises(ValueError, match="ambiguous_endings="):
            make_dataset(episodes)
        options = {"ambiguous_endings": "truncated"}
    labels = get_first_labels(make_dataset(episodes, **options))
    assert labels[3:].max() <= labels[0] + 1e-4 * abs(labels[0])


class TestRobomimic:
    @pytest.fixture
    def load_demonstrations(self, write_hdf5):
        def load(demonstrations):
            arrays = {}
            for index, (rewards, dones) in enumerate(demonstrations):
                values = {"rewards": rewards, "dones": dones}
                values |= dict.fromkeys(["obs/state", "actions"], np.zeros((len(rewards), 2)))
                arrays |= {f"data/demo_{index}/{key}": array for key, array in values.items()}
            return load_dataset(write_hdf5(arrays))

        return load

    @pytest.mark.parametrize("reward", [1.0, -0.5])
    @pytest.mark.parametrize("flag_count", [1, 5])
    def test_constant_reward_has_one_label(self, load_demonstrations, reward, flag_count):
        data = load_demonstrations(
            [(np.full(n, reward), np.arange(n) >= n - flag_count) for n in (1000, 1000, 400)]
        )
        assert_allclose(data.returns, 1000 * reward, rtol=1e-5)

    @pytest.mark.parametrize("done_mode", [0, 1, 2])
    @pytest.mark.parametrize("is_shaped", [False, True])
    def test_faster_success_ranks_higher(self, load_demonstrations, done_mode, is_shaped):
        demonstrations = []
        for length, success_count in [(30, 5), (50, 5), (100, 0)]:
            is_success = np.arange(length) >= length - success_count
            is_last = np.arange(length) == length - 1
            dones = [is_success, is_last, is_success | is_last][done_mode]
            demonstrations.append((np.where(is_success, 1, 0.3 * is_shaped), dones))
        data = load_demonstrations(demonstrations)
        assert get_first_labels(data).argsort().tolist() == [2, 1, 0]
        assert data.terminated.tolist() == [not is_shaped, not is_shaped, False]
