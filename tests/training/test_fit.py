import csv

import numpy as np
import pytest
import torch

import rvs_fast
from rvs_fast import load_policy
from rvs_fast.training import monitor
from tests.support.synthetic_datasets import (
    EVERY_ALGORITHM,
    fit_quickly,
    have_equal_weights,
    make_random_dataset,
    make_small_model,
)


def stop_at(step):
    return lambda model, metrics: metrics["step"] == step


def test_seed_determines_the_run_and_global_generator_is_unchanged():
    models = [make_small_model() for _ in range(3)]
    before = torch.get_rng_state()
    fit_quickly(models[0], seed=1)
    assert torch.get_rng_state().equal(before)
    fit_quickly(models[1], seed=1, callback=lambda *_: torch.manual_seed(5))
    fit_quickly(models[2], seed=2)
    assert have_equal_weights(models[0], models[1])
    assert not have_equal_weights(models[0], models[2])


def test_run_writes_metrics_curve_and_best_and_latest_policy(tmp_path):
    data = make_random_dataset(env_id="Pendulum-v1", max_episode_steps=30)
    model = make_small_model("BC", data)
    settings = dict(env="Pendulum-v1", eval_every=200, eval_episodes=2, learning_rate=0.05)
    history = fit_quickly(model, data, 950, out=tmp_path, **settings)
    steps, returns = history.series("return")
    assert steps == [200, 400, 600, 800, 950]
    assert max(returns) > returns[-1]
    best = load_policy(tmp_path / "best.safetensors")
    assert rvs_fast.evaluate(best, episodes=2, seed=2**30).mean == max(returns)
    assert have_equal_weights(load_policy(tmp_path), model)
    with open(tmp_path / "metrics.csv") as file:
        rows = [{k: float(v) for k, v in row.items() if v} for row in csv.DictReader(file)]
    assert rows == history.rows
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_action_error_is_measured_on_held_out_episodes():
    """Each episode has an action of its own, which cannot be inferred from the others."""
    episode = np.arange(200) // 20
    data = make_random_dataset(observations=np.eye(10)[episode], actions=10.0 * episode**2)
    model = make_small_model("BC", data)
    history = fit_quickly(model, data, 600, eval_every=300, held_out=0.2, learning_rate=0.01)
    errors = [
        np.sqrt(np.mean((model.act(part.observations) - part.actions) ** 2))
        for part in data.split(0.2)
    ]
    assert history.series("action_error")[0] == [300, 600]
    assert history.rows[-1]["action_error"] == pytest.approx(errors[1])
    assert errors[1] > 5 * errors[0]


@EVERY_ALGORITHM
def test_stopped_run_resumes_bit_for_bit(algorithm, tmp_path):
    uninterrupted, first, second = (make_small_model(algorithm, seed=seed) for seed in (0, 0, 1))
    expected = fit_quickly(uninterrupted, steps=250)
    assert fit_quickly(first, steps=250, out=tmp_path, callback=stop_at(100)).steps == 100
    history = fit_quickly(second, steps=250, out=tmp_path, resume=True)
    assert have_equal_weights(second, uninterrupted)
    assert history.series("loss") == expected.series("loss")


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ({}, {}, "already holds checkpoint"),
        ({}, {"resume": True, "seed": 1}, "started with seed=0, not 1"),
        ({}, {"resume": True, "steps": 300}, "started with steps=200"),
        ({}, {"resume": True, "data": make_random_dataset(rewards=np.ones(200))}, "other data"),
        ({"width": 8}, {"resume": True}, "started with width=16"),
        ({}, {"overwrite": True, "env": "CartPole-v1"}, "actions are Discrete"),
        ({}, {"overwrite": True, "data": make_random_dataset(discrete=True)}, "must have shape"),
    ],
)
def test_rejected_run_does_not_modify_the_existing_run(tmp_path, model, settings, message):
    fit_quickly(make_small_model("RCP"), out=tmp_path, callback=stop_at(100))
    before = {path: path.read_bytes() for path in tmp_path.glob("[!.]*")}
    with pytest.raises(ValueError, match=message):
        fit_quickly(make_small_model("RCP", **model), out=tmp_path, **settings)
    assert {path: path.read_bytes() for path in tmp_path.glob("[!.]*")} == before


def test_resume_does_not_replace_a_policy_without_a_checkpoint(tmp_path):
    make_small_model().save(tmp_path / "policy.safetensors")
    with pytest.raises(ValueError, match="already holds policy"):
        fit_quickly(make_small_model(), out=tmp_path, resume=True)


def test_overwrite_replaces_only_the_runs_own_files(tmp_path):
    fit_quickly(make_small_model("BC"), steps=5, out=tmp_path, env="Pendulum-v1", eval_episodes=1)
    (tmp_path / "notes.txt").touch()
    fit_quickly(make_small_model("RCP"), steps=5, out=tmp_path, overwrite=True)
    assert load_policy(tmp_path).name == "rcp"
    assert (tmp_path / "notes.txt").exists()
    assert not (tmp_path / "best.safetensors").exists()


def test_two_runs_cannot_share_a_directory(tmp_path):
    def start_second_run(model, metrics):
        fit_quickly(make_small_model("BC"), out=tmp_path, overwrite=True)

    with pytest.raises(ValueError, match="Another run is writing"):
        fit_quickly(make_small_model("BC"), out=tmp_path, callback=start_second_run)


@pytest.mark.parametrize("algorithm", ["IRvS", "RCP"])
def test_non_finite_loss_restores_the_last_finite_state(algorithm, tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    model, expected, calls = (
        make_small_model(algorithm),
        make_small_model(algorithm),
        iter(range(999)),
    )
    fit_quickly(expected, steps=400, callback=stop_at(200))
    model.register_forward_hook(lambda _, __, loss: loss * (np.nan if next(calls) > 250 else 1))
    with pytest.raises(ValueError, match="stopped between steps 200 and 300"):
        fit_quickly(model, steps=400, out=tmp_path)
    for restored in model, load_policy(tmp_path), load_policy(tmp_path / "checkpoint.safetensors"):
        assert have_equal_weights(restored, expected)


def test_tensorboard_gets_the_same_metrics(tmp_path):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    history = fit_quickly(make_small_model("BC"), out=tmp_path, tensorboard=True)
    events = reader.EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    assert [event.step for event in events] == [100, 200]
    assert [event.value for event in events] == pytest.approx(history.series("loss")[1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"steps": 0}, "steps must be"),
        ({"learning_rate": -1}, "learning_rate must be"),
        ({"seed": -1}, "seed must be"),
        ({"resume": True}, "need an output directory"),
        ({"data": make_random_dataset(rewards=None)}, "trains on returns"),
    ],
)
def test_invalid_settings_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        fit_quickly(make_small_model(), **settings)


@pytest.mark.parametrize(
    ("most_epochs", "expected"), [(None, 1300), (1, 1000), (1100, 1100), (5000, 1300)]
)
def test_small_dataset_shortens_the_default_run(most_epochs, expected):
    data = make_random_dataset()
    model = make_small_model("BC", data, training_steps=1300, most_epochs=most_epochs)
    assert rvs_fast.fit(model, data, batch_size=len(data), progress=False).steps == expected
