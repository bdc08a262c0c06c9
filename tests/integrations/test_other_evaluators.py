"""Other libraries' evaluators get the returns that `rvs_fast.evaluate` gets."""

import multiprocessing
import os
from pathlib import Path

import numpy as np
import pytest
import rvs_fast_kernels
import torch
from bandit_policies import EXAMPLES, TEST_DIRECTORY, parse_return, run_python
from envs import EPISODES, list_cases, prepare_case, stack_frames

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("case", list_cases("number", "index", "dict", "tuple"), ids=str)
def test_stable_baselines3(case):
    pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    model, make_env, expected = prepare_case(*case)

    def evaluate_returns(environments, seed, episodes):
        envs = make_vec_env(make_env, environments, seed=seed)
        return evaluate_policy(model, envs, episodes, return_episode_rewards=True)[0]

    # It lists episodes as they finish, and rounds returns to six decimals.
    np.testing.assert_allclose(
        sorted(evaluate_returns(EPISODES, 0, EPISODES)), sorted(expected), atol=1e-5
    )
    # One environment's second episode must not see the history of its first.
    first, second = evaluate_returns(1, 0, 2)
    np.testing.assert_allclose([first, second], run_two_episodes(model, make_env()), atol=1e-5)


def run_two_episodes(model, env):
    env, totals = stack_frames(env, model), []
    for seed in 0, None:
        (observation, _), terminated = env.reset(seed=seed), False
        totals.append(0)
        while not terminated:
            observation, reward, terminated, _, _ = env.step(model.act(observation))
            totals[-1] += reward
    return totals


@pytest.fixture
def torchrl():
    """Importing it changes the start method for the whole process."""
    method = multiprocessing.get_start_method(allow_none=True)
    yield pytest.importorskip("torchrl")
    multiprocessing.set_start_method(method, force=True)


@pytest.mark.parametrize("categorical", [False, True], ids=["one-hot", "categorical"])
@pytest.mark.parametrize("case", list_cases("number", "index", "dict"), ids=str)
def test_torchrl(torchrl, case, categorical):
    from torchrl.envs import GymWrapper

    from rvs_fast.integrations.torchrl import Actor

    model, make_env, expected = prepare_case(*case)
    env = GymWrapper(stack_frames(make_env(), model), categorical_action_encoding=categorical)
    for seed in range(EPISODES):
        start = env.reset(seed=seed)
        episode = env.rollout(100, Actor(model, env), tensordict=start, auto_reset=False)
        assert env.action_spec.is_in(episode["action"][0])
        assert episode["next", "reward"].sum() == pytest.approx(expected[seed], abs=1e-4)


@pytest.mark.parametrize("discrete", [False, True])
def test_torchrl_collects_from_a_batch_of_environments(torchrl, discrete):
    from torchrl.collectors import Collector
    from torchrl.envs import GymWrapper, SerialEnv

    from rvs_fast.integrations.torchrl import Actor

    model, make_env, _ = prepare_case("rcp", discrete, "vector", 1)
    env = SerialEnv(2, lambda: GymWrapper(make_env()))
    collector = Collector(env, Actor(model, env, eta=5.0), frames_per_batch=60, total_frames=60)
    (steps,) = [batch.reshape(-1) for batch in collector]
    collector.shutdown()
    actions = steps["action"].argmax(-1) if discrete else steps["action"]
    assert torch.equal(actions, model.act(steps["observation"], eta=5.0))
    assert not torch.equal(actions, model.act(steps["observation"]))


def test_torchrl_actor_names_a_missing_part(torchrl):
    from torchrl.envs import GymWrapper

    from rvs_fast.integrations.torchrl import Actor

    model, _, _ = prepare_case("rcp", False, "dict", 1)
    _, make_env, _ = prepare_case("rcp", False, "vector", 1)
    with pytest.raises(ValueError, match=r"reads .*'z'.* has .*'observation'"):
        Actor(model, GymWrapper(make_env()))


@pytest.fixture
def run_with_d3rlpy(tmp_path):
    """Runs a script in d3rlpy's environment, with this checkout and these kernels."""
    python = os.environ.get("RVS_FAST_D3RLPY_PYTHON")
    if not python:
        pytest.skip("Set RVS_FAST_D3RLPY_PYTHON to the Python of an environment with d3rlpy.")
    kernels = Path(rvs_fast_kernels.__file__)
    (tmp_path / kernels.name).symlink_to(kernels)
    paths = os.pathsep.join(map(str, [TEST_DIRECTORY.parents[1], tmp_path]))
    return lambda script: run_python(script, python=python, PYTHONPATH=paths)


def test_d3rlpy(run_with_d3rlpy):
    assert "All agree." in run_with_d3rlpy(TEST_DIRECTORY / "evaluate_in_d3rlpy.py")


def test_d3rlpy_example(run_with_d3rlpy):
    assert parse_return(run_with_d3rlpy(EXAMPLES / "run_d3rlpy.py")) == 1
