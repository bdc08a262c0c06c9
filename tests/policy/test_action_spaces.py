"""Every action that a policy returns is in its dataset's action space."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import rvs_fast
from rvs_fast.integrations.d3rlpy import Predictor
from tests.support.synthetic_datasets import fit_quickly, make_random_dataset, make_small_model

SPACES = {
    "matrix": gym.spaces.Box(-1, 1, (2, 2)),
    "integer-box": gym.spaces.Box(-3, 3, (2,), np.int32),
    "start": gym.spaces.Discrete(3, start=-1),
    "multi-discrete": gym.spaces.MultiDiscrete([3, 2], start=[1, -1]),
    "large-multi-discrete": gym.spaces.MultiDiscrete([20, 20, 20]),
    "multi-binary": gym.spaces.MultiBinary(3),
}
EVERY_SPACE = pytest.mark.parametrize("space", SPACES.values(), ids=SPACES)


def make_data(space):
    """Two actions, chosen by the sign of the first observation."""
    space.seed(3)
    pair = np.stack([space.sample() for _ in range(2)])
    while np.array_equal(*pair):
        pair[1] = space.sample()
    signs = np.resize([-1.0, 1.0], 200)
    actions = pair[np.arange(200) % 2]
    observations = np.stack([signs, np.zeros(200)], 1)
    return make_random_dataset(observations=observations, actions=actions, action_space=space), pair


@EVERY_SPACE
def test_loaded_policy_returns_the_datasets_actions(space, tmp_path):
    data, pair = make_data(space)
    model = make_small_model("BC", data)
    fit_quickly(model, data, 100, learning_rate=0.02)
    model.save(tmp_path / "policy.safetensors")
    model, batch = rvs_fast.load_policy(tmp_path), data.observations[:2]
    results = [model.act(batch) for _ in range(5)]  # The last two replay a graph.
    results += [model.plan(batch)[:, 0], model.predict(batch)[0], Predictor(model).predict(batch)]
    results += [[model.act(row) for row in batch], model.act(torch.tensor(batch)).numpy()]
    for actions in results:
        assert all(space.contains(action) for action in actions)
        np.testing.assert_allclose(actions, pair, atol=0.2)
    np.testing.assert_allclose(model.preprocessor.encode_actions(pair), data.actions[:2])


@EVERY_SPACE
@pytest.mark.parametrize("algorithm", ["IRvS", "RCP", "RBC", "RWR"])
def test_sampled_actions_are_in_the_space(space, algorithm):
    data, _ = make_data(space)
    actions = make_small_model(algorithm, data).act(data.observations[:8], sample=True)
    assert all(space.contains(action) for action in actions)


@pytest.mark.slow
@pytest.mark.parametrize("name", SPACES)
def test_onnx_returns_the_same_actions(name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    data, _ = make_data(SPACES[name])
    model, batch = make_small_model("BC", data), np.float32(data.observations[:3])
    fit_quickly(model, data, 100, learning_rate=0.02)
    rvs_fast.export_onnx(model, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    (actions,) = session.run(None, {"observation": batch})
    np.testing.assert_allclose(actions, model.act(batch), atol=1e-5, strict=True)


def test_fit_rejects_a_dataset_that_numbers_its_actions_differently():
    model = make_small_model("BC", make_data(SPACES["start"])[0])
    with pytest.raises(ValueError, match="action space"):
        fit_quickly(model, make_data(gym.spaces.Discrete(3))[0])
