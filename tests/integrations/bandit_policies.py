"""Small contextual-bandit datasets and policies that the integration tests share."""

import os
import re
import runpy
import signal
import socket
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import rvs_fast
from rvs_fast.algorithms import D2D_ALGORITHMS, get_algorithm_class

TEST_DIRECTORY = Path(__file__).parent
EXAMPLES = TEST_DIRECTORY.parents[1] / "examples"
POLICY_CASES = [(name, discrete) for name in D2D_ALGORITHMS for discrete in (False, True)]
EVERY_POLICY_CASE = pytest.mark.parametrize(
    "policy_case",
    POLICY_CASES,
    ids=[f"{name}-{'discrete' if d else 'continuous'}" for name, d in POLICY_CASES],
)
STEPS = 300
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def compute_optimal_actions(observations, discrete):
    is_positive = observations[:, 0] > 100
    return (
        np.where(is_positive, 2, 0)
        if discrete
        else np.where(is_positive[:, None], [70, -3], [30, -1])
    )


@cache
def get_bandit_dataset(policy_case):
    """Unscaled one-step episodes. Only the optimal action is rewarded, and BC sees no other."""
    name, discrete = policy_case
    rng = np.random.default_rng(0)
    observations = rng.normal(0, 5, (1024, 3))
    observations[:, 0] += 100 + 5 * np.sign(observations[:, 0])
    is_optimal = rng.random(1024) < (1 if name == "bc" else 0.4)
    actions = compute_optimal_actions(observations, discrete)
    actions[~is_optimal] = 1 if discrete else [50, -2]
    if not discrete:
        actions = actions + rng.normal(0, [0.5, 0.025], actions.shape)
    return rvs_fast.Dataset.from_arrays(
        observations, actions, 10.0 * is_optimal, np.ones(1024, bool)
    )


def make_tiny_policy(name, data, seed=0, **options):
    sizes = dict(width=32, encoder=(32,) if name == "irvs" else ())
    return get_algorithm_class(name).from_dataset(data, seed=seed, **sizes | options)


def make_untrained_policy(policy_case, **options):
    return make_tiny_policy(policy_case[0], get_bandit_dataset(policy_case), **options)


@cache
def get_trained_policy(policy_case):
    """Shared between tests, which must not change it."""
    model = make_untrained_policy(policy_case)
    rvs_fast.fit(
        model,
        get_bandit_dataset(policy_case),
        STEPS,
        batch_size=64,
        learning_rate=1e-2,
        progress=False,
    )
    return model


def make_batch(policy_case, rows=16):
    return [torch.tensor(field) for field in get_bandit_dataset(policy_case)[:rows]]


def compute_success_rate(model, policy_case):
    """Compute the fraction of optimal actions, which is at most 0.4 for the behavior policy."""
    observations = get_bandit_dataset(policy_case).observations[:200]
    errors = model.act(observations) - compute_optimal_actions(observations, policy_case[1])
    return np.mean(errors == 0 if policy_case[1] else (np.abs(errors) < [10, 0.5]).all(1))


def make_custom_encoder():
    """Include batch norm and dropout, which both depend on training mode."""
    return nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2))


def load_example(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def run_python(*arguments, python=sys.executable, cwd=None, **variables):
    """Return a Python process's output. On a timeout, terminate its process group."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    with subprocess.Popen(
        [python, *map(str, arguments)],
        env=environment,
        cwd=cwd,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(timeout=600)
        except BaseException:
            os.killpg(process.pid, signal.SIGTERM)
            raise
    assert process.returncode == 0, output + errors
    return output


def run_torchrun(*arguments, **settings):
    """Run two processes that communicate over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    return run_python("-m", "torch.distributed.run", *launch, *arguments, **LOOPBACK, **settings)


def parse_return(output):
    return float(re.findall(r"return (-?[\d.]+)", output)[-1])
