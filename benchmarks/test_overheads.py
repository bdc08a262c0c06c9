"""Evaluation, saving, loading and process startup."""

import subprocess
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest

import rvs_fast
from benchmarks import workloads
from rvs_fast.tasks import record_pendulum

EPISODE_COUNT, EPISODE_LENGTH = 10, 200


@pytest.mark.parametrize("algorithm", ["IRvS", "RWR"])
def test_evaluate(run_comparison, algorithm):
    data = record_pendulum(20)
    model = getattr(rvs_fast, algorithm).from_dataset(data, seed=0)
    rvs_fast.fit(model, data, 200, progress=False)

    def evaluate_sequentially():
        env, returns = gym.make(data.env_id), np.zeros(EPISODE_COUNT)
        for seed in range(EPISODE_COUNT):
            observation, truncated = env.reset(seed=seed)[0], False
            while not truncated:
                observation, reward, _, truncated, _ = env.step(model.act(observation))
                returns[seed] += reward
        return returns

    evaluate = partial(rvs_fast.evaluate, model, episodes=EPISODE_COUNT)
    np.testing.assert_allclose(evaluate().returns, evaluate_sequentially())
    variants = {f"{algorithm}: evaluate, {EPISODE_COUNT} Pendulum episodes": evaluate}
    baselines = {"a loop over act": evaluate_sequentially}
    run_comparison(variants, baselines, (EPISODE_LENGTH * EPISODE_COUNT, "actions"), repetitions=3)


def test_save_and_load(run_comparison, tmp_path):
    model, path = workloads.get_model(), tmp_path / "policy.safetensors"
    variants = {
        "IRvS: save": partial(model.save, path),
        "IRvS: load": partial(rvs_fast.load_policy, path),
    }
    run_comparison(variants, {}, (1, "files"))


def test_startup(run_comparison, tmp_path):
    def build_command(*arguments):
        return partial(subprocess.check_output, [sys.executable, *arguments])

    workloads.get_model().save(tmp_path / "policy")
    observation = [0] * workloads.OBSERVATION_DIM
    script = f"import rvs_fast, sys; rvs_fast.load_policy(sys.argv[1]).act({observation})"
    variants = {
        "New process: rvs-fast --help": build_command("-m", "rvs_fast", "--help"),
        "New process: load IRvS and act": build_command("-c", script, tmp_path / "policy"),
    }
    baselines = {"import torch": build_command("-c", "import torch")}
    run_comparison(variants, baselines, (1, "starts"), repetitions=3)
