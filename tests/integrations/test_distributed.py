"""Training in two real processes, over gloo."""

import sys
from itertools import product

import numpy as np
import pytest
import torch
from bandit_policies import (
    EVERY_POLICY_CASE,
    POLICY_CASES,
    TEST_DIRECTORY,
    parse_return,
    run_torchrun,
)
from torch.testing import assert_close

import rvs_fast
from rvs_fast.tasks import record_two_targets


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranks")
    run_torchrun(TEST_DIRECTORY / "two_ranks.py", cwd=directory)
    return directory


@pytest.fixture(scope="module")
def rank_results(directory):
    return [torch.load(directory / f"results{rank}.pt", weights_only=True) for rank in range(2)]


def assert_identical(first, second):
    assert_close(first, second, rtol=0, atol=0)


@EVERY_POLICY_CASE
@pytest.mark.parametrize("method", ["fit", "loop"])
def test_ranks_keep_equal_weights(rank_results, policy_case, method):
    assert_identical(*(results[method, policy_case][0] for results in rank_results))


@pytest.mark.parametrize(
    "case", [*product(["fit"], POLICY_CASES), ("loop", ("irvs", False))], ids=str
)
def test_policy_learns(rank_results, case):
    assert rank_results[0][case][1] > 0.9


def test_ranks_keep_equal_weights_with_nondefault_options(rank_results):
    assert_identical(*(results["option_cases"] for results in rank_results))


@pytest.mark.parametrize("name", ["batches", "seeds"])
def test_batches_and_seeds_are_unique_across_ranks(rank_results, name):
    first, second = (results["draws"][name] for results in rank_results)
    assert len(set(first + second)) == len(first) + len(second) >= 10


def test_only_rank_zero_writes_and_runs_callbacks(directory, rank_results):
    assert not list((directory / "rank1").iterdir())
    assert [results["resume"]["callbacks"] for results in rank_results] == [1, 0]
    assert all("already holds" in results["resume"]["error_message"] for results in rank_results)


def test_resume_is_exact_when_only_rank_zero_has_the_directory(rank_results):
    for results in rank_results:
        assert results["resume"]["steps"] == [100, 300]
        assert_identical(results["resume"]["resumed"], rank_results[0]["resume"]["uninterrupted"])


@pytest.mark.slow
def test_command_trains_reports_once_and_resumes(tmp_path):
    data = record_two_targets()
    starts = np.isin(np.arange(len(data)), data.episode_starts)
    dataset_path, out = tmp_path / "dataset.npz", tmp_path / "run"
    fields = dict(obs=data.observations, actions=data.actions, rewards=data.rewards)
    np.savez(dataset_path, **fields, episode_starts=starts, episode_returns=data.episode_returns)
    script = "import sys; from rvs_fast.cli.main import main; sys.exit(main())"
    command = ["--no-python", sys.executable, "-c", script, "train", dataset_path, "--out", out]
    command += ["--env", data.env_id, "--steps", 400, "--device", "cpu"]

    output = run_torchrun(*command)
    assert output.count("Wrote") == 1
    assert parse_return(output) == 1
    weights = rvs_fast.load_policy(out).state_dict()
    (out / "policy.safetensors").unlink()
    assert run_torchrun(*command, "--resume") == output
    assert_identical(rvs_fast.load_policy(out).state_dict(), weights)


@pytest.mark.slow
def test_value_learners_learn_and_keep_equal_weights_targets_and_labels(tmp_path):
    run_torchrun(TEST_DIRECTORY / "two_ranks_value_learners.py", cwd=tmp_path)
    first, second = (torch.load(tmp_path / f"values{r}.pt", weights_only=True) for r in range(2))
    assert_identical(first, second)
    assert all(success_rate > 0.9 for _, success_rate in first[0].values())
