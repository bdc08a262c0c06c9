from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import rvs_fast
from tests.support.online_agents import (
    GOAL,
    PlaneEnv,
    fit_online_quickly,
    get_plane_dataset,
    make_agent,
)
from tests.support.synthetic_datasets import fit_quickly, have_equal_weights


def test_pretraining_on_states_accelerates_goal_reaching():
    options = dict(width=32, warm_up=100, discount=0.9, target_rate=0.05, online_rate=3e-3)
    model, baseline = make_agent("mscp", **options), make_agent("mscp", **options)
    fit_quickly(model, get_plane_dataset(), 600, batch_size=64, learning_rate=3e-3)
    states = np.random.default_rng(0).uniform(-0.5, 0.5, (200, 2))
    for goal in GOAL, -GOAL:
        before, after = (
            np.linalg.norm(s - goal, axis=1) for s in (states, model.subgoal(states, goal))
        )
        assert (after < before - 0.1).mean() > 0.8
    fit_online_quickly(model, 900, batch_size=64)
    fit_online_quickly(baseline, 900, batch_size=64, data=None)
    scores = [rvs_fast.evaluate(each, PlaneEnv, episodes=10).mean for each in (model, baseline)]
    assert scores[0] > scores[1] + 5


def test_the_goal_is_saved_and_can_be_replaced(tmp_path):
    model, observations = make_agent("mscp"), get_plane_dataset().observations[:2]
    model.save(tmp_path / "policy.safetensors")
    loaded = rvs_fast.load_policy(tmp_path)
    for _ in range(5):  # Until `act` replays a graph.
        np.testing.assert_array_equal(loaded.act(observations), model.act(observations, goal=GOAL))
    loaded.set_goal(-GOAL)
    each = model.act(observations, goal=np.stack([GOAL, -GOAL]))
    assert np.array_equal(loaded.act(observations)[1], each[1])
    assert not np.array_equal(loaded.act(observations)[0], each[0])


def test_pretraining_resumes_bit_for_bit(tmp_path):
    uninterrupted, stopped, resumed = (make_agent("mscp") for _ in range(3))
    fit_quickly(uninterrupted, get_plane_dataset(), 250)
    fit_quickly(stopped, get_plane_dataset(), 250, out=tmp_path, callback=lambda *_: True)
    fit_quickly(resumed, get_plane_dataset(), 250, out=tmp_path, resume=True)
    assert have_equal_weights(uninterrupted, resumed)


def test_discrete_actions():
    class DiscretePlaneEnv(gym.ActionWrapper):
        def __init__(self):
            super().__init__(PlaneEnv())
            self.action_space = gym.spaces.Discrete(4)

        def action(self, action):
            return np.array([[2, 0], [0, 2], [-2, 0], [0, -2]])[action]

    model = make_agent("mscp", action_space=DiscretePlaneEnv().action_space)
    assert np.isfinite(fit_online_quickly(model, env=DiscretePlaneEnv).rows[-1]["loss"])
    assert model.act(np.zeros(2)) in range(4)


def test_invalid_input_raises():
    calls = {
        "pass action_space": lambda: make_agent("mscp", action_space=None),
        "finite": lambda: make_agent("mscp", action_space=gym.spaces.Box(-np.inf, np.inf, (2,))),
        r"goal must have shape \[2\]": lambda: make_agent("mscp", goal=[1.0, 2, 3]),
        "no history": lambda: make_agent("mscp", history=2),
        "has no goal": lambda: make_agent("mscp", goal=None).act(np.zeros(2)),
        "one for each": lambda: make_agent("mscp").act(np.zeros((3, 2)), goal=np.zeros((2, 2))),
    }
    for message, call in calls.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_a_goal_and_a_subgoal_keep_their_precision_at_a_large_offset():
    offset, data = 1.7e9, get_plane_dataset()
    shifted = replace(
        data,
        observations=data.observations + offset,
        final_observations=data.final_observations + offset,
    )
    settings = dict(action_space=PlaneEnv.action_space, seed=0, width=16)
    model = rvs_fast.MSCP.from_dataset(shifted, goal=GOAL + offset, **settings)
    expected = rvs_fast.MSCP.from_dataset(data, goal=GOAL, **settings)
    states = data.observations[:5]
    np.testing.assert_allclose(
        model.subgoal(states + offset) - offset, expected.subgoal(states), atol=1e-4
    )
