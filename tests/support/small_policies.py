"""Policies and datasets that are small enough for Triton's interpreter."""

import numpy as np
import pytest

import rvs_fast
from rvs_fast.algorithms import get_algorithm_class

ALGORITHMS = ["irvs", "rwr", "bc", "rcp", "rbc", "iql", "vem"]
every_algorithm = pytest.mark.parametrize("name", ALGORITHMS)
both_action_types = pytest.mark.parametrize("discrete", [False, True], ids=["box", "discrete"])


def make_small_dataset(discrete=False):
    rng = np.random.default_rng(0)
    actions = rng.integers(3, size=60) if discrete else rng.uniform(-1, 1, (60, 2))
    return rvs_fast.Dataset.from_arrays(
        rng.normal(size=(60, 3)), actions, rng.normal(size=60), np.arange(60) % 10 == 9
    )


def make_small_policy(name, device, discrete=False, **options):
    defaults = dict(seed=0, width=16, backend="triton")
    if name == "irvs":
        defaults |= dict(encoder=(16,), chain_steps=2, acting_steps=2, acting_chains=4, negatives=2)
    if name == "rbc":
        defaults |= dict(candidates=2)
    policy = get_algorithm_class(name).from_dataset(
        make_small_dataset(discrete), **defaults | options
    )
    return policy.to(device)
