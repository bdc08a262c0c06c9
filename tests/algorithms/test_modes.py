"""A greedy action lies in one mode of the demonstrated actions, never between two."""

import numpy as np
import pytest

import rvs_fast
from rvs_fast import BC, RBC, RCP, RWR, IRvS

slow = pytest.mark.slow
COMPONENTS_COLLAPSE = pytest.mark.xfail(
    strict=True, reason="On so few effective samples, one component covers both modes."
)


def make_bimodal_dataset(action_dim, mode, action_range):
    """Where observation[0] > 0, action[0] is ±`mode`. All else spans ±`action_range`."""
    rng = np.random.default_rng(0)
    observations, signs = rng.uniform(-1, 1, (4000, 3)), rng.choice([-1, 1], 4000)
    actions = action_range * observations[:, 1:2] * (-1) ** np.arange(action_dim)
    actions[:, 0] = np.where(observations[:, 0] > 0, mode * signs, actions[:, 0])
    actions += rng.normal(0, 0.02 * action_range, actions.shape)
    return rvs_fast.Dataset.from_arrays(
        observations, actions, rng.normal(size=4000), episode_ends=range(50, 4001, 50)
    )


@pytest.mark.parametrize(
    ("algorithm", "action_dim", "mode", "action_range", "steps"),
    [
        (BC, 1, 0.3, 1, 1000),
        (BC, 6, 0.5, 1, 1000),
        (RBC, 6, 0.5, 1, 1000),
        (IRvS, 1, 0.3, 1, 1500),
        pytest.param(RBC, 1, 0.3, 1, 1500, marks=slow),
        pytest.param(RWR, 6, 0.5, 1, None, marks=[slow, COMPONENTS_COLLAPSE]),
        pytest.param(RCP, 6, 0.5, 1, None, marks=slow),
        pytest.param(IRvS, 6, 0.5, 1, None, marks=slow),
        pytest.param(BC, 2, 1, 4, None, marks=slow),
        pytest.param(IRvS, 2, 1, 4, None, marks=slow),
        pytest.param(BC, 12, 0.3, 1, None, marks=slow),
    ],
)
def test_greedy_action_is_near_a_mode(algorithm, action_dim, mode, action_range, steps):
    data = make_bimodal_dataset(action_dim, mode, action_range)
    model = algorithm.from_dataset(data, seed=0)
    rvs_fast.fit(model, data, steps, progress=False)
    observations = np.random.default_rng(1).uniform([0.1, -1, -1], 1, (500, 3))
    errors = abs(abs(model.act(observations)[:, 0]) - mode)
    assert np.mean(errors < 0.1 * action_range) >= 0.99


@pytest.mark.parametrize("algorithm", [BC, IRvS])
def test_greedy_action_averages_within_a_wide_mode(algorithm):
    rng = np.random.default_rng(0)
    observations = rng.uniform(-1, 1, (4000, 2))
    actions = 0.3 * observations + rng.uniform(-0.5, 0.5, (4000, 2))
    data = rvs_fast.Dataset.from_arrays(observations, actions, episode_ends=range(50, 4001, 50))
    model = algorithm.from_dataset(data, seed=0)
    rvs_fast.fit(model, data, 400, progress=False)
    best_only = algorithm.from_dataset(data, mode_radius=0)
    best_only.load_state_dict(model.state_dict())
    averaged_error, best_error = (
        abs(policy.act(observations[:200]) - 0.3 * observations[:200]).mean()
        for policy in (model, best_only)
    )
    assert averaged_error < 0.7 * best_error
