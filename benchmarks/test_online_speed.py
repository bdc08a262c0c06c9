"""UBER and MSCP with default options: pretraining, an online update, and a full online step."""

from functools import partial
from importlib.util import find_spec
from itertools import count

import gymnasium as gym
import numpy as np
import pytest

import rvs_fast
from benchmarks import workloads
from benchmarks.cases import BenchmarkCase
from rvs_fast.training.online import Learner

BATCH_SIZE, WARM_UP_STEPS, STEPS_PER_FIT = 256, 300, 200


class NoiseEnv(gym.Env):
    """An environment with the workloads' spaces and a negligible cost per step."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (workloads.OBSERVATION_DIM,))
    action_space = gym.spaces.Box(-1, 1, (6,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.step(np.zeros(6))[0], {}

    def step(self, action):
        self.step_count += 1
        observation = self.np_random.standard_normal(workloads.OBSERVATION_DIM, np.float32)
        return observation, -float(np.square(action).sum()), False, self.step_count > 100, {}


def build_model(algorithm, **options):
    if algorithm == "MSCP":
        goal = np.zeros(workloads.OBSERVATION_DIM)
        options |= dict(action_space=NoiseEnv.action_space, goal=goal)
    return getattr(rvs_fast, algorithm).from_dataset(
        workloads.get_dataset(), seed=0, warm_up=WARM_UP_STEPS, **options
    )


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


@pytest.fixture
def sb3_td3(missing_baselines):
    """Stable-Baselines3's TD3 with UBER's network sizes, after its warm-up steps."""
    if not find_spec("stable_baselines3"):
        missing_baselines["Stable-Baselines3"] = "install the extra 'bench'"
        pytest.skip("stable-baselines3 is not installed")
    from stable_baselines3 import TD3

    model = TD3(
        "MlpPolicy",
        NoiseEnv(),
        learning_rate=3e-4,
        learning_starts=WARM_UP_STEPS,
        batch_size=BATCH_SIZE,
        policy_kwargs=dict(net_arch=list(build_model("UBER").config.hidden_sizes)),
        device="cpu",
    )
    return model.learn(WARM_UP_STEPS)


@pytest.fixture
def learner():
    """UBER's online training loop, after its warm-up steps."""
    learner = Learner(build_model("UBER"), NoiseEnv(), None, 10**5, BATCH_SIZE, 0)
    learner.run_until(WARM_UP_STEPS)
    return learner


def test_uber_update(run_comparison, sb3_td3, learner):
    """Two critic updates per actor update, including batch sampling."""
    td3, update_indices = learner.model.td3, count()
    assert count_parameters(td3.actor) == count_parameters(sb3_td3.actor)
    assert count_parameters(td3.q) == count_parameters(sb3_td3.critic)
    case = BenchmarkCase(lambda: [learner.run_updates(next(update_indices)) for _ in range(2)], 2)
    baseline = BenchmarkCase(partial(sb3_td3.train, 20, BATCH_SIZE), 20)
    run_comparison({"UBER: online update": case}, {"SB3 TD3": baseline}, (1, "updates"))


def test_uber_online_step(run_comparison, sb3_td3, learner):
    """Unlike the baseline, UBER also scores 17 candidate actions at each step."""
    case = BenchmarkCase(lambda: learner.run_until(learner.buffer.added_count + 50), 50)
    baseline = BenchmarkCase(partial(sb3_td3.learn, 50, reset_num_timesteps=False), 50)
    run_comparison({"UBER: online step, all included": case}, {"SB3 TD3": baseline}, (1, "steps"))


@pytest.mark.parametrize("algorithm", ["UBER", "MSCP"])
def test_pretraining(run_comparison, algorithm):
    fit = partial(rvs_fast.fit, data=workloads.get_dataset(), steps=STEPS_PER_FIT, progress=False)
    case, baseline = (
        BenchmarkCase(partial(fit, build_model(algorithm, backend=backend)), STEPS_PER_FIT)
        for backend in ("auto", "reference")
    )
    variants = {f"{algorithm}: step in fit": case}
    run_comparison(variants, {"reference": baseline}, (1, "updates"), repetitions=3)
