"""Resuming keeps what was saved, and refuses a run that was started differently."""

import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import rvs_fast
from rvs_fast import load_policy
from rvs_fast.cli.main import main
from tests.support.synthetic_datasets import (
    fit_quickly,
    have_equal_weights,
    make_random_dataset,
    make_small_model,
)

SMALL = "--option width=8 --option encoder=[] --batch-size 16 --steps 3 --out run"
PENDULUM = "--env Pendulum-v1 --max-episode-steps 5 --episodes 1"
ONLINE = f"{SMALL} {PENDULUM} --option warm_up=5 --online-steps 10"
FORMATS = Path(__file__).parents[1] / "algorithms" / "formats"


@pytest.fixture(autouse=True)
def _write_csv(monkeypatch, tmp_path):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    monkeypatch.chdir(tmp_path)
    data = make_random_dataset()
    frame = pd.DataFrame(data.observations, columns=["obs_0", "obs_1", "obs_2"])
    frame = frame.assign(episode=np.arange(200) // 20, truncated=np.arange(200) % 20 == 19)
    frame.to_csv("states.csv", index=False)
    frame.assign(action=data.actions[:, 0], reward=data.rewards).to_csv("dataset.csv", index=False)


@pytest.mark.parametrize("options", ["--algo rcp", "--algo rcp --eta 7", "--algo rwr"])
def test_resuming_keeps_the_policy_that_tune_eta_saved(options, monkeypatch, capsys):
    monkeypatch.setitem(rvs_fast.tune_eta.__kwdefaults__, "etas", (0.3, 0.03))
    command = f"train dataset.csv {options} {SMALL} {PENDULUM}".split()
    assert main([*command, "--tune-eta"]) == 0
    tuned, result = load_policy("run"), capsys.readouterr().out.splitlines()[-1]
    assert tuned.eta in (0.3, 0.03)
    for _ in range(2):
        assert main([*command, "--resume"]) == 0
        assert load_policy("run").eta == tuned.eta
        assert have_equal_weights(load_policy("run"), tuned)
        assert capsys.readouterr().out.splitlines()[-1] == result


def test_resuming_keeps_the_saved_eta_unless_another_is_given():
    fit_quickly(make_small_model("RCP", eta=0.5), out="run", callback=lambda *_: True)
    model = make_small_model("RCP")
    fit_quickly(model, out="run", resume=True)
    assert model.eta == load_policy("run").eta == 0.5
    fit_quickly(make_small_model("RCP", eta=2.0), out="run", resume=True)
    assert load_policy("run").eta == 2.0


def test_resuming_with_another_goal_is_refused(capsys):
    command = f"mscp states.csv --action-columns= {ONLINE} --goal 1 0".split()
    assert main([*command, "0"]) == 0
    assert main([*command, "0.5", "--resume"]) == 1
    assert "goal=[1., 0., 0.], not [1. , 0. , 0.5]" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("other_options", "extra_arguments", "message"),
    [
        ({"seed": 1}, "", "a different added policy 0"),
        ({"eta": 0.5}, "", "eta=None, not 0.5, in added policy 0"),
        ({}, "--max-episode-steps 7", "'max_episode_steps': 7"),
    ],
)
def test_resuming_uber_with_other_inputs_is_refused(
    other_options, extra_arguments, message, capsys
):
    make_small_model("RCP").save("first.safetensors")
    make_small_model("RCP", **other_options).save("other.safetensors")
    assert main(f"uber --policy first.safetensors {ONLINE}".split()) == 0
    assert main(f"uber --policy other.safetensors {ONLINE} {extra_arguments} --resume".split()) == 1
    assert message in capsys.readouterr().err


def test_resuming_with_another_frozen_encoder_is_refused():
    first, other = (torch.nn.Linear(3, 4).requires_grad_(False) for _ in range(2))
    fit_quickly(make_small_model("BC", encoder=first), steps=3, out="run")
    assert (
        fit_quickly(make_small_model("BC", encoder=first), steps=3, out="run", resume=True).steps
        == 3
    )
    with pytest.raises(ValueError, match=r"frozen tensor encoder\.weight"):
        fit_quickly(make_small_model("BC", encoder=other), steps=3, out="run", resume=True)


def test_resuming_may_stop_evaluating_but_not_change_the_environment():
    def fit_with_env(env, **settings):
        return fit_quickly(
            make_small_model("BC"), steps=3, env=env, eval_episodes=1, out="run", **settings
        )

    fit_with_env(lambda: gym.make("Pendulum-v1", max_episode_steps=5))
    with pytest.raises(ValueError, match=r"eval_env=.*'g': 1.0"):
        fit_with_env(lambda: gym.make("Pendulum-v1", max_episode_steps=5, g=1.0), resume=True)
    assert fit_with_env(None, resume=True).steps == 3


def test_a_format_2_checkpoint_resumes_with_the_split_that_it_was_started_with():
    """Format 2 wrote this checkpoint at step 100, when `eval_every` implied `held_out=0.05`."""
    Path("run").mkdir()
    shutil.copy(FORMATS / "v2" / "bc-checkpoint.safetensors", "run/checkpoint.safetensors")
    logged = []
    settings = dict(eval_every=100, out="run", resume=True, callback=lambda _, m: logged.append(m))
    history = fit_quickly(make_small_model("BC", width=4, encoder=()), **settings)
    assert [metrics["step"] for metrics in logged] == [200]
    assert history.series("action_error")[0] == [100, 200]


def test_resuming_keeps_the_split_and_refuses_another():
    expected, resumed = make_small_model("BC"), make_small_model("BC")
    fit_quickly(expected, held_out=0.3)
    fit_quickly(make_small_model("BC"), held_out=0.3, out="run", callback=lambda *_: True)
    with pytest.raises(ValueError, match=r"held_out=0\.3, not 0"):
        fit_quickly(make_small_model("BC"), held_out=0, out="run", resume=True)
    fit_quickly(resumed, out="run", resume=True)
    assert have_equal_weights(resumed, expected)
