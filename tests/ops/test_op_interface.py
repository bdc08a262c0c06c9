"""Input validation, back-end selection, the launch hook and `torch.library` registration."""

import subprocess
import sys
import threading
import warnings
from unittest.mock import Mock

import cross_builds
import pytest
import torch
from problems import make_random_problem

from rvs_fast import ops
from rvs_fast.ops import backends, launch_hook

SCHEDULE = ops.schedule(3, 0.1)


def run_langevin(head, context, points, **options):
    return ops.langevin(head, context, points, SCHEDULE, **options).points


def run_infonce(head, context, points, **options):
    return ops.infonce(head, context, points[:, 0], points[:, 1:], **options)


@pytest.mark.parametrize("op", [run_langevin, run_infonce])
@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda h, c, x: (h, c[:, :1], x), r"context must have shape \[states, 2, 16\]"),
        (lambda h, c, x: (h, c[:2], x), "a row for each of 3 states"),
        (lambda h, c, x: (h, c, x[..., :2]), "takes 5 coordinates, not 2"),
        (lambda h, c, x: (h, c, x[..., 0]), "must have shape"),
        (lambda h, c, x: (h, c, x.double()), "must be torch.float32, not torch.float64"),
        (lambda h, c, x: (h, c.bfloat16(), x), "context must be torch.float32"),
        (lambda h, c, x: (h.double(), c, x), "energy.first must be torch.float32"),
        (lambda h, c, x: (h, c.to("meta"), x), "context is on meta"),
        (lambda h, c, x: (h.to("meta"), c, x), "energy.first is on meta"),
        (lambda h, c, x: (h, c, x.numpy()), "must be a torch.Tensor"),
    ],
)
def test_invalid_shape_dtype_or_device_raises(op, corrupt, message):
    with pytest.raises(ValueError, match=message):
        op(*corrupt(*make_random_problem(3, 4, 5, 16, 2)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(tilt=[1.0, 2.0]), "tilt must broadcast"),
        (dict(tilt=float("nan")), r"tilt\[0, 0\] is nan"),
        (dict(lower=2.0), "lower must not exceed upper"),
        (dict(held=torch.zeros(5)), "held must be torch.bool"),
        (dict(clip=0), "clip must be positive"),
        (dict(seed=1.5), "seed must be an integer"),
        (dict(seed=2**63), "seed must be an integer"),
        (dict(backend="gpu"), "backend must be one of"),
    ],
)
def test_invalid_langevin_options_raise(options, message):
    with pytest.raises(ValueError, match=message):
        run_langevin(*make_random_problem(3, 4, 5, 16, 2), **options)


@pytest.mark.parametrize("op", [run_langevin, run_infonce])
@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
@pytest.mark.parametrize("name", ["first", "hidden", "readout", "context"])
def test_non_finite_values_are_named(op, backend, value, name):
    head, context, points = make_random_problem(3, 4, 5, 17, 2)
    getattr(head, name, context).data.view(-1)[-1] = value
    with pytest.raises(ValueError, match=rf"{name}\[.*\] is {value}"):
        op(head, context, points, backend=backend)


@pytest.mark.parametrize("op", [run_langevin, run_infonce])
def test_overflow_is_an_error(op):
    head, context, points = make_random_problem(3, 4, 5, 16, 2)
    head.readout.data *= 1e30
    with pytest.raises(ValueError, match="overflowed"):
        op(head, context * 1e30, points)


@pytest.mark.parametrize("op", [run_langevin, run_infonce])
@pytest.mark.parametrize("sizes", [(129, 8, 2), (3, 1025, 1), (3, 8, 9)], ids=str)
def test_oversized_head_falls_back_to_the_reference_and_warns_once(op, sizes, monkeypatch):
    monkeypatch.setattr(backends, "_warned_reasons", set())
    problem = make_random_problem(2, 3, *sizes)
    with pytest.raises(ValueError, match="kernels take up to 128 coordinates"):
        op(*problem, backend="cpu")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert op(*problem).isfinite().all()
        op(*problem)
    assert ["reference" in str(warning.message) for warning in caught] == [True]


def test_a_subclass_keeps_its_own_forward():
    class Doubled(ops.EnergyHead):
        def forward(self, context, x):
            return 2 * super().forward(context, x)

    head, (_, context, init) = Doubled(5, 16), make_random_problem(3, 4, 5, 16, 2)
    with pytest.warns(UserWarning, match="not Doubled"):
        points, energies = ops.langevin(head, context, init, SCHEDULE)
    torch.testing.assert_close(energies, head(context, points))


def test_default_seed_comes_from_the_torch_generator():
    problem = make_random_problem(3, 4, 5, 16, 2)
    torch.manual_seed(1)
    first, second = run_langevin(*problem), run_langevin(*problem)
    torch.manual_seed(1)
    assert torch.equal(run_langevin(*problem), first)
    assert not torch.equal(first, second)


def test_opcheck(monkeypatch):
    monkeypatch.undo()
    head, context, points = make_random_problem(3, 4, 5, 16, 2)
    weights, bound = (head.first, head.hidden, head.readout), torch.ones(3, 5)
    torch.library.opcheck(torch.ops.rvs_fast.infonce.default, (*weights, context, points, True))
    inputs = (context, points, SCHEDULE, torch.tensor(1), bound, -bound, bound, None, 0.5, False)
    torch.library.opcheck(
        torch.ops.rvs_fast.langevin.default, (*(w.detach() for w in weights), *inputs)
    )


def test_launch_hook_receives_launches_and_fallbacks_only_while_installed():
    hook = Mock(run_launch=Mock(side_effect=lambda launch, fields: launch()))
    problem = make_random_problem(3, 4, 5, 16, 2)
    with launch_hook.install_hook(hook), warnings.catch_warnings(action="ignore"):
        actual = run_infonce(*problem)
        run_infonce(*make_random_problem(2, 3, 129, 8, 2))
    assert torch.equal(actual, run_infonce(*problem))
    assert (hook.run_launch.call_count, hook.notify_fallback.call_count) == (1, 1)


def test_the_chain_releases_the_gil(threads):
    threads(1)
    head, context, init = make_random_problem(64, 16, 4, 64, 3)
    worker = threading.Thread(
        target=ops.langevin, args=(head, context, init, ops.schedule(1000, 0.1))
    )
    function_names = set()
    worker.start()
    while frame := sys._current_frames().get(worker.ident):
        function_names.add(frame.f_code.co_name)
    worker.join()
    assert "run_launch" in function_names


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "expected"),
    [("haswell", "avx2 portable"), ("nehalem", "portable"), ("arm", "neon portable")],
)
def test_emulated_cpus_list_only_supported_instruction_sets(build, expected):
    result = subprocess.run(
        cross_builds.get_runner_command(build), capture_output=True, text=True, check=True
    )
    assert result.stdout.split() == expected.split()
