"""Behavior specific to the Triton back end, with the tile sizes that a GPU would use."""

import importlib
import subprocess
import sys
import warnings
from unittest.mock import Mock

import pytest
import torch
from problems import make_random_problem

from rvs_fast import ops
from rvs_fast.ops import backends, first_use, gpu, triton_support
from rvs_fast.ops.mlp import mlp
from rvs_fast.ops.triton import tiles

pytest.importorskip("triton")
from rvs_fast.ops.triton import infonce as triton_infonce
from rvs_fast.ops.triton.dispatch import LAUNCHERS

# The (dim, width, depth) of a head that selects each form.
HEAD_SIZES = {"resident": (7, 100, 3), "streamed": (5, 130, 3), "layered": (3, 260, 2)}
pytestmark = pytest.mark.filterwarnings("ignore:All-NaN slice")  # From the interpreter's maximum.
every_form = pytest.mark.parametrize("form", HEAD_SIZES)


@pytest.fixture
def problem(form, triton_device, monkeypatch):
    monkeypatch.setattr(tiles, "_MAX_STREAMED_WEIGHTS", 2**16)
    assert tiles.plan_langevin(HEAD_SIZES[form], False, 90, "fp16").form == form
    return make_random_problem(3, 5, *HEAD_SIZES[form], triton_device)


@pytest.fixture
def clear_first_use_cache(monkeypatch):
    monkeypatch.setattr(triton_support, "_unsupported_reasons", {})
    monkeypatch.setattr(backends, "_warned_reasons", set())


def run_langevin(head, context, points, backend="triton", **options):
    schedule = options.pop("schedule", ops.schedule(2, 0.1)).to(points.device)
    return ops.langevin(head, context, points, schedule, **dict(seed=3) | options, backend=backend)


def run_infonce(head, context, points, backend="triton"):
    return ops.infonce(head, context, points[:, 0], points[:, 1:], backend=backend)


def measure_errors(op, sizes, device, large_batch=False):
    return dict(first_use.measure_errors(op, sizes, large_batch, torch.device(device)))


def assert_matches_reference(head, context, init, **options):
    actual = run_langevin(head, context, init, "triton", **options)
    expected = run_langevin(head, context, init, "reference", **options)
    displacement = (expected.points - init).norm(dim=-1)
    assert ((actual.points - expected.points).norm(dim=-1) / displacement).median() < 5e-3
    energies = head(context, actual.points)
    assert (actual.energies - energies).abs().max() < 1e-2 * energies.abs().max()


@every_form
@pytest.mark.parametrize("scale", [1, 1e6, 1e-6])
def test_fp16_matches_reference_at_any_weight_scale(problem, scale):
    head, context, init = problem
    with torch.no_grad():  # The same energy, with activations and deltas outside float16's range.
        head.first *= scale
        context[:, 0] *= scale
        head.hidden[0] /= scale**2
        context[:, 1:] /= scale
        head.readout *= scale
    assert_matches_reference(head, context, init, schedule=ops.schedule(2, 0.1, noise=0))


@every_form
def test_fp16_matches_reference_when_points_exceed_its_range(problem):
    unbounded = dict(clip=torch.inf, lower=-torch.inf, upper=torch.inf)
    assert_matches_reference(*problem, schedule=ops.schedule(2, 1e7), **unbounded)


@every_form
def test_large_context_does_not_affect_other_states(problem):
    head, context, init = problem
    single = run_langevin(head, context[2:], init[2:], shared_noise=True)
    context[1] *= 1e9
    batched = run_langevin(head, context, init, shared_noise=True)
    assert torch.equal(batched.points[2:], single.points)
    assert torch.equal(batched.energies[2:], single.energies)


@every_form
@pytest.mark.parametrize("name", ["first", "hidden", "readout", "context", "points"])
def test_non_finite_input_returns_nan(problem, name):
    head, context, points = problem
    tensors = dict(head.named_parameters(), context=context, points=points)
    tensors[name].data.view(-1)[-1] = -torch.inf  # A ReLU or a clamp would hide this value.
    result = run_langevin(*problem, schedule=ops.schedule(1, 0.1))
    nan_count = {"context": 5, "points": 1}.get(name, 15)
    for output in result.points[..., 0], result.energies:
        assert output.flatten().isnan().tolist() == [False] * (15 - nan_count) + [True] * nan_count
    assert run_infonce(*problem).isnan()


@pytest.mark.parametrize("form", ["resident", "streamed"])
@pytest.mark.parametrize(
    "options",
    [dict(tilt=torch.inf), dict(lower=2.0), dict(schedule=torch.tensor([[torch.inf, 1.0]]))],
    ids=["tilt", "bounds", "schedule"],
)
def test_invalid_langevin_parameters_return_nan(problem, options):
    assert run_langevin(*problem, **options).energies.isnan().all()


@every_form
def test_results_are_bitwise_reproducible(problem):
    """On a GPU, this detects a missing barrier."""
    head, context, points = problem
    if points.is_cuda:
        head, context, points = make_random_problem(
            700, 9, head.dim, head.width, head.depth, "cuda"
        )

    def compute_outputs():
        inputs = [context.requires_grad_(), *head.parameters()]
        samples = run_langevin(head, context, points)
        return *samples, *torch.autograd.grad(run_infonce(head, context, points), inputs)

    expected = compute_outputs()
    for _ in range(20 if points.is_cuda else 1):
        torch.testing.assert_close(compute_outputs(), expected, atol=0, rtol=0)


@pytest.mark.parametrize("op", ["langevin", "infonce"])
@pytest.mark.parametrize(
    ("sizes", "large_batch", "precision"),
    [
        ((7, 128, 2), False, "fp16"),
        *(
            pytest.param(*case, marks=pytest.mark.slow_when_interpreted)
            for case in [
                ((7, 128, 2), True, "fp16"),
                ((7, 128, 2), False, "tf32"),
                ((1, 1, 1), False, "fp16"),
                ((2, 8, 8), False, "fp16"),
                ((29, 256, 2), False, "fp16"),
                ((61, 128, 4), False, "fp16"),
                ((128, 255, 3), True, "fp16"),
                ((7, 512, 8), False, "fp16"),
            ]
        ),
    ],
    ids=str,
)
def test_rounding_error_is_within_first_use_tolerance(
    triton_device, monkeypatch, op, sizes, large_batch, precision
):
    if triton_device == "cpu" and large_batch:
        monkeypatch.setattr(tiles, "LARGE_BATCH_THRESHOLD", 128)
    with gpu.precision(precision):
        errors = measure_errors(op, sizes, triton_device, large_batch)
    assert all(error < 0.8 for error in errors.values()), errors


@pytest.mark.usefixtures("clear_first_use_cache")
def test_auto_checks_once_and_preserves_rng_state(triton_device, monkeypatch):
    problem = make_random_problem(2, 3, 4, 16, 2, triton_device)
    spy = Mock(wraps=first_use.measure_errors)
    monkeypatch.setattr(first_use, "measure_errors", spy)

    def get_rng_states():
        return [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]

    initial_states = get_rng_states()
    with warnings.catch_warnings(), torch.inference_mode():
        warnings.filterwarnings("error", "rvs_fast")
        for _ in range(2):
            assert torch.equal(run_langevin(*problem, "auto").points, run_langevin(*problem).points)
            assert torch.equal(run_infonce(*problem, "auto"), run_infonce(*problem))
    assert [call.args[0] for call in spy.call_args_list] == ["langevin", "infonce"]
    torch.testing.assert_close(get_rng_states(), initial_states)


@pytest.mark.usefixtures("clear_first_use_cache")
@pytest.mark.parametrize(
    ("op", "output", "message"),
    [
        ("langevin", "samples", "wrong drift"),
        ("langevin", "energies", "wrong energies"),
        ("infonce", "hidden_gradient", "wrong hidden gradients"),
        ("infonce", None, "failed to run .*too many resources"),
    ],
)
def test_auto_falls_back_to_reference_for_a_faulty_kernel(
    triton_device, monkeypatch, op, output, message
):
    launch = LAUNCHERS[op]

    def launch_with_fault(fields):
        if output is None:
            raise RuntimeError("too many resources requested for launch")
        launch(fields)
        getattr(fields, output).copy_(getattr(fields, output).roll(1, -1))

    monkeypatch.setitem(LAUNCHERS, op, launch_with_fault)
    run_op = dict(langevin=run_langevin, infonce=run_infonce)[op]
    problem = make_random_problem(2, 3, 4, 16, 2, triton_device)
    with pytest.warns(UserWarning, match=f"PyTorch reference.*{message}"):
        result = run_op(*problem, "auto")
    torch.testing.assert_close(result, run_op(*problem, "reference"), atol=0, rtol=0)


@pytest.mark.usefixtures("clear_first_use_cache")
@pytest.mark.parametrize("point_count", [17, 40])
def test_first_use_check_runs_the_streamed_infonce_kernel_when_it_is_selected(
    triton_device, monkeypatch, point_count
):
    if gpu.get_compute_capability(torch.device(triton_device)) != 90:
        pytest.skip("only sm_90 has a second InfoNCE kernel")
    compute_partials = triton_infonce._compute_streamed_partials

    def corrupt_partials(*arguments):
        return [2 * partials for partials in compute_partials(*arguments)]

    monkeypatch.setattr(triton_infonce, "_compute_streamed_partials", corrupt_partials)
    resident_problem = make_random_problem(2, 16, 4, 16, 2, triton_device)
    assert torch.equal(run_infonce(*resident_problem, "auto"), run_infonce(*resident_problem))
    problem = make_random_problem(2, point_count, 4, 16, 2, triton_device)
    with pytest.warns(UserWarning, match="PyTorch reference.*wrong loss"):
        assert torch.equal(run_infonce(*problem, "auto"), run_infonce(*problem, "reference"))


def test_first_use_check_covers_the_mlp_input_gradient(triton_device, monkeypatch):
    launch_matmul = LAUNCHERS["matmul"]

    def corrupt_input_gradient(fields):
        launch_matmul(fields)
        if fields.transpose_b and fields.mask is None:
            fields.out.neg_()

    monkeypatch.setitem(LAUNCHERS, "matmul", corrupt_input_gradient)
    errors = measure_errors("mlp_with_gradients", (5, 8, 3), triton_device)
    assert [name for name, error in errors.items() if error > 1] == ["input gradients"]


@pytest.mark.parametrize(
    ("op", "sizes", "kernel"),
    [
        ("mlp_with_gradients", (5, 40, 3), "matmul"),
        ("histogram", (51,), "histogram"),
        ("mixture", (5, 6), "mixture"),
        ("mean_shift", (32, 6), "mean_shift"),
        ("sample_weights", (37,), "sample_weights"),
        ("sample_weights", (37,), "resample"),
        ("adam", (5, 1030), "adam"),
    ],
    ids=str,
)
def test_first_use_check_detects_a_skipped_kernel(triton_device, monkeypatch, op, sizes, kernel):
    # Importing an op registers its check.
    importlib.import_module(f"rvs_fast.ops.{op.removesuffix('_with_gradients')}")

    def measure_max_error():
        return torch.tensor([*measure_errors(op, sizes, triton_device).values()]).max()

    assert measure_max_error() < 0.1
    monkeypatch.setitem(LAUNCHERS, kernel, lambda fields: None)
    assert not measure_max_error() <= 1


@pytest.mark.usefixtures("clear_first_use_cache")
def test_auto_compiles_without_graph_breaks(triton_device):
    head, context, init = make_random_problem(2, 3, 4, 16, 2, triton_device)
    schedule = ops.schedule(2, 0.1).to(triton_device)

    def compute_loss(context):
        negatives = ops.langevin(head, context, init, schedule, seed=1).points
        return ops.infonce(head, context, init[:, 0], negatives)

    compiled = torch.compile(compute_loss, fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(context), compute_loss(context))
    assert list(triton_support._unsupported_reasons.values()) == [None, None]


@pytest.mark.parametrize("row_count", [0, 1, 37])
def test_mlp_inference_matches_reference_and_is_batch_invariant(triton_device, row_count):
    with torch.device(triton_device), torch.no_grad():
        layers = [torch.randn(5, 70), torch.randn(70, 33)], [torch.randn(70), torch.randn(33)]
        x = torch.randn(row_count, 5)
        output = mlp(x, *layers, "triton")
        torch.testing.assert_close(output, mlp(x, *layers, "reference"), atol=1e-4, rtol=1e-4)
        assert torch.equal(mlp(x[-1:], *layers, "triton"), output[-1:])


def test_triton_backend_rejects_cpu_tensors():
    with pytest.raises(ValueError, match="need CUDA tensors, and these are on cpu"):
        run_langevin(*make_random_problem(2, 3, 4, 16, 2))


def test_cpu_inference_imports_no_compiler():
    script = (
        "import sys, rvs_fast; policy = rvs_fast.IRvS(3, 2); policy.act([0.0, 1.0, 2.0]);"
        "assert not {'triton', 'torch._dynamo'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
