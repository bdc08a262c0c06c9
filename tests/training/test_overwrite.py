"""A run that is being overwritten survives until its replacement has finished."""

import errno
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rvs_fast
from rvs_fast import load_policy
from rvs_fast.cli.main import main
from tests.support.synthetic_datasets import (
    fit_quickly,
    have_equal_weights,
    make_random_dataset,
    make_small_model,
)

SMALL = "--option width=8 --option encoder=[] --batch-size 16 --out run"
PENDULUM = "--env Pendulum-v1 --max-episode-steps 5 --episodes 1"


@pytest.fixture(autouse=True)
def _skip_plots(monkeypatch, tmp_path):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda _, path, **__: path.touch())
    monkeypatch.chdir(tmp_path)


def read_visible_files(directory):
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {
        path: path.read_bytes()
        for path in paths
        if not any(part.startswith(".") for part in path.relative_to(directory).parts)
    }


def write_csv():
    data = make_random_dataset()
    frame = pd.DataFrame(data.observations, columns=["obs_0", "obs_1", "obs_2"])
    frame = frame.assign(
        action=data.actions[:, 0], reward=data.rewards, episode=np.arange(200) // 20
    )
    frame.assign(terminated=np.arange(200) % 20 == 19).to_csv("dataset.csv", index=False)


def interrupt_training(model, metrics):
    raise KeyboardInterrupt


def fill_disk(monkeypatch, should_fail=lambda path: True):
    write_bytes = Path.write_bytes

    def write_or_fail(path, content):
        if should_fail(path):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_or_fail)


@pytest.mark.parametrize("finite_steps", [0, 150])
def test_the_previous_run_survives_divergence_and_still_resumes(finite_steps):
    previous, model, calls = make_small_model("BC"), make_small_model("RCP"), iter(range(999))
    fit_quickly(previous, steps=5, out="run")
    before = read_visible_files("run")
    model.register_forward_hook(lambda _, __, loss: loss * (1, np.nan)[next(calls) > finite_steps])
    with pytest.raises(ValueError, match="Training stopped"):
        fit_quickly(model, out="run", overwrite=True)
    assert read_visible_files("run") == before
    resumed = make_small_model("BC")
    fit_quickly(resumed, steps=5, out="run", resume=True)
    assert have_equal_weights(resumed, previous)


def test_the_previous_run_survives_a_failed_write_which_names_its_path(monkeypatch):
    fit_quickly(make_small_model("BC"), steps=5, out="run")
    before = read_visible_files("run")
    fill_disk(monkeypatch)
    with pytest.raises(OSError, match=r"No space left.*run.*checkpoint\.safetensors") as raised:
        fit_quickly(make_small_model("RCP"), out="run", overwrite=True)
    assert raised.value.errno == errno.ENOSPC
    assert read_visible_files("run") == before


def test_saving_below_a_file_names_the_requested_path():
    Path("file").touch()
    with pytest.raises(OSError, match=r"Cannot write.*policy\.safetensors"):
        make_small_model("BC").save("file/policy.safetensors")


def test_an_interrupted_replacement_resumes_and_then_replaces_the_previous_run(monkeypatch):
    monkeypatch.setattr("rvs_fast.training.monitor.SECONDS_BETWEEN_CHECKPOINTS", 0)
    expected = make_small_model("RCP")
    fit_quickly(expected)
    fit_quickly(make_small_model("BC"), steps=5, out="run")
    with pytest.raises(KeyboardInterrupt):
        fit_quickly(make_small_model("RCP"), out="run", overwrite=True, callback=interrupt_training)
    assert load_policy("run").name == "bc"
    logged = []
    fit_quickly(
        make_small_model("RCP"), out="run", resume=True, callback=lambda _, m: logged.append(m)
    )
    assert [metrics["step"] for metrics in logged] == [200]
    assert have_equal_weights(load_policy("run"), expected)
    assert not Path("run/.replacement").exists()


@pytest.mark.parametrize("failing_name", ["metrics.csv", "checkpoint.safetensors"])
def test_a_replacement_interrupted_between_renames_is_completed_on_resume(failing_name):
    settings = dict(steps=5, out="run", env="Pendulum-v1", eval_episodes=1)
    fit_quickly(make_small_model("BC"), steps=5, out="run")
    replace = Path.replace

    def replace_or_interrupt(path, target):
        if target == Path("run", failing_name):
            raise KeyboardInterrupt
        return replace(path, target)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Path, "replace", replace_or_interrupt)
        fit_quickly(make_small_model("RCP"), overwrite=True, **settings)
    fit_quickly(make_small_model("RCP"), resume=True, **settings)
    assert [load_policy(path).name for path in Path("run").glob("*.safetensors")] == ["rcp"] * 3


def test_only_the_runs_own_event_files_are_replaced():
    pytest.importorskip("tensorboard")
    unrelated = Path("run/tensorboard/events.out.tfevents.1.host.1.0")
    unrelated.parent.mkdir(parents=True)
    unrelated.write_text("another program's")
    fit_quickly(make_small_model("BC"), steps=5, out="run", tensorboard=True)
    (first,) = set(unrelated.parent.iterdir()) - {unrelated}
    fit_quickly(make_small_model("BC"), steps=5, out="run", tensorboard=True, overwrite=True)
    (second,) = set(unrelated.parent.iterdir()) - {unrelated}
    assert first != second
    assert unrelated.read_text() == "another program's"


def test_a_file_that_only_shares_a_name_with_the_metrics_is_not_replaced():
    Path("metrics.csv").write_text("obs_0,action\n1,2\n")
    with pytest.raises(ValueError, match="not written by a run"):
        fit_quickly(make_small_model("BC"), out=".", overwrite=True)
    assert Path("metrics.csv").read_text() == "obs_0,action\n1,2\n"


@pytest.mark.parametrize(
    ("command", "stage"),
    [
        (f"uber dataset.csv --option warm_up=5 --online-steps 10 {PENDULUM}", "pretraining"),
        (
            "train dataset.csv --algo rcp --labels value --value-steps 3 --value-option width=8",
            "values",
        ),
    ],
    ids=["uber", "value-labels"],
)
def test_the_stages_of_a_command_are_replaced_together(command, stage):
    write_csv()
    arguments = f"{command} --steps 3 {SMALL}".split()
    assert main(arguments) == 0
    before = read_visible_files("run")
    with pytest.MonkeyPatch.context() as patch:
        fill_disk(patch, lambda path: stage not in path.parts)
        assert main([*arguments, "--seed", "1", "--overwrite"]) == 1
    assert read_visible_files("run") == before
    assert main([*arguments, "--seed", "1", "--resume"]) == 0
    after = read_visible_files("run")
    assert after.keys() == before.keys()
    assert all(after[path] != before[path] for path in before if path.suffix == ".safetensors")


def test_an_environment_failure_online_keeps_the_previous_run(monkeypatch):
    def train_online(**settings):
        model = rvs_fast.UBER.from_policies([make_small_model("BC")], seed=0, width=8)
        rvs_fast.fit_online(model, "Pendulum-v1", 20, eval_episodes=1, progress=False, **settings)

    fit_quickly(make_small_model("BC"), steps=5, out="run")
    before, rewards = read_visible_files("run"), iter([0.0] * 10 + [np.nan])
    monkeypatch.setattr(
        "gymnasium.envs.classic_control.PendulumEnv.step",
        lambda *_: (np.zeros(3, np.float32), next(rewards), False, False, {}),
    )
    with pytest.raises(ValueError, match="not finite"):
        train_online(out="run", overwrite=True)
    assert read_visible_files("run") == before


def test_export_does_not_replace_a_checkpoint(capsys):
    fit_quickly(make_small_model("BC"), steps=5, out="run")
    assert main(["export", "run", "--out", "run/checkpoint.safetensors"]) == 1
    assert "would replace" in capsys.readouterr().err


def test_tune_eta_does_not_write_each_candidate_over_the_last():
    with pytest.raises(ValueError, match="out does not apply"):
        rvs_fast.tune_eta(
            make_small_model("RWR"), data=make_random_dataset(), out="run", overwrite=True
        )
