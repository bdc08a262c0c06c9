"""The examples, run as a user runs them. On their task, behavior cloning scores 0 on average."""

from importlib.util import find_spec

import pytest
from bandit_policies import EXAMPLES, LOOPBACK, parse_return, run_python, run_torchrun

pytestmark = pytest.mark.slow


def require_package(library):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed.")


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("train_plain_loop", "torch"),
        ("train_lightning", "lightning"),
        ("train_accelerate", "accelerate"),
        ("train_ray", "ray"),
        ("run_stable_baselines3", "stable_baselines3"),
        ("run_torchrl", "torchrl"),
        ("deploy_onnx", "onnxruntime"),
    ],
)
def test_example_reaches_optimal_return(name, library, tmp_path):
    require_package(library)
    assert parse_return(run_python(EXAMPLES / f"{name}.py", cwd=tmp_path, **LOOPBACK)) == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "library"),
    [("train_ddp", "torch"), ("train_lightning", "lightning"), ("train_accelerate", "accelerate")],
)
def test_example_reaches_optimal_return_in_two_processes(name, library):
    require_package(library)
    output = run_torchrun(EXAMPLES / f"{name}.py", ACCELERATE_USE_CPU="true")
    assert output.count("return") == 1
    assert parse_return(output) == 1
