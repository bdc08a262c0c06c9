import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import rvs_fast
from rvs_fast.data.transitions import build_transitions
from rvs_fast.graphs import cpu_graph
from tests.support.synthetic_datasets import (
    BOTH_ACTION_TYPES,
    fit_quickly,
    have_equal_weights,
    make_random_dataset,
    make_small_model,
)

BOTH_LEARNERS = pytest.mark.parametrize("algorithm", ["IQL", "VEM"])
FAST_TARGET_OPTIONS = {"IQL": {"target_rate": 0.2}, "VEM": {"refresh_every": 30}}


def make_learner(algorithm, data=None, **options):
    return make_small_model(algorithm, data, **FAST_TARGET_OPTIONS[algorithm] | options)


def train_learner(algorithm, data, steps=600, **options):
    model = make_learner(algorithm, data, **options)
    fit_quickly(model, data, steps, batch_size=64, learning_rate=0.01)
    return model


@BOTH_LEARNERS
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"terminations": [0, 1]}, [2, 2]),
        ({"truncations": [0, 1], "final_observations": [0.0]}, [8 / 3, 10 / 3]),
        ({"truncations": [0, 1], "final_observations": [1.0]}, [3, 4]),
    ],
    ids=["termination", "time limit, then the start", "time limit, then the same state"],
)
def test_values_bootstrap_after_truncation_but_not_termination(algorithm, fields, expected):
    data = rvs_fast.Dataset.from_arrays([0.0, 1.0], [0.5, 0.5], [1.0, 2.0], **fields)
    model = train_learner(algorithm, data, discount=0.5)
    assert model.value(data.observations) == pytest.approx(expected, abs=0.05)
    assert model.compute_action_values(data) == pytest.approx(expected, abs=0.05)


@BOTH_LEARNERS
def test_incomplete_transition_is_excluded_from_value_targets(algorithm):
    """The truncated episode's last reward, and the episode after it, must not reach state 1."""
    data = rvs_fast.Dataset.from_arrays(
        [0.0, 1, 0, 1], np.zeros(4), [0.0, -0.5, 0, 1], [0, 0, 0, 1], [0, 1, 0, 0]
    )
    model = train_learner(algorithm, data, discount=0.5, expectile=0.5)
    assert model.value(data.observations[:2]) == pytest.approx([0.5, 1], abs=0.05)


@BOTH_LEARNERS
@BOTH_ACTION_TYPES
@pytest.mark.parametrize("reward_scale", [1e-3, 1e4])
def test_best_action_is_selected_at_any_reward_scale_unless_beta_is_zero(
    algorithm, discrete, reward_scale
):
    is_rewarded = np.arange(100) < 20
    actions = is_rewarded.astype(int if discrete else float)
    data = rvs_fast.Dataset.from_arrays(
        np.zeros(100), actions, reward_scale * is_rewarded, np.ones(100)
    )
    assert train_learner(algorithm, data, 200).act(np.zeros(1)) > 0.9
    assert train_learner(algorithm, data, 200, beta=0).act(np.zeros(1)) < 0.3


@BOTH_LEARNERS
def test_next_state_includes_history(algorithm):
    """The second observation is the same in both episodes, and the first decides the reward."""
    data = rvs_fast.Dataset.from_arrays([1.0, 0, -1, 0], np.zeros(4), [0.0, 1, 0, -1], [0, 1, 0, 1])
    model = train_learner(algorithm, data, discount=0.5, history=2)
    assert model.compute_state_values(data) == pytest.approx([0.5, 1, -0.5, -1], abs=0.05)


@BOTH_LEARNERS
@BOTH_ACTION_TYPES
def test_graph_replay_matches_eager_steps_bitwise(algorithm, discrete, monkeypatch):
    replays, capture = [], cpu_graph.capture
    monkeypatch.setattr(
        cpu_graph, "capture", lambda *args: replays.append(capture(*args)) or replays[-1]
    )
    data = make_random_dataset(discrete)
    model = make_learner(algorithm, data)
    eager = copy.deepcopy(model)
    eager.register_forward_hook(lambda *_: None)
    for each in model, eager:
        fit_quickly(each, data, 70)
    assert have_equal_weights(model, eager)
    assert len(replays) == 1


@BOTH_LEARNERS
@pytest.mark.parametrize("custom", [False, True], ids=["mlp", "custom-encoder"])
def test_resumed_run_is_bit_identical(algorithm, custom, tmp_path):
    def make_model():
        torch.manual_seed(0)
        encoder = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.1))
        return make_learner(algorithm, **({"encoder": encoder} if custom else {}))

    uninterrupted, resumed = make_model(), make_model()
    fit_quickly(uninterrupted, steps=130)
    fit_quickly(make_model(), steps=130, out=tmp_path, callback=lambda *_: True)
    with pytest.raises(ValueError, match="other data"):
        fit_quickly(
            resumed,
            replace(make_random_dataset(), rewards=np.ones(200)),
            130,
            out=tmp_path,
            resume=True,
        )
    fit_quickly(resumed, steps=130, out=tmp_path, resume=True)
    assert have_equal_weights(resumed, uninterrupted)


@BOTH_LEARNERS
@BOTH_ACTION_TYPES
def test_save_and_load_preserve_actions_and_values(algorithm, discrete, tmp_path):
    data = make_random_dataset(discrete)
    model = make_learner(algorithm, data)
    fit_quickly(model, data, 10)
    model.save(tmp_path / "policy.safetensors")
    loaded, batch = rvs_fast.load_policy(tmp_path), data.observations[:9]
    assert (type(loaded), loaded.config) == (type(model), model.config)
    assert np.array_equal([loaded.act(row) for row in batch], model.act(batch))
    assert np.array_equal([loaded.value(row) for row in batch], model.value(batch))


@BOTH_LEARNERS
def test_kernel_loss_and_gradients_match_reference(algorithm):
    data, results = make_random_dataset(), []
    for backend in "cpu", "reference":
        model = make_learner(algorithm, data, backend=backend)
        fields = (
            build_transitions(data) if algorithm == "IQL" else (*data[:][:2], model.refresh(data))
        )
        loss = model(*(field[:19] for field in fields))
        results.append(
            (loss, *torch.autograd.grad(loss, model.get_parameter_groups()[0]["params"]))
        )
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@BOTH_LEARNERS
@pytest.mark.parametrize("reward", [0.0, -1.0])
def test_training_handles_constant_rewards(algorithm, reward):
    data = make_random_dataset(rewards=np.full(200, reward))
    model = train_learner(algorithm, data, 50)
    assert model.value(data.observations).mean() == pytest.approx(100 * reward, abs=1)


@pytest.mark.parametrize(
    ("algorithm", "fields", "options", "message"),
    [
        ("IQL", {"rewards": None}, {}, "has no rewards.*share_data"),
        ("VEM", {"actions": None}, {}, "has no actions"),
        ("IQL", {"truncations": np.ones(200)}, {}, "final_observations"),
        ("IQL", {}, {"expectile": 1}, "expectile must be below 1"),
        ("VEM", {}, {"discount": 1}, "discount must be below 1"),
        ("IQL", {}, {"beta": -1}, "beta must be positive"),
        ("IQL", {}, {"eta": 0.1}, "Set beta"),
        ("IQL", {}, {"target_rate": 2}, "at most 1"),
        ("VEM", {}, {"refresh_every": 0}, "refresh_every must be positive"),
    ],
)
def test_invalid_input_raises(algorithm, fields, options, message):
    data = make_random_dataset(**fields)
    with pytest.raises(ValueError, match=message):
        fit_quickly(make_learner(algorithm, data, **options), data, 1)
