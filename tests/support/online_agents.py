"""A point-mass environment, and small UBER and MSCP agents for it."""

import functools
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest

import rvs_fast
from rvs_fast.tasks import record

BOTH_AGENTS = pytest.mark.parametrize("name", ["uber", "mscp"])
GOAL = np.array([0.8, -0.8])


class PlaneEnv(gym.Env):
    """Moves by a twentieth of the action for 30 steps, with a reward of minus the goal distance."""

    observation_space = gym.spaces.Box(-1, 1, (2,), np.float64)
    action_space = gym.spaces.Box(-2, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # One array, mutated in place, as in some simulators.
        self.position, self.steps = self.np_random.uniform(-0.5, 0.5, 2), 0
        return self.position, {}

    def step(self, action):
        np.clip(self.position + action / 20, -1, 1, out=self.position)
        self.steps += 1
        return self.position, -np.linalg.norm(self.position - GOAL), False, self.steps == 30, {}


@functools.cache
def get_plane_dataset():
    """Each episode drifts in a random direction. There are no rewards."""

    def make_drift_policy(generator):
        direction = generator.uniform(-2, 2, 2)
        return lambda _: direction + generator.normal(0, 0.3, 2)

    return replace(record(PlaneEnv, make_drift_policy, 200), rewards=None, returns=None)


def make_agent(name, **options):
    options = dict(seed=0, width=16, warm_up=20) | options
    if name == "uber":
        return rvs_fast.UBER.from_dataset(get_plane_dataset(), **dict(behaviours=3) | options)
    goal_options = dict(action_space=PlaneEnv.action_space, goal=GOAL, horizon=5)
    return rvs_fast.MSCP.from_dataset(
        replace(get_plane_dataset(), actions=None), **goal_options | options
    )


def fit_online_quickly(model, steps=60, env=PlaneEnv, **settings):
    defaults = dict(batch_size=16, eval_episodes=1, progress=False)
    defaults["data"] = get_plane_dataset() if model.name == "mscp" else None
    return rvs_fast.fit_online(model, env, steps, **defaults | settings)
