"""Small random datasets and models, for tests of everything but learning."""

import numpy as np
import pytest

import rvs_fast
from rvs_fast.algorithms import D2D_ALGORITHMS

EVERY_ALGORITHM = pytest.mark.parametrize("algorithm", D2D_ALGORITHMS.values())
BOTH_ACTION_TYPES = pytest.mark.parametrize(
    "discrete", [False, True], ids=["continuous", "discrete"]
)


def make_random_dataset(discrete=False, **fields):
    """Ten episodes of noise, shaped like Pendulum's, or like CartPole's if `discrete`."""
    rng = np.random.default_rng(0)
    arrays = dict(
        observations=rng.normal(3, 2, (200, 4 if discrete else 3)),
        actions=rng.integers(2, size=200) if discrete else rng.uniform(-2, 2, (200, 1)),
        rewards=rng.normal(size=200),
        truncations=np.arange(200) % 20 == 19,
    )
    return rvs_fast.Dataset.from_arrays(**arrays | fields)


def make_small_model(algorithm="IRvS", data=None, **options):
    defaults = dict(seed=0, width=16, encoder=(16,))
    data = make_random_dataset() if data is None else data
    return getattr(rvs_fast, algorithm).from_dataset(data, **defaults | options)


def fit_quickly(model, data=None, steps=200, **settings):
    data = make_random_dataset() if data is None else data
    return rvs_fast.fit(model, data, steps, **dict(batch_size=16, progress=False) | settings)


def have_equal_weights(a, b):
    first, second = a.state_dict(), b.state_dict()
    return first.keys() == second.keys() and all(first[name].equal(second[name]) for name in first)
