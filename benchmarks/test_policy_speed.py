"""Training and inference of the D2D algorithms through the public API, with default options."""

import copy
from functools import partial
from itertools import cycle

import numpy as np
import pytest
import torch

import rvs_fast
from benchmarks import workloads
from benchmarks.baselines import explicit_baseline
from benchmarks.cases import BenchmarkCase

pytestmark = pytest.mark.headline

BATCH_SIZE, STEPS_PER_FIT = 256, 200
LEARNING_RATE = 1e-6  # Low enough that every case keeps its trained weights while it is timed.
EXPLICIT_ALGORITHMS = pytest.mark.parametrize("algorithm", ["RWR", "RCP", "RBC"])
ACT_BATCH_SIZES = pytest.mark.parametrize("batch_size", [1, 256])


def copy_model(algorithm):
    model = copy.deepcopy(workloads.get_model(algorithm))
    model.backend = "cpu"
    return model


def get_step_inputs(algorithm):
    return workloads.get_model(algorithm), workloads.get_dataset(), BATCH_SIZE, LEARNING_RATE


def build_custom_step(model):
    """Return one step of a user's own PyTorch training loop, on presampled batches."""
    data = workloads.get_dataset()
    optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True)
    batch_indices = np.random.default_rng(0).integers(len(data), size=(50, BATCH_SIZE))
    batches = cycle([[torch.tensor(field) for field in data[indices]] for indices in batch_indices])

    def run_step():
        optimizer.zero_grad()
        loss = model(*next(batches))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        return loss.detach()

    return run_step


def compare_steps(run_comparison, algorithm, equivalent_baselines, other_baselines):
    """Check that each equivalent baseline has the loss of `fit`, then time all cases."""
    fit = partial(
        rvs_fast.fit,
        copy_model(algorithm),
        workloads.get_dataset(),
        STEPS_PER_FIT,
        batch_size=BATCH_SIZE,
        learning_rate=LEARNING_RATE,
        progress=False,
    )
    expected_loss, custom_step = fit().rows[0]["loss"], build_custom_step(copy_model(algorithm))
    for name, run_step in (equivalent_baselines | {"custom loop": custom_step}).items():
        mean_loss = np.mean([float(run_step()) for _ in range(50)])
        assert mean_loss == pytest.approx(expected_loss, abs=0.1), name
    variants = {
        f"{algorithm}: step in fit": BenchmarkCase(fit, STEPS_PER_FIT),
        f"{algorithm}: step in your own loop": custom_step,
    }
    run_comparison(variants, equivalent_baselines | other_baselines, (1, "updates"))


def compare_actions(run_comparison, algorithm, observations, equivalent_baselines, other_baselines):
    """Check that each equivalent baseline returns the actions of `act`, then time all cases."""
    act = partial(copy_model(algorithm).act, observations)
    for name, baseline in equivalent_baselines.items():
        assert np.median(abs(baseline() - act())) < (0.05 if "bf16" in name else 0.002), name
    variants = {f"{algorithm}: act, batch {len(observations)}": act}
    run_comparison(variants, equivalent_baselines | other_baselines, (len(observations), "actions"))


def test_irvs_step(run_comparison, build_baselines):
    baselines = build_baselines("build_irvs_step", *get_step_inputs("IRvS"))
    compare_steps(run_comparison, "IRvS", baselines, {})


@ACT_BATCH_SIZES
def test_irvs_act(run_comparison, build_baselines, batch_size):
    observations = workloads.get_dataset().observations[:batch_size].copy()
    baselines = build_baselines("build_irvs_act", workloads.get_model("IRvS"), observations)
    compare_actions(run_comparison, "IRvS", observations, baselines, {})


@EXPLICIT_ALGORITHMS
def test_explicit_step(run_comparison, build_d3rlpy_baseline, algorithm):
    baselines = {"eager": explicit_baseline.build_step(*get_step_inputs(algorithm))}
    compare_steps(run_comparison, algorithm, baselines, build_d3rlpy_baseline("BC", "bc-step"))


@ACT_BATCH_SIZES
@EXPLICIT_ALGORITHMS
def test_explicit_act(run_comparison, build_d3rlpy_baseline, algorithm, batch_size):
    observations = workloads.get_dataset().observations[:batch_size].copy()
    baselines = {"eager": explicit_baseline.build_act(workloads.get_model(algorithm), observations)}
    d3rlpy_baseline = build_d3rlpy_baseline("BC", f"bc-act-{batch_size}")
    compare_actions(run_comparison, algorithm, observations, baselines, d3rlpy_baseline)
