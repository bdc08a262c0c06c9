import copy
import sys

import gymnasium as gym
import numpy as np
import pytest
from torch import nn

import rvs_fast
from rvs_fast.data.transitions import build_action_chunks
from tests.support.synthetic_datasets import (
    fit_quickly,
    have_equal_weights,
    make_random_dataset,
    make_small_model,
)

pytest.importorskip("zuko")


def make_lpd(data=None, **options):
    return make_small_model("LPD", data, **dict(chunk=3, flow_width=16) | options)


class RecordingEnv(gym.Env):
    """Lasts 2 + seed steps, and keeps each episode's observations and actions."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (3,)), gym.spaces.Box(-2, 2, (1,))

    def __init__(self, episodes):
        self.episodes = episodes

    def reset(self, *, seed=None, options=None):
        self.episode_index, self.steps = seed, self.episodes.setdefault(seed, [])
        return self.get_observation(), {}

    def get_observation(self):
        return np.float32([self.episode_index, len(self.steps), 1])

    def step(self, action):
        self.steps.append((self.get_observation(), action))
        return self.get_observation(), 0.0, len(self.steps) == 2 + self.episode_index, False, {}


@pytest.mark.parametrize("num_envs", [1, 2, 6])
def test_each_episode_executes_its_own_chunks_and_discards_the_remainder(num_envs):
    model, episodes = make_lpd(), {}
    rvs_fast.evaluate(model, lambda: RecordingEnv(episodes), episodes=6, num_envs=num_envs)
    assert len(episodes) == 6
    for steps in episodes.values():
        expected = np.concatenate([model.plan(observations) for observations, _ in steps[::3]])
        assert np.array_equal([action for _, action in steps], expected[: len(steps)])


def test_sampled_chunks_do_not_depend_on_how_many_episodes_run_at_once():
    model, sequential, parallel = make_lpd(), {}, {}
    rvs_fast.evaluate(model, lambda: RecordingEnv(sequential), episodes=4, num_envs=1, sample=True)
    rvs_fast.evaluate(model, lambda: RecordingEnv(parallel), episodes=4, sample=True)
    np.testing.assert_equal(sequential, parallel)


def test_act_is_the_first_action_of_the_plan_in_any_batch():
    model, batch = make_lpd(), make_random_dataset().observations[:8]
    assert np.array_equal([model.act(row) for row in batch], model.plan(batch)[:, 0])
    assert np.array_equal([model.act(batch) for _ in range(5)], [model.plan(batch)[:, 0]] * 5)


def test_flow_is_invertible_and_rewarded_chunk_is_selected():
    """Each episode holds one action throughout, and only those near 0.5 are rewarded."""
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, 300).repeat(2)
    rewards = (abs(actions - 0.5) < 0.15) * (np.arange(600) % 2)
    data = rvs_fast.Dataset.from_arrays(np.arange(600) % 2, actions, rewards, np.arange(600) % 2)
    model = make_lpd(data, chunk=2, flow_share=0.5, target_rate=0.1)
    fit_quickly(model, data, 600, batch_size=64, learning_rate=0.01)
    observations, chunks = data.observations[::2], build_action_chunks(data, 2)[::2]
    latents = model.encode(observations, chunks)
    assert abs(model.decode(observations, latents) - chunks).max() < 1e-4
    assert abs(np.corrcoef(latents.T)[0, 1]) < 0.9  # An untrained flow would leave it at 1.
    assert model.plan(observations[0])[:, 0] == pytest.approx([0.5, 0.5], abs=0.15)


def test_values_are_discounted_by_the_whole_chunk():
    data = rvs_fast.Dataset.from_arrays(np.arange(4.0), np.ones(4), [0.0, 0, 0, 8], [0, 0, 0, 1])
    model = make_lpd(data, chunk=2, discount=0.5, target_rate=0.2, flow_share=0.01)
    fit_quickly(model, data, 600, learning_rate=0.01)
    assert model.value(data.observations) == pytest.approx([1, 2, 4, 8], abs=0.1)


@pytest.mark.parametrize("flow_share", [0.25, 0.5, 0.55], ids=["after", "at", "before the switch"])
def test_resumed_run_is_bit_identical(flow_share, tmp_path):
    uninterrupted, resumed = make_lpd(flow_share=flow_share), make_lpd(flow_share=flow_share)
    fit_quickly(uninterrupted)
    fit_quickly(make_lpd(flow_share=flow_share), out=tmp_path, callback=lambda *_: True)
    fit_quickly(resumed, out=tmp_path, resume=True)
    assert have_equal_weights(rvs_fast.load_policy(tmp_path), uninterrupted)


def test_graph_replay_matches_eager_steps_bitwise():
    model = make_lpd()
    eager = copy.deepcopy(model)
    eager.register_forward_hook(lambda *_: None)
    for each in model, eager:
        fit_quickly(each, steps=20)
    assert have_equal_weights(model, eager)


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"discrete": True}, {}, "needs continuous actions"),
        ({}, {"history": 2}, "neither a history"),
        ({}, {"encoder": nn.Linear(3, 3)}, "nor a custom encoder"),
        ({}, {"chunk": 25}, "an observation 25 steps after"),
        ({}, {"flow_share": 1}, "flow_share must be below 1"),
    ],
)
def test_invalid_input_raises(fields, options, message):
    data = make_random_dataset(**fields)
    with pytest.raises(ValueError, match=message):
        fit_quickly(make_lpd(data, **options), data, 4)


def test_without_zuko_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "zuko", None)
    with pytest.raises(ValueError, match=r"pip install .*\[lpd\]"):
        make_lpd()
