import os
import re
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pandas as pd
import pytest

from rvs_fast import load_dataset, load_policy, value_labels
from rvs_fast.cli.main import main
from rvs_fast.tasks import record_two_targets
from tests.support.synthetic_datasets import have_equal_weights

ENV = ["--env", "rvs_fast/TwoTargets-v0", "--episodes", "2"]
SMALL = ["--option", "width=32", "--option", "encoder=[32]", "--batch-size", "64"]
MINARI = Path(__file__).resolve().parents[3] / "shared" / "data" / "real" / "minari"

# Saves at every logging step, and raises a signal halfway through writing the n-th file.
INTERRUPT_SCRIPT = """
import os, pathlib, signal, sys
from rvs_fast.cli.main import main
from rvs_fast.training import monitor

monitor.SECONDS_BETWEEN_CHECKPOINTS = 0
signal.signal(signal.SIGINT, signal.default_int_handler)
number, writes, write = int(sys.argv[1]), iter(range(int(sys.argv[2]))), pathlib.Path.write_bytes

def write_bytes(path, content):
    if next(writes, None) is None:
        write(path, content[: len(content) // 2])
        signal.raise_signal(number)
    return write(path, content)

pathlib.Path.write_bytes = write_bytes
sys.exit(main(sys.argv[3:]))
"""


@pytest.fixture(autouse=True)
def _write_csv(tmp_path, monkeypatch):
    """Change to a temporary directory, and write dataset.csv there."""
    monkeypatch.chdir(tmp_path)
    data = record_two_targets(200, good_share=0.3)
    columns = dict(zip(["obs_0", "obs_1"], data.observations.T, strict=True))
    episodes = pd.RangeIndex(200).repeat(data.episode_lengths)
    frame = pd.DataFrame(columns | dict(action=data.actions[:, 0], reward=data.rewards))
    frame.assign(episode=episodes).to_csv("dataset.csv", index=False)


def mark_terminations():
    frame = pd.read_csv("dataset.csv")
    frame.assign(terminated=frame["episode"].diff(-1) != 0).to_csv("dataset.csv", index=False)


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_inspect_train_and_evaluate_a_csv(capsys):
    assert main(["inspect", "dataset.csv"]) == 0
    assert main(["train", "dataset.csv", "--steps", "500", "--out", "run"]) == 0
    assert "Action error on training episodes" in capsys.readouterr().out
    assert main(["evaluate", "run/policy.safetensors", *ENV]) == 0
    assert "return 1.0 ± 0.0 over 2 episodes" in capsys.readouterr().out


def test_tune_eta_is_saved_with_the_policy_and_its_environment(capsys):
    assert (
        main(["train", "dataset.csv", "--algo", "RCP", "--steps", "200", "--tune-eta", *ENV]) == 0
    )
    chosen = re.search(r"eta (.*): .*<- chosen", capsys.readouterr().out)[1]
    model = load_policy("runs/dataset-rcp")
    assert model.eta == (None if chosen == "from the data" else float(chosen))
    assert model.task.env_id == ENV[1]


@pytest.mark.parametrize("algorithm", ["iql", "vem"])
def test_a_value_learner_trains_and_is_evaluated(algorithm, capsys):
    command = ["train", "dataset.csv", "--algo", algorithm, "--steps", "600", *SMALL, *ENV]
    command += ["--option", "target_rate=0.1"] * (algorithm == "iql")  # The run is short.
    assert main(command) == 1
    assert "Mark the terminations" in capsys.readouterr().err
    mark_terminations()
    assert main(command) == 0
    assert "over 2 episodes" in capsys.readouterr().out
    assert load_policy(f"runs/dataset-{algorithm}").act([0.0, 0.0]) == pytest.approx(
        0.785, abs=0.15
    )


def test_value_labels_are_learned_in_the_same_command_and_resumed_with_it():
    mark_terminations()
    command = ["train", "dataset.csv", "--algo", "rcp", "--steps", "5", "--out", "run", *SMALL]
    command += ["--labels", "value", "--value-steps", "20", "--value-option", "width=8"]
    assert main([*command, "--discount", "0.5"]) == 0
    learner, model = load_policy("run/values"), load_policy("run")
    assert (learner.config.width, learner.config.discount) == (8, 0.5)
    labels = value_labels(load_dataset("dataset.csv"), learner).returns
    assert (model.preprocessor.return_scaler.low, model.preprocessor.return_scaler.high) == (
        labels.min(),
        labels.max(),
    )
    assert main([*command, "--discount", "0.5", "--resume"]) == 0
    assert have_equal_weights(load_policy("run"), model)


@pytest.mark.slow
def test_share_adds_a_dataset_without_rewards():
    frame = pd.read_csv("dataset.csv").drop(columns="reward")
    frame.assign(obs_0=frame["obs_0"] + 100).to_csv("more.csv", index=False)
    assert (
        main(["train", "dataset.csv", "--share", "more.csv", "--steps", "5", "--out", "run"]) == 0
    )
    assert load_policy("run").preprocessor.observation_scaler.mean[0] == pytest.approx(
        frame["obs_0"].mean() + 50
    )


def test_compare_prints_a_row_for_each_algorithm(capsys):
    assert main(["compare", "dataset.csv", "--steps", "3", "--seeds", "2", *ENV]) == 0
    names = re.findall(r"^\| (\w+) +\|", capsys.readouterr().out, re.MULTILINE)
    assert names == ["Algorithm", "BC", "RWR", "RCP", "RBC", "IRvS", "Dataset"]
    assert Path("runs/compare-dataset/comparison.png").exists()


def test_demo_tilted_policy_outperforms_the_dataset(capsys):
    assert main(["demo", "--steps", "1500"]) == 0
    dataset_return, untilted, tilted = map(
        float, re.findall(r"return (\S+)", capsys.readouterr().out)
    )
    assert tilted > -300 > -700 > max(dataset_return, untilted)
    assert Path("runs/demo/demo.png").exists()


@pytest.mark.parametrize(
    ("signal_number", "writes", "status"),
    [(signal.SIGINT, 3, 130), (signal.SIGKILL, 3, -9), (signal.SIGKILL, 4, -9)],
    ids=["ctrl-c", "kill-in-policy", "kill-in-checkpoint"],
)
def test_run_killed_while_saving_resumes_bit_for_bit(signal_number, writes, status):
    train = ["train", "dataset.csv", "--steps", "400", *SMALL]
    killed = run_python(
        "-c", INTERRUPT_SCRIPT, str(int(signal_number)), str(writes), *train, "--out", "broken"
    )
    assert killed.returncode == status
    assert "Traceback" not in killed.stderr
    assert main([*train, "--out", "unbroken"]) == 0
    assert not have_equal_weights(load_policy("broken"), load_policy("unbroken"))
    assert main([*train, "--out", "broken", "--resume"]) == 0
    assert have_equal_weights(load_policy("broken"), load_policy("unbroken"))
    assert not list(Path("broken").glob("*draft*"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train absent.csv", "absent.csv"),
        ("train dataset.csv --env Nowhere-v0", "not registered"),
        ("train dataset.csv --env CartPole-v1", "actions are Discrete"),
        ("train dataset.csv --tune-eta", "needs an environment"),
        ("train dataset.csv --algo bc --eta 1", "BC has no tilt"),
        ("train dataset.csv --algo rcp --preset paper", "no --preset"),
        ("train dataset.csv --option widht=3", "Unknown option"),
        ("train dataset.csv --seed -1", "--seed must be"),
        ("train dataset.csv --device abacus", "cannot be used"),
        ("train dataset.csv --out dataset.csv", "dataset.csv"),
        ("train dataset.csv --held-out 2", "between 0 and 1"),
        ("train dataset.csv --algo bc --labels value", "uses no labels"),
        ("train dataset.csv --value-steps 5", "need --labels value"),
        ("train dataset.csv --labels value --value-option expectile=1", "must be below 1"),
        ("train dataset.csv --share absent.csv", "absent.csv"),
        ("compare dataset.csv", "named no environment. Pass --env,"),
        ("evaluate dataset.csv", "not a saved policy"),
        ("evaluate absent", "no policy at"),
    ],
)
def test_user_error_prints_one_line(arguments, message, capsys):
    assert main(arguments.split()) == 1
    lines = [line for line in capsys.readouterr().err.splitlines() if "warning:" not in line]
    assert len(lines) == 1
    assert message in lines[0]


def test_train_requires_overwrite_to_replace_a_run(capsys):
    train = ["train", "dataset.csv", "--algo", "bc", "--steps", "1"]
    assert [main(train), main(train), main([*train, "--overwrite"])] == [0, 1, 0]
    assert "Pass --resume to continue, --overwrite" in capsys.readouterr().err


def test_help_does_not_import_torch_numpy_or_gymnasium():
    result = run_python("-X", "importtime", "-m", "rvs_fast", "--help")
    assert "compare" in result.stdout
    assert not re.search(r"\| +(torch|numpy|gymnasium)$", result.stderr, re.MULTILINE)


@pytest.mark.skipif(not MINARI.exists(), reason="the door dataset is not in ../shared/data/real")
def test_door_trains_on_the_kernels_and_is_evaluated_in_a_new_process():
    settings = dict(env=os.environ | {"MINARI_DATASETS_PATH": str(MINARI)})
    train = ["train", "D4RL/door/human-v2", "--backend", "cpu", "--steps", "100", "--no-env"]
    trained = run_python("-m", "rvs_fast", *train, "--out", "door", **settings)
    assert trained.returncode == 0, trained.stderr
    result = run_python("-m", "rvs_fast", "evaluate", "door", "--episodes", "2")
    assert re.match(r"AdroitHandDoor-v1: return -?\d.*score", result.stdout), result.stderr


def test_version_is_that_of_the_installed_distribution(capsys, monkeypatch):
    monkeypatch.setattr(metadata, "version", {"rvs_fast": "1.2.3"}.get)
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == "rvs-fast 1.2.3\n"


def test_a_path_that_resembles_an_option_is_printed_unchanged(capsys):
    assert main(["evaluate", "resume=True"]) == 1
    assert "resume=True" in capsys.readouterr().err


def test_paper_preset_keeps_an_explicit_discount_of_zero():
    rows = dict(episode=[0, 0, 1, 1], obs_0=[0, 1, 2, 3], action=[0.1, 0.2, 0.3, 0.4])
    pd.DataFrame(rows | dict(reward=[4.0, 2.0, 0.0, 2.0])).to_csv("short.csv", index=False)
    flags = ["--preset", "paper", "--discount", "0", "--steps", "1", "--no-env", "--out", "run"]
    assert main(["train", "short.csv", *flags]) == 0
    scaler = load_policy("run").preprocessor.return_scaler
    assert [scaler.low, scaler.high] == [0, 4]  # Average labels would span [1, 3].
