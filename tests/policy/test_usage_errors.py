"""Mistakes in calling a policy raise errors that name the cause."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch

import rvs_fast
from tests.support.synthetic_datasets import make_random_dataset, make_small_model


@pytest.mark.parametrize(
    ("algorithm", "name", "value"),
    [
        ("IRvS", "mode_radius", 0),
        ("IRvS", "encoder", (8,)),
        ("RCP", "ceiling", 0.5),
        ("RWR", "training_steps", 5),
        ("IQL", "reward_scale", 2.0),
    ],
)
def test_assigning_an_option_raises(algorithm, name, value):
    with pytest.raises(AttributeError, match=f"{name} is an option.*from_dataset"):
        setattr(make_small_model(algorithm), name, value)


@pytest.mark.parametrize("has_parts", [False, True])
def test_whole_result_of_reset_or_step_is_diagnosed(has_parts):
    env, observations = gym.make("Pendulum-v1"), make_random_dataset().observations
    data = make_random_dataset(observations={"state": observations} if has_parts else observations)
    model = make_small_model(data=data)
    for result in env.reset(seed=0), env.step(np.zeros(1)):
        for method in model.act, model.predict:
            with pytest.raises(ValueError, match=r"observation, info = env.reset\(\)"):
                method(result)


def test_tuple_observation_may_end_in_a_dict():
    values = make_random_dataset().observations
    model = make_small_model(
        data=make_random_dataset(observations=(values[:, :1], {"rest": values[:, 1:]}))
    )
    observation = values[0, :1], {"rest": values[0, 1:]}
    np.testing.assert_array_equal(model.act(observation), model.act(values[0]))
    with pytest.raises(ValueError, match=r"env.reset\(\)"):
        model.act((observation, {}))


def test_ragged_observations_are_diagnosed():
    with pytest.raises(ValueError, match="items differ in shape"):
        make_small_model().act([[1, 2, 3], [1, 2]])


def test_too_many_discrete_actions_are_rejected():
    with pytest.raises(ValueError, match="num_actions is 100001"):
        rvs_fast.IRvS(3, num_actions=100_001)


@pytest.mark.parametrize(
    "algorithm", ["RWR", *(pytest.param(a, marks=pytest.mark.slow) for a in ("IRvS", "RCP", "RBC"))]
)
def test_nan_weight_gives_no_valid_discrete_action_on_a_gpu(algorithm, triton_device):
    data = make_random_dataset(discrete=True)
    model, observation = make_small_model(algorithm, data).to(triton_device), data.observations[0]
    weight = model.head.readout if algorithm == "IRvS" else model.actor.bias3
    weight.data[0] = math.nan
    with pytest.raises(ValueError, match=r"(readout|bias3)\[0\] is nan"):
        model.act(observation)
    assert model.act(torch.tensor(observation, device=triton_device)) == 2**63 - 1


def test_replayed_graph_reports_a_nan_weight_on_a_gpu(triton_device):
    data = make_random_dataset(discrete=True)
    model, observation = make_small_model("BC", data).to(triton_device), data.observations[0]
    assert {int(model.act(observation)) for _ in range(4)} <= {0, 1}
    model.actor.weight0.data[0, 0] = math.inf
    with pytest.raises(ValueError, match=r"weight0\[0, 0\] is inf"):
        model.act(observation)


def test_eta_that_training_fixed_cannot_be_cleared():
    model = make_small_model("RWR", eta=0.1)
    with pytest.raises(ValueError, match=r"fixes eta=0\.1"):
        model.eta = None
    assert model.eta == 0.1
