"""`predict`, the adapters and ONNX execute the chunks that `evaluate` scores."""

import gymnasium as gym
import numpy as np
import pytest

import rvs_fast
from rvs_fast.integrations.d3rlpy import Predictor
from tests.support.synthetic_datasets import make_small_model

pytest.importorskip("zuko")

EPISODE_COUNT = 3


class ActionRewardEnv(gym.Env):
    """An episode lasts 4 + seed steps, so most end inside a chunk. Reward is the action."""

    observation_space, action_space = gym.spaces.Box(-99, 99, (3,)), gym.spaces.Box(-2, 2, (1,))
    episode_index = -1

    def reset(self, *, seed=None, options=None):
        self.episode_index = self.episode_index + 1 if seed is None else seed
        self.step_count = 0
        return np.float32([self.episode_index, 0, 0]), {}

    def step(self, action):
        self.step_count += 1
        observation = np.float32([self.episode_index, self.step_count, action[0]])
        return observation, float(action[0]), self.step_count == 4 + self.episode_index, False, {}


@pytest.fixture(params=[3, 5])
def model(request):
    return make_small_model("LPD", chunk=request.param, flow_width=8)


def compute_expected_returns(model):
    return rvs_fast.evaluate(model, ActionRewardEnv, episodes=EPISODE_COUNT).returns


def run_episode(env, get_action):
    observation, total, terminated = env.reset()[0], 0.0, False
    while not terminated:
        observation, reward, terminated, _, _ = env.step(get_action(observation))
        total += reward
    return total


def test_predict_executes_chunks_in_each_environment(model):
    """Each environment repeats its episode, so their chunks become misaligned."""
    envs, expected = (
        [ActionRewardEnv() for _ in range(EPISODE_COUNT)],
        compute_expected_returns(model),
    )
    observations = np.stack([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])
    totals, starts, state = np.zeros(EPISODE_COUNT), np.ones(EPISODE_COUNT, bool), None
    for _ in range(12):
        actions, state = model.predict(observations, state, starts)
        for index, env in enumerate(envs):
            observations[index], reward, starts[index], _, _ = env.step(actions[index])
            totals[index] += reward
            if starts[index]:
                assert totals[index] == pytest.approx(expected[index], abs=1e-5)
                observations[index], totals[index] = env.reset(seed=index)[0], 0


def test_predict_executes_chunks_for_one_observation(model):
    state = None

    def get_action(observation):
        nonlocal state
        action, state = model.predict(observation, state)
        return action

    expected = compute_expected_returns(model)[0]
    assert run_episode(ActionRewardEnv(), get_action) == pytest.approx(expected, abs=1e-5)
    assert run_episode(ActionRewardEnv(), model.act) != pytest.approx(expected, abs=1e-3)


def test_d3rlpy_adapter_executes_chunks_with_track_resets(model):
    predictor = Predictor(model)
    with pytest.raises(ValueError, match="track_resets"):
        predictor.predict(np.zeros((1, 3)))
    env = predictor.track_resets(ActionRewardEnv())
    returns = [run_episode(env, lambda x: predictor.predict(x[None])[0]) for _ in range(3)]
    np.testing.assert_allclose(returns, compute_expected_returns(model), atol=1e-5)


def test_torchrl_adapter_executes_chunks_with_init_tracker(model):
    envs = pytest.importorskip("torchrl.envs")
    from rvs_fast.integrations.torchrl import Actor

    with pytest.raises(ValueError, match="InitTracker"):
        Actor(model, envs.GymWrapper(ActionRewardEnv()))
    env = envs.GymWrapper(ActionRewardEnv()).append_transform(envs.InitTracker())
    actor, expected = Actor(model, env), compute_expected_returns(model)
    for _ in range(2):
        rollout = env.rollout(20, actor)
        index = int(rollout["observation"][0, 0])
        assert rollout["next", "reward"].sum().item() == pytest.approx(expected[index], abs=1e-5)


@pytest.mark.slow
def test_onnx_returns_the_plan(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, batch = make_small_model("LPD", chunk=3, flow_width=8), np.eye(3, dtype=np.float32)
    rvs_fast.export_onnx(model, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    actions, plans = session.run(["action", "plan"], {"observation": batch})
    np.testing.assert_allclose(actions, model.act(batch), atol=1e-5)
    np.testing.assert_allclose(plans, model.plan(batch), atol=1e-5)
