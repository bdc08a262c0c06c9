"""Environments with each kind of observation and action, and a policy for each.

Their returns depend on the seed and on every action, so two evaluators agree only if both give
the policy the same inputs.
"""

from functools import partial

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import rvs_fast
from rvs_fast.algorithms import D2D_ALGORITHMS, get_algorithm_class
from rvs_fast.data.observations import flatten_observation

EPISODES = 3
# By name: the space, the observation of a state, and the layout that a dataset would have.
OBSERVATION_TYPES = {
    "vector": (Box(-9, 9, (3,), np.float64), lambda state: state, None),
    "number": (Box(-9, 9, (1,), np.float64), lambda state: state[:1], None),
    "index": (
        Discrete(3),
        lambda state: state.argmax(),
        [{"path": [], "shape": [], "categories": 3, "start": 0}],
    ),
    "dict": (
        Dict(z=Box(-9, 9, (2,), np.float64), a=Discrete(3)),
        lambda state: {"z": state[:2], "a": state.argmax()},
        [{"path": ["z"], "shape": [2]}, {"path": ["a"], "shape": [], "categories": 3, "start": 0}],
    ),
    "tuple": (
        Tuple([Box(-9, 9, (2,), np.float64), Box(-9, 9, (1,), np.float64)]),
        lambda state: (state[:2], state[2:]),
        [{"path": [0], "shape": [2]}, {"path": [1], "shape": [1]}],
    ),
}


class RandomStateEnv(gym.Env):
    def __init__(self, observation_type, discrete):
        self.observation_space, self.observe, _ = OBSERVATION_TYPES[observation_type]
        self.action_space = Discrete(3) if discrete else Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.remaining_steps = (
            self.np_random.normal(size=3),
            self.np_random.integers(6, 12),
        )
        return self.observe(self.state), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = float(np.sum(action) * self.state.sum() + np.sum(np.square(action)))
        self.state, self.remaining_steps = self.np_random.normal(size=3), self.remaining_steps - 1
        return self.observe(self.state), reward, bool(self.remaining_steps == 0), False, {}


def list_cases(*observations):
    """List (algorithm, discrete, observation_type, history) tuples."""
    actions = (False, True)
    every_algorithm = [
        (name, discrete, "vector", 1) for name in D2D_ALGORITHMS for discrete in actions
    ]
    return every_algorithm + [
        ("rcp", discrete, observation_type, history)
        for discrete in actions
        for observation_type in ("vector", *observations)
        for history in (1, 3)
        if (observation_type, history) != ("vector", 1)
    ]


def prepare_case(name, discrete, observation_type, history):
    """Return a policy, its environment factory, and the returns from `evaluate`."""
    make_env, layout = (
        partial(RandomStateEnv, observation_type, discrete),
        OBSERVATION_TYPES[observation_type][2],
    )
    rng = np.random.default_rng(0)
    states = rng.normal(size=(256, 3))
    rows = [
        flatten_observation(OBSERVATION_TYPES[observation_type][1](state), layout)
        for state in states
    ]
    actions = states.argmax(1) if discrete else states[:, :2].clip(-2, 2)
    rewards = rng.normal(size=256)
    data = rvs_fast.Dataset.from_arrays(
        np.array(rows), actions, rewards, np.ones(256, bool), observation_layout=layout
    )
    model = get_algorithm_class(name).from_dataset(data, seed=0, width=16, history=history)
    rvs_fast.fit(model, data, 30, batch_size=32, learning_rate=1e-2, progress=False)
    inputs = data.observations[:60].reshape(-1, *model.spaces.input_shape)
    assert len(np.unique(model.act(inputs), axis=0)) > 1
    return model, make_env, rvs_fast.evaluate(model, make_env, episodes=EPISODES).returns


def stack_frames(env, model):
    history = model.spaces.history
    return env if history == 1 else gym.wrappers.FrameStackObservation(env, history)
