"""The value-based algorithms and relabeling through the public API, with default options."""

from functools import partial

import pytest

import rvs_fast
from benchmarks import workloads
from benchmarks.cases import BenchmarkCase

BATCH_SIZE = 256
STEPS_PER_FIT = 400  # Each call of `fit` captures its step again, and the timing includes that.
# The package without kernels or graph capture, but with input validation: not independent code.
REFERENCE_OPTIONS = {"backend": "reference"}


def build_fit_case(algorithm, **options):
    data = workloads.get_dataset()
    model = getattr(rvs_fast, algorithm).from_dataset(data, seed=0, **options)
    fit = partial(rvs_fast.fit, model, data, STEPS_PER_FIT, batch_size=BATCH_SIZE, progress=False)
    return BenchmarkCase(fit, STEPS_PER_FIT)


def test_iql_step(run_comparison, build_d3rlpy_baseline):
    baselines = build_d3rlpy_baseline("IQL", "iql-step")
    baselines = baselines or {"reference": build_fit_case("IQL", **REFERENCE_OPTIONS)}
    run_comparison({"IQL: step in fit": build_fit_case("IQL")}, baselines, (1, "updates"))


@pytest.mark.parametrize("algorithm", ["VEM", "LPD"])
def test_step(run_comparison, algorithm):
    """Includes VEM's memory refreshes, and LPD's flow training and dataset encoding."""
    variants = {f"{algorithm}: step in fit": build_fit_case(algorithm)}
    baselines = {"reference": build_fit_case(algorithm, **REFERENCE_OPTIONS)}
    run_comparison(variants, baselines, (1, "updates"), repetitions=3)


@pytest.mark.parametrize("algorithm", ["IQL", "VEM", "LPD"])
def test_act(run_comparison, build_d3rlpy_baseline, algorithm):
    observation = workloads.get_dataset().observations[:1].copy()
    act, reference_act = (
        partial(workloads.get_model(algorithm, trained=False, **options).act, observation)
        for options in ({}, REFERENCE_OPTIONS)
    )
    assert act() == pytest.approx(reference_act(), abs=1e-4)
    baselines = {"reference": reference_act} | build_d3rlpy_baseline("IQL", "iql-act-1")
    run_comparison({f"{algorithm}: act, batch 1": act}, baselines, (1, "actions"))


def test_value_labels(run_comparison):
    data = workloads.get_dataset()
    relabel, reference_relabel = (
        partial(rvs_fast.value_labels, data, workloads.get_model("IQL", trained=False, **options))
        for options in ({}, REFERENCE_OPTIONS)
    )
    variants = {"Value labels, from a trained IQL": relabel}
    run_comparison(variants, {"reference": reference_relabel}, (len(data), "steps"))


def test_share_data(run_comparison):
    labeled, unlabeled = workloads.get_dataset().split(0.9)
    share_data = partial(rvs_fast.share_data, labeled, unlabeled, progress=False)
    variants = {"PDS: fit and label": share_data}
    baselines = {"reference": partial(share_data, **REFERENCE_OPTIONS)}
    run_comparison(variants, baselines, (len(unlabeled), "steps"), repetitions=3)
