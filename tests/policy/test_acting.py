import math

import numpy as np
import pytest
import torch
from torch import nn

from tests.support.synthetic_datasets import (
    BOTH_ACTION_TYPES,
    EVERY_ALGORITHM,
    fit_quickly,
    make_random_dataset,
    make_small_model,
)


@EVERY_ALGORITHM
@BOTH_ACTION_TYPES
def test_act_preserves_array_type_and_batch_axis(algorithm, discrete):
    data = make_random_dataset(discrete)
    model, batch = make_small_model(algorithm, data), data.observations[:5]
    shape, dtype = ((), np.int64) if discrete else ((1,), np.float32)
    actions = model.act(batch)
    assert (actions.shape, actions.dtype) == ((5, *shape), dtype)
    assert model.act(batch[0]).shape == shape
    assert model.act(batch[:0]).shape == (0, *shape)
    assert model.act(torch.tensor(batch)).equal(torch.tensor(actions))
    assert np.array_equal(model.act(batch[::-1]), actions[::-1])
    assert np.array_equal(model.act(batch.tolist()), actions)


@EVERY_ALGORITHM
@BOTH_ACTION_TYPES
@pytest.mark.parametrize("custom", [False, True], ids=["mlp", "custom-encoder"])
def test_greedy_action_is_independent_of_batch_and_rng(algorithm, discrete, custom):
    wide = {} if discrete else {"actions": np.random.default_rng(0).normal(size=(200, 6))}
    data = make_random_dataset(discrete, **wide)
    encoder = nn.Sequential(nn.Linear(3 + discrete, 64), nn.BatchNorm1d(64), nn.Dropout())
    model = make_small_model(algorithm, data, **({"encoder": encoder} if custom else {}))
    fit_quickly(model, data, 30)
    generator_state, batch = torch.get_rng_state(), data.observations[:70]
    assert np.array_equal(model.act(batch), [model.act(row) for row in batch])
    assert torch.get_rng_state().equal(generator_state)
    assert all(part.training for part in model.modules())


@EVERY_ALGORITHM
@BOTH_ACTION_TYPES
def test_seed_determines_sampled_actions(algorithm, discrete):
    data = make_random_dataset(discrete)
    model, batch = make_small_model(algorithm, data), data.observations[:1].repeat(40, axis=0)
    first, repeated, other = (model.act(batch, sample=True, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, repeated)
    assert not np.array_equal(first, other)
    assert len(np.unique(first)) > 1
    assert not np.array_equal(model.act(batch, sample=True), model.act(batch, sample=True))


@EVERY_ALGORITHM
@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_error_names_non_finite_observation_or_weight(algorithm, backend, value):
    model = make_small_model(algorithm, backend=backend)
    with pytest.raises(ValueError, match=rf"observations\[1\] is {value}"):
        model.act(np.array([0, value, 0]))
    for name, parameter in model.named_parameters():
        # RWR's return model serves only training, and the reference's ReLU absorbs −∞ harmlessly.
        if (algorithm, name[:6]) == ("RWR", "return") or (backend == "reference" and value < 0):
            continue
        original, parameter.data.view(-1)[0] = parameter.data.view(-1)[0].item(), value
        with pytest.raises(ValueError, match=f"is {value}, but must be finite"):
            model.act(np.zeros(3))
        parameter.data.view(-1)[0] = original


@EVERY_ALGORITHM
@pytest.mark.parametrize("size", [1e6, 1e20, 3e38, 1e300])
def test_huge_observation_never_gives_a_nan_action(algorithm, size):
    try:
        action = make_small_model(algorithm).act(np.array([size, -size, size]))
    except ValueError:
        assert size > 1e6
    else:
        assert abs(action) <= 2


@pytest.mark.parametrize(
    ("observation", "act_kwargs", "message"),
    [
        (np.zeros(4), {}, r"must have shape \[3\]"),
        (np.zeros((2, 2, 3)), {}, r"must have shape \[3\]"),
        (np.array(["a", "b", "c"]), {}, "real numbers"),
        (None, {}, "real numbers"),
        (torch.zeros(3, dtype=torch.complex64), {}, "real numbers"),
        (torch.zeros(3, device="meta"), {}, "is on meta"),
        (np.zeros(3), {"eta": 0}, "eta must be positive"),
        (np.zeros(3), {"eta": math.nan}, "eta must be positive"),
        (np.zeros(3), {"sample": True, "seed": "x"}, "seed must be an integer"),
    ],
)
def test_act_rejects_invalid_arguments(observation, act_kwargs, message):
    with pytest.raises(ValueError, match=message):
        make_small_model().act(observation, **act_kwargs)


@pytest.mark.parametrize("algorithm", ["BC", "RWR"])
def test_tilt_fixed_in_training_cannot_be_changed(algorithm):
    with pytest.raises(ValueError, match="fixes its tilt in training"):
        make_small_model(algorithm).act(np.zeros(3), eta=0.1)


@BOTH_ACTION_TYPES
def test_irvs_sample_and_energy_use_dataset_units(discrete):
    data = make_random_dataset(discrete, rewards=np.linspace(100, 200, 200))
    model, batch = make_small_model("IRvS", data), data.observations[:4]
    actions, returns = model.sample(batch, chains=6, steps=10, seed=0)
    assert actions.shape == (4, 6, *data.actions.shape[1:])
    assert returns.shape == (4, 6)
    assert data.returns.min() <= returns.min() < returns.max() <= data.returns.max()
    energies = model.energy(batch, actions, returns)
    assert energies.shape == (4, 6)
    assert model.energy(batch[1], actions[1], returns[1]) == pytest.approx(energies[1], abs=1e-5)
    assert model.energy(batch, actions[:, 2], returns[:, 2]) == pytest.approx(
        energies[:, 2], abs=1e-5
    )
    assert model.sample(batch, 6, 10, eta=0.01, seed=0)[1].mean() > returns.mean()


def test_dict_observations_are_matched_by_key():
    rng = np.random.default_rng(0)
    parts = {"z": rng.normal(size=(200, 2)), "a": rng.normal(size=(200, 1))}
    data = make_random_dataset(observations=parts)
    model = make_small_model("BC", data)
    reordered = {"a": parts["a"][7], "z": parts["z"][7]}
    assert np.array_equal(model.act(reordered), model.act(data.observations[7]))
