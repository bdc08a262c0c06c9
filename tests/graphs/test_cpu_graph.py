"""Training steps and actions replayed from a CPU graph are bitwise equal to eager ones."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import rvs_fast
from rvs_fast.graphs import GraphGuard
from tests.support.synthetic_datasets import (
    BOTH_ACTION_TYPES,
    EVERY_ALGORITHM,
    fit_quickly,
    have_equal_weights,
    make_random_dataset,
    make_small_model,
)


def make_eager_copy(model):
    """Return a copy with a forward hook, which makes it ineligible for capture."""
    eager_model = copy.deepcopy(model)
    eager_model.register_forward_hook(lambda *_: None)
    return eager_model


def warm_up_model(model, observation):
    """Call `act` often enough that it is captured."""
    for _ in range(5):
        model.act(observation)
    return model


@EVERY_ALGORITHM
@BOTH_ACTION_TYPES
def test_replays_are_bitwise_equal_to_eager_calls(captures, algorithm, discrete):
    data = make_random_dataset(discrete)
    model = make_small_model(algorithm, data)
    eager_model = make_eager_copy(model)
    for variant in model, eager_model:
        fit_quickly(variant, data, 20)
    assert have_equal_weights(model, eager_model)
    for rows in [*range(8), *(slice(i, i + 3) for i in range(8))]:
        observation = data.observations[rows]
        np.testing.assert_array_equal(
            model.act(observation), eager_model.act(observation), strict=True
        )
    assert len(captures) == 3


def test_an_action_is_not_overwritten_by_the_next():
    first, second = make_random_dataset().observations[:2]
    model = warm_up_model(make_small_model(), first)
    action = model.act(first)
    model.act(second)
    assert action == make_eager_copy(model).act(first)


@pytest.mark.parametrize(
    "mutate",
    [
        lambda model: fit_quickly(model, steps=20),
        lambda model: model.load_state_dict(make_small_model(seed=1).state_dict()),
        lambda model: model.load_state_dict(make_small_model(seed=1).state_dict(), assign=True),
        lambda model: model.calibrate(*make_random_dataset(actions=np.linspace(3, 4, 200))[:]),
        lambda model: setattr(model, "eta", np.inf),
        lambda model: model.conditioner.register_forward_hook(lambda _, __, output: 2 * output),
    ],
    ids=["fit", "load", "assign", "calibrate", "eta", "hook"],
)
def test_act_reflects_a_model_mutation_after_capture(mutate):
    observation = make_random_dataset().observations[0]
    model = warm_up_model(make_small_model(), observation)
    previous_action = model.act(observation)
    mutate(model)
    assert model.act(observation) == make_eager_copy(model).act(observation) != previous_action


def test_subclass_hook_runs_on_every_step():
    class StepCountingBC(rvs_fast.BC):
        steps = 0

        def after_step(self):
            self.steps += 1

    model = StepCountingBC.from_dataset(make_random_dataset(), width=16)
    fit_quickly(model, steps=20)
    assert model.steps == 20


@EVERY_ALGORITHM
@BOTH_ACTION_TYPES
def test_replay_raises_on_non_finite_values(algorithm, discrete):
    data = make_random_dataset(discrete)
    model = warm_up_model(make_small_model(algorithm, data), data.observations[0])
    with pytest.raises(ValueError, match="observations"):
        model.act(data.observations[0] * np.nan)
    with torch.no_grad():
        next(model.parameters()).fill_(torch.nan)
    with pytest.raises(ValueError, match=r"NaN|finite"):
        model.act(data.observations[0])


def test_replay_is_thread_safe():
    observations = make_random_dataset().observations
    model = warm_up_model(make_small_model(), observations[0])
    with ThreadPoolExecutor(4) as pool:
        actions = list(pool.map(model.act, observations))
    np.testing.assert_array_equal(actions, make_eager_copy(model).act(observations))


@pytest.mark.parametrize(
    "mutate",
    [
        lambda layer: setattr(layer, "in_features", 3),
        lambda layer: setattr(layer, "new_attribute", 1),
        lambda layer: delattr(layer, "in_features"),
    ],
    ids=["assign", "add", "delete"],
)
def test_guard_detects_a_submodule_attribute_change(mutate):
    module = torch.nn.Sequential(torch.nn.Linear(2, 2))
    guard = GraphGuard(module)
    assert guard.is_current(module.eval())
    mutate(module[0])
    assert not guard.is_current(module)
