import numpy as np
import pandas as pd
import pytest

import rvs_fast
from rvs_fast.cli.main import main
from tests.support.synthetic_datasets import make_random_dataset, make_small_model

SMALL = "--option width=16 --option warm_up=20 --batch-size 16 --steps 10 --online-steps 40"
PENDULUM = "--env Pendulum-v1 --max-episode-steps 10 --episodes 2 --out run"


@pytest.fixture(autouse=True)
def _write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(make_random_dataset().observations, columns=["obs_0", "obs_1", "obs_2"])
    frame["episode"] = np.arange(200) // 20
    frame.to_csv("states.csv", index=False)
    frame.assign(action=make_random_dataset().actions[:, 0]).to_csv("dataset.csv", index=False)
    make_small_model().save("irvs.safetensors")


@pytest.mark.parametrize(
    "command",
    [
        "uber dataset.csv --policy irvs.safetensors",
        "uber --policy irvs.safetensors",
        "mscp states.csv --action-columns= --goal 1 0 -0.5",
    ],
)
def test_a_command_learns_saves_and_resumes(capsys, command):
    arguments = f"{command} {SMALL} {PENDULUM}".split()
    assert main(arguments) == 0
    result = capsys.readouterr().out.splitlines()[-1]
    assert rvs_fast.load_policy("run").name == arguments[0]
    assert main(arguments) == 1
    assert "--resume" in capsys.readouterr().err
    for command_line in [*arguments, "--resume"], ["evaluate", "run", "--episodes", "2"]:
        assert main(command_line) == 0
        assert capsys.readouterr().out.splitlines()[-1] == result


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("uber", "Pass a dataset"),
        ("uber states.csv --action-columns=", "no actions"),
        ("mscp states.csv --action-columns= --goal 1 0", "goal must have shape"),
    ],
)
def test_user_error_prints_a_message(capsys, command, message):
    assert main(f"{command} {PENDULUM}".split()) == 1
    assert message in capsys.readouterr().err
