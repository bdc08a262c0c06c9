"""Evaluation and online training step an environment with members of its action space."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rvs_fast
from tests.support.synthetic_datasets import fit_quickly, make_random_dataset, make_small_model

ACTION_SPACES = [
    spaces.Box(-1, 1, (2, 2)),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([3, 4], start=[1, -2]),
    spaces.MultiDiscrete([100, 100]),
    spaces.MultiBinary(3),
]


class StrictEnv(gym.Env):
    observation_space = spaces.Box(-9, 9, (3,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.np_random.normal(size=3), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.step_count += 1
        return self.np_random.normal(size=3), np.sum(action), False, self.step_count == 5, {}


def make_dataset(action_space):
    sampler = copy.deepcopy(action_space)
    sampler.seed(0)
    actions = np.array([sampler.sample() for _ in range(200)])
    return make_random_dataset(actions=actions, action_space=action_space)


@pytest.mark.parametrize("action_space", ACTION_SPACES, ids=str)
@pytest.mark.parametrize("sample", [False, True])
def test_evaluate_steps_with_members_of_the_space(action_space, sample):
    model = make_small_model("BC", make_dataset(action_space))
    result = rvs_fast.evaluate(model, lambda: StrictEnv(action_space), episodes=2, sample=sample)
    assert result.lengths.tolist() == [5, 5]


@pytest.mark.parametrize("action_space", ACTION_SPACES[:3], ids=str)
def test_the_action_error_is_zero_for_a_policy_that_reproduces_the_dataset(action_space):
    constant = np.repeat(np.asarray(action_space.sample())[None], 200, axis=0)
    data = make_random_dataset(actions=constant, action_space=action_space)
    history = fit_quickly(make_small_model("BC", data), data, 60, held_out=0.2, learning_rate=0.05)
    assert history.rows[-1]["action_error"] == 0


@pytest.mark.parametrize(
    ("algorithm", "action_space"),
    [("UBER", ACTION_SPACES[0]), *(("MSCP", each) for each in ACTION_SPACES[:3])],
    ids=str,
)
def test_fit_online_steps_with_members_of_the_space(algorithm, action_space):
    goal_options = dict(action_space=action_space, goal=np.zeros(3)) if algorithm == "MSCP" else {}
    model = make_small_model(algorithm, make_dataset(action_space), warm_up=5, **goal_options)
    settings = dict(batch_size=8, eval_episodes=1, progress=False, use_graph=False)
    history = rvs_fast.fit_online(model, lambda: StrictEnv(action_space), 12, **settings)
    assert np.isfinite(history.rows[-1]["loss"])


@pytest.mark.parametrize(
    ("dataset_space", "env_space"),
    [
        (spaces.Box(0, 2, (2,)), spaces.MultiDiscrete([3, 3])),
        (spaces.Discrete(3), spaces.Discrete(3, start=-1)),
        (spaces.Discrete(3, start=-1), spaces.Discrete(3)),
        (spaces.MultiDiscrete([3, 4]), spaces.MultiDiscrete([4, 3])),
    ],
    ids=str,
)
def test_incompatible_action_space_raises(dataset_space, env_space):
    model = make_small_model("BC", make_dataset(dataset_space))
    with pytest.raises(ValueError, match="The environment's actions are"):
        rvs_fast.evaluate(model, lambda: StrictEnv(env_space))


def test_evaluate_scores_the_actions_that_predict_returns_for_a_chunking_policy():
    pytest.importorskip("zuko")
    model, env = make_small_model("LPD", chunk=3), gym.make("Pendulum-v1", max_episode_steps=10)
    expected = []
    for seed in range(3):
        observation, state, total = env.reset(seed=seed)[0], None, 0.0
        for _ in range(10):
            action, state = model.predict(observation, state)
            observation, reward, *_ = env.step(action)
            total += reward
        expected.append(total)
    result = rvs_fast.evaluate(model, "Pendulum-v1", episodes=3, num_envs=2, max_episode_steps=10)
    assert result.returns.tolist() == pytest.approx(expected)
