"""A saved policy in another process, threads and workers."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from bandit_policies import (
    EVERY_POLICY_CASE,
    POLICY_CASES,
    TEST_DIRECTORY,
    get_bandit_dataset,
    get_trained_policy,
    make_custom_encoder,
    make_untrained_policy,
    run_python,
)

OBSERVATIONS = get_bandit_dataset(POLICY_CASES[0]).observations[:64]


def run_server(job, *arguments):
    return json.loads(
        run_python(TEST_DIRECTORY / "serving.py", job, json.dumps(arguments), OMP_NUM_THREADS="2")
    )


@pytest.fixture(scope="module")
def saved_policies(tmp_path_factory):
    """A file for every policy case, and the expected actions."""
    directory = tmp_path_factory.mktemp("policies")
    paths = [str(directory / f"{index}.safetensors") for index in range(len(POLICY_CASES))]
    for policy_case, path in zip(POLICY_CASES, paths, strict=True):
        get_trained_policy(policy_case).save(path)
    return paths, [
        get_trained_policy(policy_case).act(OBSERVATIONS).tolist() for policy_case in POLICY_CASES
    ]


@pytest.mark.parametrize(
    "job", ["act_without_training_imports", "act_with_training_packages_blocked"]
)
def test_acts_with_none_of_the_training_packages(saved_policies, job):
    paths, expected = saved_policies
    assert run_server(job, paths, OBSERVATIONS.tolist()) == expected


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_acts_in_workers_after_the_parent_used_threads(saved_policies, method):
    paths, expected = saved_policies
    assert run_server("act_in_workers", method, paths, OBSERVATIONS.tolist()) == expected


def test_acts_in_a_worker_forked_while_another_thread_acts():
    assert run_server("fork_during_act") == 0


def test_predict_carries_one_environments_history():
    model, state = make_untrained_policy(("rcp", False), history=3), None
    for step in range(5):
        action, state = model.predict(OBSERVATIONS[step], state)
        recent = OBSERVATIONS[np.arange(step - 2, step + 1).clip(0)]
        np.testing.assert_array_equal(action, model.act(recent))


@EVERY_POLICY_CASE
@pytest.mark.parametrize("custom", [False, True], ids=["plain", "dropout"])
def test_concurrent_actions_match_sequential_actions(policy_case, custom, threads):
    model = (
        make_untrained_policy(policy_case, encoder=make_custom_encoder())
        if custom
        else get_trained_policy(policy_case)
    )

    def act(row):
        return model.act(OBSERVATIONS[row : row + 1 + row % 3], sample=row % 2, seed=row)

    threads(2)
    expected = [act(row) for row in range(32)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            actual = list(pool.map(act, range(32)))
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_array_equal(np.concatenate(actual), np.concatenate(expected))
    assert all(module.training for module in model.modules())
