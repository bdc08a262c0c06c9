"""The benchmarks' synthetic dataset, and models trained on it."""

import functools
from typing import NamedTuple

import numpy as np
import torch

import rvs_fast

OBSERVATION_DIM = 17


@functools.cache
def get_dataset(action_dim=6, episode_count=400, episode_length=50):
    """Return a cached dataset whose episodes each follow one of two random policies, with noise.

    The reward is the negative mean squared error from the good policy's action.
    """
    rng = np.random.default_rng(0)
    step_count = episode_count * episode_length
    observations = rng.standard_normal((step_count, OBSERVATION_DIM), np.float32)
    hidden = np.tanh(observations @ rng.normal(0, OBSERVATION_DIM**-0.5, (OBSERVATION_DIM, 32)))
    good_actions, poor_actions = (
        np.tanh(hidden @ rng.normal(0, 0.3, (32, action_dim))) for _ in range(2)
    )
    is_good = np.repeat(rng.random(episode_count) < 0.5, episode_length)
    noise = rng.normal(0, 0.15, good_actions.shape)
    actions = np.where(is_good[:, None], good_actions, poor_actions) + noise
    return rvs_fast.Dataset.from_arrays(
        observations,
        actions.clip(-1, 1).astype(np.float32),
        -np.square(actions - good_actions).mean(axis=1),
        truncations=np.arange(step_count) % episode_length == episode_length - 1,
    )


@functools.cache
def get_model(algorithm="IRvS", action_dim=6, trained=True, **options):
    """Return a cached policy, trained for 1,000 steps if `trained`. Copy it before changing it."""
    data = get_dataset(action_dim)
    model = getattr(rvs_fast, algorithm).from_dataset(data, seed=0, **options)
    if trained:
        rvs_fast.fit(model, data, 1000, progress=False)
    return model


class HeadSpec(NamedTuple):
    """The shape of an IRvS energy head, and whether it is trained.

    Training affects speed: in an untrained head, more ReLU units switch state along a chain.
    """

    dim: int = 7
    width: int = 128
    depth: int = 2
    trained: bool = True

    def __str__(self):
        shape = f"{self.dim} coordinates, {self.depth} × {self.width}"
        return shape if self.trained else f"{shape}, fresh"

    def build_inputs(self, state_count, point_count):
        """Build the inputs of `ops.langevin` or `ops.infonce`.

        Returns:
            The `EnergyHead`, its context `[state_count, depth, width]`, and points
            `[state_count, point_count, dim]` drawn uniformly from [-1, 1].
        """
        model = get_model("IRvS", self.dim - 1, self.trained, width=self.width, depth=self.depth)
        observations = torch.tensor(get_dataset(self.dim - 1).observations[:state_count])
        with torch.no_grad():
            context = model.compute_conditioning(model.compute_features(observations))[0]
        generator = torch.Generator().manual_seed(0)
        points = torch.rand(state_count, point_count, self.dim, generator=generator)
        return model.head, context.contiguous(), 2 * points - 1
