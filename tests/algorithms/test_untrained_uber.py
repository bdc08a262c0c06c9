"""A UBER has no default action until it has been trained online."""

import numpy as np
import pytest

import rvs_fast
from tests.support.online_agents import PlaneEnv, fit_online_quickly, get_plane_dataset, make_agent
from tests.support.synthetic_datasets import fit_quickly

OBSERVATION = np.zeros(2)


def test_act_raises_until_fit_online_has_run(tmp_path):
    model = make_agent("uber")
    fit_quickly(model, get_plane_dataset(), 3)
    model.save(tmp_path / "policy.safetensors")
    for untrained in model, rvs_fast.load_policy(tmp_path):
        with pytest.raises(ValueError, match="not been trained online"):
            untrained.act(OBSERVATION)
        assert untrained.act(OBSERVATION, candidate=1).shape == (2,)
    fit_online_quickly(model, 10)  # Shorter than the warm-up and than one episode.
    np.testing.assert_array_equal(model.act(OBSERVATION), model.act(OBSERVATION, candidate=0))


def test_evaluation_raises_before_any_offline_step_is_spent():
    logged = []
    with pytest.raises(ValueError, match="not been trained online"):
        fit_quickly(
            make_agent("uber"),
            get_plane_dataset(),
            env=PlaneEnv,
            callback=lambda _, row: logged.append(row),
        )
    assert not logged
