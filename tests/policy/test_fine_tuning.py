"""`fit` on a dataset with wider ranges keeps what was learned, and learns the rest."""

import copy

import numpy as np
import pytest

import rvs_fast
from rvs_fast.policy.fine_tuning import extend_scalers
from tests.support.synthetic_datasets import (
    EVERY_ALGORITHM,
    fit_quickly,
    have_equal_weights,
    make_random_dataset,
    make_small_model,
)

OLD_OBSERVATIONS = np.linspace(-0.45, 0.45, 19)[:, None]


def make_data(low, high, reward=1.0, **fields):
    """The action equals the observation."""
    rng = np.random.default_rng(0)
    values = rng.uniform(low, high, (200, 1))
    rewards = reward * rng.normal(1, 0.1, 200)
    return make_random_dataset(observations=values, actions=values, rewards=rewards, **fields)


def train_policy(model, data, steps=300):
    fit_quickly(model, data, steps, batch_size=64, learning_rate=0.01)
    return model


@EVERY_ALGORITHM
def test_loaded_policy_learns_actions_beyond_its_first_range(algorithm, tmp_path):
    narrow = make_data(-0.5, 0.5)
    train_policy(make_small_model(algorithm, narrow, width=32), narrow, 100).save(
        tmp_path / "policy"
    )
    model = train_policy(rvs_fast.load_policy(tmp_path / "policy"), make_data(-1, 1), 400)
    observations = np.array([[-0.95], [0.2], [0.95]])
    np.testing.assert_allclose(model.act(observations), observations, atol=0.07)


@pytest.mark.parametrize("algorithm", ["IRvS", "RCP", "RBC", "RWR", "IQL", "LPD", "UBER"])
def test_extending_the_ranges_keeps_the_actions(algorithm):
    options = {"LPD": dict(chunk=2, flow_width=8), "UBER": dict(behaviours=2)}.get(algorithm, {})
    if algorithm == "LPD":
        pytest.importorskip("zuko")
    act_kwargs = {"candidate": 0} if algorithm == "UBER" else {}
    narrow = make_data(-0.5, 0.5)
    model = train_policy(make_small_model(algorithm, narrow, **options), narrow)
    before = model.act(OLD_OBSERVATIONS, **act_kwargs)
    extend_scalers(model, make_data(-0.5, 2, reward=1.5))
    assert model.preprocessor.action_scaler.high > 1.9
    assert np.abs(model.act(OLD_OBSERVATIONS, **act_kwargs) - before).mean() < 0.02


def test_extending_the_ranges_keeps_energies_and_values():
    narrow = make_data(-0.5, 0.5)
    irvs, iql = make_small_model("IRvS", narrow), make_small_model("IQL", narrow)
    energies, values = irvs.energy(*narrow[:]), iql.compute_action_values(narrow)
    for model in irvs, iql:
        extend_scalers(model, make_data(-3, 0.5, reward=-2))
    assert irvs.preprocessor.return_scaler.low < 0
    np.testing.assert_allclose(irvs.energy(*narrow[:]), energies, atol=1e-5)
    np.testing.assert_allclose(iql.compute_action_values(narrow), values, rtol=1e-5)


def test_data_inside_the_ranges_changes_nothing():
    observations = make_random_dataset().observations.copy()
    observations[3, 0] = 1e6
    data = make_random_dataset(observations=observations)
    model = make_small_model(data=data)
    original = copy.deepcopy(model)
    for subset in data, data.select([0, 4]):
        extend_scalers(model, subset)
    assert have_equal_weights(model, original)


def test_dataset_bounds_widen_and_explicit_bounds_do_not():
    narrow = make_data(-0.5, 0.5, action_bounds=(-0.5, 0.5))
    inherited, explicit = (
        make_small_model("BC", narrow),
        make_small_model("BC", narrow, action_bounds=(-0.5, 0.5)),
    )
    for model, expected in (inherited, 0.9), (explicit, 0.5):
        train_policy(model, make_data(-1, 1, action_bounds=(-1, 1)))
        assert model.act(np.array([0.9]))[0] == pytest.approx(expected, abs=0.05)
    assert inherited.spaces.action_bounds == [[-1], [1]]


@pytest.mark.parametrize("scale", [0, 1e-7], ids=["constant", "noise"])
def test_column_that_becomes_informative_is_learned(scale):
    wide = make_data(-1, 1)
    first = make_random_dataset(
        observations=scale * make_random_dataset().observations[:, :1], actions=wide.actions
    )
    model = train_policy(train_policy(make_small_model("BC", first, components=1), first, 20), wide)
    np.testing.assert_allclose(model.act(OLD_OBSERVATIONS), OLD_OBSERVATIONS, atol=0.05)
