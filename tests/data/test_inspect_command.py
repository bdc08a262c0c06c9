import argparse
import inspect as introspect
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from rvs_fast import Dataset, load_dataset
from rvs_fast.cli import inspect, source
from rvs_fast.data.summary import collect_data_warnings, plot_returns


def parse_arguments(*arguments):
    parser = argparse.ArgumentParser()
    inspect.add_arguments(parser)
    return parser.parse_args(map(str, arguments))


@pytest.fixture
def csv_path(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("x,y,action,reward\n1,5,0,1\n2,5,1,2\n3,5,1,4\n4,5,0,6\n5,5,1,1\n")
    return path


def test_inspect_prints_statistics_and_warnings_and_plots(csv_path, capsys):
    inspect.run(
        parse_arguments(csv_path, "--step-limit", 2, "--plot", csv_path.with_suffix(".png"))
    )
    printed = " ".join(capsys.readouterr().out.split())
    for expected in (
        "Episodes 3 (2 at a time limit, 1 cut off)",
        "Action discrete, 2 choices",
        "Return mean 4.66667, min 1, median 3, max 10",
        "Confirm or change this with --observation-columns NAMES",
        "Constant observation columns: 'y'.",
    ):
        assert expected in printed
    with Image.open(csv_path.with_suffix(".png")) as image:
        assert image.format == "PNG"


def test_flags_reach_the_reader_and_warnings_are_printed(csv_path, capsys):
    flags = ["--step-limit", 5, "--continuous", "--action-bounds", -1, 2, "--ignore-columns", "y"]
    data = source.load_source(
        parse_arguments(csv_path, *flags, "--labels", "discounted", "--discount", 0)
    )
    assert (data.observations.shape, data.action_bounds[0].tolist()) == ((5, 1), [-1])
    assert data.returns.tolist() == [1, 2, 4, 6, 1]
    assert capsys.readouterr().err.startswith("warning: Using 'x' as the observation")


def test_every_reader_option_has_a_flag(csv_path):
    flags = {name.removeprefix("source_") for name in vars(parse_arguments(csv_path))}
    assert introspect.signature(load_dataset).parameters.keys() - flags == {
        "env_id",
        "action_space",
    }


def test_errors_name_flags(csv_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(csv_path.parent))
    with pytest.raises(ValueError, match="with --step-limit N"):
        source.load_source(parse_arguments(csv_path))
    with pytest.raises(ValueError, match="--observation-keys does not apply to a CSV file"):
        source.load_source(parse_arguments(csv_path, "--observation-keys", "x"))
    with pytest.raises(FileNotFoundError, match="Pass --download to fetch"):
        source.load_source(parse_arguments("absent/data-v0"))


def test_argument_parsing_does_not_import_numpy():
    code = "import sys, rvs_fast.cli.inspect; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"episode_ends": [40]}, "one episode"),
        ({"episode_ends": [1, 20, 40]}, "one step long: episode 0"),
        ({"episode_ends": [*range(2, 22, 2), 40]}, "Episode 10 is at least twice as long"),
        ({"max_episode_steps": 10}, "Longer than the limit"),
        ({"rewards": np.ones(40)}, "same return"),
        ({"rewards": None}, "no rewards"),
        ({"actions": np.full(40, 5.0)}, "Constant action columns"),
        ({"action_bounds": (0, 37)}, "outside their bounds: 2 of 40"),
        ({"actions": [0, 2] * 20}, "never taken: 1"),
    ],
)
def test_collect_data_warnings(changes, expected):
    arrays = dict.fromkeys(["observations", "actions", "rewards"], np.arange(40.0))
    actual = collect_data_warnings(
        Dataset.from_arrays(**arrays | {"episode_ends": [20, 40]} | changes)
    )
    assert [expected in text for text in actual] == ([True] if expected else [])


def test_plot_returns_requires_rewards(tmp_path):
    with pytest.raises(ValueError, match="no returns to plot"):
        plot_returns(Dataset.from_arrays([1, 2], episode_ends=[2]), tmp_path / "returns.png")
