"""The didactic task of the D2D paper's section 4.1."""

from typing import Any

import gymnasium as gym
import numpy as np

from rvs_fast.data.dataset import Dataset
from rvs_fast.tasks.recording import BehaviorPolicy, record

ENV_ID = "rvs_fast/TwoTargets-v0"
TARGETS, REWARDS = np.array([[5.0, 5.0], [5.0, -5.0]]), (1.0, -1.0)
TARGET_RADIUS, TIME_LIMIT = 0.75, 20


class TwoTargets(gym.Env[np.ndarray, np.ndarray]):
    """From (0, 0), each step moves one unit at an angle in [−π/2, π/2].

    Reaching the target at +π/4 earns 1, and the one at −π/4 earns −1. Either ends the episode.
    """

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Box(-TIME_LIMIT, TIME_LIMIT, (2,))
        self.action_space = gym.spaces.Box(-np.pi / 2, np.pi / 2, (1,))
        self.position = np.zeros(2)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. Returns the observation and an empty info dictionary."""
        super().reset(seed=seed)
        self.position = np.zeros(2)
        return self.position.astype(np.float32), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Apply `action`. Returns Gymnasium's five-tuple."""
        angle = np.clip(action[0], -np.pi / 2, np.pi / 2)
        self.position += np.cos(angle), np.sin(angle)
        reached = np.linalg.norm(TARGETS - self.position, axis=1) < TARGET_RADIUS
        reward, terminated = float(reached @ REWARDS), bool(reached.any())
        return self.position.astype(np.float32), reward, terminated, False, {}


def record_two_targets(episodes: int = 400, seed: int = 0, good_share: float = 0.5) -> Dataset:
    """Record episodes that each move, with noise, toward a target that is not in the observation.

    Args:
        episodes: The number of episodes.
        seed: Fixes the targets and the noise.
        good_share: The probability that an episode's target is the one with reward 1.

    Returns:
        A dataset for "rvs_fast/TwoTargets-v0".
    """

    def make_policy(generator: np.random.Generator) -> BehaviorPolicy:
        target = TARGETS[int(generator.random() >= good_share)]
        return lambda position: np.arctan2(*(target - position)[::-1]) + generator.normal(0, 0.1, 1)

    return record(ENV_ID, make_policy, episodes, seed)


gym.register(ENV_ID, f"{__name__}:TwoTargets", max_episode_steps=TIME_LIMIT)
