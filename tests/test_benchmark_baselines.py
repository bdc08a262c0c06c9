"""The benchmarks' eager baselines compute what the package computes, and run none of its code."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import rvs_fast
from benchmarks.baselines import explicit_baseline, torch_baseline
from tests.support.synthetic_datasets import fit_quickly, make_random_dataset, make_small_model


def run_without_package_code(function):
    package_directory, package_calls = str(Path(rvs_fast.__file__).parent), set()

    def record_call(frame, event, argument):
        if frame.f_code.co_filename.startswith(package_directory):
            package_calls.add(frame.f_code.co_qualname)

    sys.setprofile(record_call)
    try:
        result = function()
    finally:
        sys.setprofile(None)
    assert not package_calls
    return result


@pytest.fixture
def data():
    generator = np.random.default_rng(1)
    observations = generator.normal(3, 2, (200, 3)).astype(np.float32)
    return make_random_dataset(
        observations=observations, actions=generator.uniform(-2, 2, (200, 2))
    )


@pytest.mark.parametrize("algorithm", ["IRvS", "RWR", "RCP", "RBC"])
def test_eager_act_is_plain_pytorch_and_matches_act(algorithm, data):
    model, observations = make_small_model(algorithm, data), data.observations[:32].copy()
    fit_quickly(model, data, 30)
    if algorithm == "IRvS":
        act = torch_baseline.build_irvs_act(model, observations, compiled=False, dtype="float32")
    else:
        act = explicit_baseline.build_act(model, observations)
    assert np.median(abs(run_without_package_code(act) - model.act(observations))) < 1e-4


@pytest.mark.parametrize("algorithm", ["RWR", "RCP", "RBC"])
def test_eager_step_is_plain_pytorch_and_matches_the_loss_and_gradients(algorithm, data):
    model = make_small_model(algorithm, data)
    run_without_package_code(explicit_baseline.build_step(model, data, 16, 1e-3))
    baseline = explicit_baseline.EagerPolicy(model)
    batch = [torch.tensor(field, dtype=torch.float32) for field in data[:32]]
    actual, expected = baseline(*batch), model(*batch)
    (actual + expected).backward()
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(baseline.actor[0].weight.grad.T, model.actor.weight0.grad)
