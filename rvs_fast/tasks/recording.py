"""Recording a behavior policy's episodes as a dataset."""

from collections.abc import Callable
from contextlib import closing
from typing import Any

import gymnasium as gym
import numpy as np

from rvs_fast.data.dataset import Dataset
from rvs_fast.validation import check_count

BehaviorPolicy = Callable[[np.ndarray], Any]


def record(
    env: str | Callable[[], gym.Env],
    make_policy: Callable[[np.random.Generator], BehaviorPolicy],
    episodes: int,
    seed: int = 0,
) -> Dataset:
    """Roll out behavior policies. Actions in a `Box` space are clipped to its bounds.

    Args:
        env: A Gymnasium id, or a function that creates an environment.
        make_policy: Called before each episode with the random generator. Returns a function
            from an observation to an action.
        episodes: The number of episodes.
        seed: Seeds that generator, which also seeds the environment.

    Returns:
        The episodes, with their final observations.

    Raises:
        ValueError: If `episodes` is not a positive integer.
    """
    check_count(episodes, "episodes")
    generator = np.random.default_rng(seed)
    transitions, final_observations = [], []
    with closing(env() if callable(env) else gym.make(env)) as instance:
        space = instance.action_space
        box = space if isinstance(space, gym.spaces.Box) else None
        for _ in range(episodes):
            policy, done = make_policy(generator), False
            # Disjoint from the seeds that evaluation uses.
            env_seed = int(generator.integers(2**31, 2**32))
            observation = np.array(instance.reset(seed=env_seed)[0])
            while not done:
                action = policy(observation)
                if box is not None:
                    action = np.clip(action, box.low, box.high).astype(box.dtype)
                next_observation, reward, terminated, truncated, _ = instance.step(action)
                transitions.append((observation, action, reward, terminated, truncated))
                observation, done = np.array(next_observation), terminated or truncated
            final_observations.append(observation)
    return Dataset.from_arrays(
        *map(np.array, zip(*transitions, strict=True)),
        final_observations=np.array(final_observations),
        action_space=space,
        env_id=None if callable(env) else env,
        name="recording" if callable(env) else env,
    )
