"""Episodes of mixed quality in Gymnasium's Pendulum."""

import numpy as np

from rvs_fast.data.dataset import Dataset
from rvs_fast.tasks.recording import BehaviorPolicy, record


def record_pendulum(episodes: int = 300, seed: int = 0) -> Dataset:
    """Record a noisy swing-up controller whose gain is too low or negative in 80% of episodes.

    Args:
        episodes: The number of episodes, of 200 steps each.
        seed: Fixes the initial states, gains and noise.

    Returns:
        A dataset for "Pendulum-v1".
    """

    def make_policy(generator: np.random.Generator) -> BehaviorPolicy:
        gain = 1.0 if generator.random() < 0.2 else generator.uniform(-0.3, 0.3)
        return lambda observation: gain * _compute_torque(observation) + generator.normal(0, 0.2, 1)

    return record("Pendulum-v1", make_policy, episodes, seed)


def _compute_torque(observation: np.ndarray) -> float:
    """Pump energy toward that of the upright equilibrium, and balance once near the top."""
    cosine, sine, speed = observation.tolist()
    if cosine > 0.85:
        torque = -10 * np.arctan2(sine, cosine) - 2 * speed
    else:
        torque = speed * (15 * (1 - cosine) - speed**2 / 2)
    return min(max(torque, -2), 2)
