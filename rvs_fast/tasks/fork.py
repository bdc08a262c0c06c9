"""A task that requires trajectory stitching: no single episode contains its best route."""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rvs_fast.data.dataset import Dataset
from rvs_fast.data.transforms import concatenate_datasets
from rvs_fast.tasks.recording import BehaviorPolicy, record

ENV_ID = "rvs_fast/Fork-v0"
STARTS = np.array([[-1.0, 0.0], [0.0, 1.0], [-1.0, 0.0]])
ENDS, REWARDS = np.array([[1.0, 0.0], [0.0, -1.0], [-1.0, 1.0]]), np.array([0.0, 1.0, 0.6])
STEP_SIZE, GOAL_RADIUS, TIME_LIMIT = 0.1, 0.1, 60


class Fork(gym.Env[np.ndarray, np.ndarray]):
    """A point that terminates at (1, 0) with reward 0, (−1, 1) with 0.6, or (0, −1) with 1.

    Args:
        start: The initial position.
    """

    def __init__(self, start: tuple[float, float] = (-1.0, 0.0)) -> None:
        self.observation_space = gym.spaces.Box(-8, 8, (2,))
        self.action_space = gym.spaces.Box(-1, 1, (2,))
        self.start, self.position = np.array(start), np.array(start)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. Returns the observation and an empty info dictionary."""
        super().reset(seed=seed)
        self.position = self.start
        return self.position.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Apply `action`. Returns Gymnasium's five-tuple."""
        self.position = self.position + STEP_SIZE * np.clip(action, -1, 1)
        reached = np.linalg.norm(ENDS - self.position, axis=1) < GOAL_RADIUS
        reward, terminated = float(reached @ REWARDS), bool(reached.any())
        return self.position.astype(np.float32), reward, terminated, False, {}


def record_fork(episodes_per_route: int = 200, seed: int = 0) -> Dataset:
    """Record three straight routes, of which a policy must stitch two.

    The route with reward 1 starts at (0, 1), and crosses the route with reward 0 at the origin.

    Args:
        episodes_per_route: The number of episodes on each route.
        seed: Fixes the action noise.

    Returns:
        A dataset for "rvs_fast/Fork-v0".
    """

    def make_policy(end: np.ndarray, generator: np.random.Generator) -> BehaviorPolicy:
        return lambda xy: (end - xy) / np.linalg.norm(end - xy) + generator.normal(0, 0.2, 2)

    routes = [
        record(
            partial(gym.make, ENV_ID, start=tuple(start)),
            partial(make_policy, end),
            episodes_per_route,
            len(ENDS) * seed + index,
        )
        for index, (start, end) in enumerate(zip(STARTS, ENDS, strict=True))
    ]
    return replace(concatenate_datasets(routes), env_id=ENV_ID, name=ENV_ID)


gym.register(ENV_ID, f"{__name__}:Fork", max_episode_steps=TIME_LIMIT)
