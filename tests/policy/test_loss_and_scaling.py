import math

import numpy as np
import pytest
import torch

import rvs_fast
from tests.support.synthetic_datasets import (
    BOTH_ACTION_TYPES,
    EVERY_ALGORITHM,
    fit_quickly,
    make_random_dataset,
    make_small_model,
)


@EVERY_ALGORITHM
@BOTH_ACTION_TYPES
def test_kernel_loss_and_gradients_match_reference(algorithm, discrete):
    data, results = make_random_dataset(discrete), []
    for backend in "cpu", "reference":
        model = make_small_model(algorithm, data, backend=backend)
        torch.manual_seed(0)
        loss = model(*data[:32])
        results.append((loss, *torch.autograd.grad(loss, list(model.parameters()))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@EVERY_ALGORITHM
def test_actions_use_dataset_units_and_keep_constant_columns(algorithm):
    """In [0, 100], always 70 in one state and 20 in the other; a second column is always 5."""
    state, five = np.arange(200) % 2, np.full(200, 5.0)
    data = make_random_dataset(
        observations=np.stack([state, five], 1),
        actions=np.stack([20.0 + 50 * state, five], 1),
        action_bounds=(0, 100),
    )
    model = make_small_model(algorithm, data)
    fit_quickly(model, data, 400, batch_size=64, learning_rate=0.01)
    assert model.act(np.array([1, 5])).tolist() == [pytest.approx(70, abs=5), 5]
    assert model.act(np.array([0, 5])).tolist() == [pytest.approx(20, abs=5), 5]


def test_float64_precision_is_kept_at_large_offset():
    detail = np.random.default_rng(0).uniform(-1, 1, (200, 1))
    data = make_random_dataset(observations=5e7 + detail, actions=detail)
    model = make_small_model("BC", data)
    fit_quickly(model, data, 600, learning_rate=0.01)
    assert model.act(np.array([5e7 + 0.5]))[0] == pytest.approx(0.5, abs=0.1)


@EVERY_ALGORITHM
def test_out_of_bounds_dataset_actions_are_clipped(algorithm):
    data = make_random_dataset(actions=np.resize([-1, 1, 1.3], 200), action_bounds=(-1, 1))
    model = make_small_model(algorithm, data)
    assert math.isfinite(fit_quickly(model, data, 100).rows[-1]["loss"])
    for sample in False, True:
        assert abs(model.act(data.observations, sample=sample)).max() <= 1


@EVERY_ALGORITHM
def test_training_handles_constant_returns(algorithm):
    data = make_random_dataset(rewards=np.zeros(200))
    model = make_small_model(algorithm, data)
    fit_quickly(model, data, 20)
    assert np.isfinite(model.act(data.observations)).all()


@pytest.mark.parametrize("options", [{}, {"eta": 0.3}, {"top_fraction": 0.3}], ids=str)
def test_weighted_loss_does_not_depend_on_the_batch_size(options):
    model, data, rows = (
        make_small_model("RWR", **options),
        make_random_dataset(),
        np.arange(0, 200, 7),
    )
    torch.testing.assert_close(model(*data[np.tile(rows, 2)]), model(*data[rows]))


def test_untilted_rwr_loss_equals_bc_loss():
    batch = make_random_dataset()[:50]
    torch.testing.assert_close(
        make_small_model("RWR", eta=math.inf)(*batch), make_small_model("BC")(*batch)
    )


def test_calibrate_matches_from_dataset():
    data = make_random_dataset()
    torch.manual_seed(0)
    model = rvs_fast.IRvS(obs_dim=3, action_dim=1, width=16, encoder=(16,))
    model.calibrate(*(torch.tensor(field) for field in data[:]))
    assert np.array_equal(model.act(data.observations), make_small_model().act(data.observations))


def test_uncalibrated_model_rejects_unscaled_values_until_it_loads_scalers():
    model = rvs_fast.IRvS(obs_dim=3, action_dim=1, width=16, encoder=(16,))
    observations, small, large = torch.zeros(2, 3), torch.zeros(2), torch.full((2,), 2.0)
    for batch, name in ((large, small), "actions"), ((small, large), "returns"):
        with pytest.raises(ValueError, match=f"not calibrated, so it takes {name}"):
            model(observations, *batch)
    model.load_state_dict(make_small_model().state_dict())
    assert model(observations, large, large).isfinite()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda o, a, g: (o, a), "needs returns"),
        (lambda o, a, g: (o, a[:3], g), r"actions must have shape \[8\]"),
        (lambda o, a, g: (o, a + 2, g), "whole numbers from 0 to 1"),
        (lambda o, a, g: (o, a / 2, g), "whole numbers from 0 to 1"),
        (lambda o, a, g: (o, a, g * np.nan), r"returns\[0\] is nan"),
        (lambda o, a, g: (o[:0], a[:0], g[:0]), "empty"),
    ],
)
def test_forward_rejects_invalid_batch(corrupt, message):
    data = make_random_dataset(discrete=True)
    with pytest.raises(ValueError, match=message):
        make_small_model("RCP", data)(*corrupt(*data[:8]))


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("IRvS", {"widht": 3}, "Unknown option 'widht'"),
        ("IRvS", {"width": 0}, "width must be positive"),
        ("IRvS", {"depth": 1.5}, "depth must be an integer"),
        ("IRvS", {"step_size": 0.1}, "step_size must be a tuple"),
        ("IRvS", {"ceiling": 2}, "at most 1"),
        ("IRvS", {"negatives": 0, "joint_negatives": 0}, "InfoNCE needs"),
        ("IRvS", {"backend": "gpu"}, "backend must be one of"),
        ("IRvS", {"encoder": torch.nn.Linear(9, 4)}, "encoder cannot take"),
        ("RCP", {"preset": "paper"}, "no preset 'paper'"),
        ("RWR", {"eta": 1, "top_fraction": 0.5}, "only one of"),
        ("RWR", {"threshold": 1e9}, "No label is above"),
        ("BC", {"eta": 1}, "BC has no tilt"),
    ],
)
def test_from_dataset_rejects_invalid_option(algorithm, options, message):
    with pytest.raises(ValueError, match=message):
        make_small_model(algorithm, **options)


@pytest.mark.parametrize("algorithm", ["RWR", "RCP", "RBC"])
def test_missing_returns_error_suggests_bc(algorithm):
    with pytest.raises(ValueError, match="can be cloned by BC"):
        make_small_model(algorithm, make_random_dataset(rewards=None))


def test_papers_preset_is_one_mlp_on_state_action_and_return():
    model = rvs_fast.IRvS(obs_dim=17, action_dim=6, preset="paper")
    assert sum(p.numel() for p in model.parameters()) == (17 + 6 + 1 + 1) * 128 + 129 * 128 + 128
    assert (model.config.negatives, model.config.chain_steps) == (0, 100)
