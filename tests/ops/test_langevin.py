import math

import pytest
import torch
from problems import assert_same_chains, make_random_problem

from rvs_fast import ops
from rvs_fast.ops import cpu

# States, chains, coordinates, width, depth.
SHAPES = [
    (1, 1, 1, 1, 1),
    (3, 5, 2, 17, 1),
    (2, 1, 3, 5, 2),
    (9, 8, 7, 128, 2),
    (2, 37, 29, 100, 2),
    (3, 19, 5, 330, 2),
    (1, 3, 128, 1024, 2),
    (5, 11, 6, 72, 3),
    (2, 7, 17, 33, 8),
]


def run_kernel_and_reference(kernels, *arguments, **options):
    return (
        ops.langevin(*arguments, **options, backend=backend)
        for backend in (kernels.backend, "reference")
    )


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_short_chains_match_the_reference(kernels, shape):
    head, context, init = make_random_problem(*shape, device=kernels.device)
    per_state = init[:, 0]
    options = dict(
        seed=-(2**62) + 12345,
        tilt=torch.randn_like(per_state),
        lower=-0.9,
        upper=torch.rand_like(per_state),
        held=torch.rand_like(init) < 0.2,
    )
    schedule = ops.schedule(6, (0.5, 0.05), (1, 0.1)).to(kernels.device)
    assert_same_chains(*run_kernel_and_reference(kernels, head, context, init, schedule, **options))


@pytest.mark.parametrize("form", ["incremental", "dense"])
@pytest.mark.parametrize("shape", [shape for shape in SHAPES if shape[-1] == 2], ids=str)
def test_each_cpu_form_matches_the_reference(cpu_kernels, form, shape):
    schedule = ops.schedule(14, (0.5, 0.05))
    with cpu.force(form=form):
        assert_same_chains(
            *run_kernel_and_reference(cpu_kernels, *make_random_problem(*shape), schedule, seed=1)
        )


@pytest.mark.parametrize("depth", [2, 3])
@pytest.mark.slow_when_interpreted("triton-(streamed|layered|resident-3)")
def test_long_chains_match_the_reference_in_distribution(kernels, depth):
    head, context, init = make_random_problem(1, 1024, 3, 24, depth, kernels.device)
    schedule = ops.schedule(100, (0.5, 0.1)).to(kernels.device)
    actual = ops.langevin(head, context, init, schedule, seed=1, backend=kernels.backend)
    expected = ops.langevin(head, context, init, schedule, seed=2, backend="reference")

    def compute_ks_statistic(a, b):  # Kolmogorov-Smirnov.
        a, b = a.flatten().sort().values, b.flatten().sort().values
        return (torch.searchsorted(a, a) - torch.searchsorted(b, a)).abs().max() / len(a)

    assert compute_ks_statistic(init[..., 0], expected.points[..., 0]) > 0.1
    for coordinate in range(3):
        assert (
            compute_ks_statistic(actual.points[..., coordinate], expected.points[..., coordinate])
            < 0.09
        )
    assert compute_ks_statistic(actual.energies, expected.energies) < 0.09


def measure_gradient_errors(head, context, init, warm_up_steps=0):
    """Return each chain's relative gradient error, measured by a final step without noise."""
    warm_up = ops.schedule(warm_up_steps, 1.0)
    last_step = torch.tensor([[0.05, 0.0]])
    options = dict(seed=0, backend="cpu")
    with cpu.force(form="fixed-point"):
        start = ops.langevin(head, context, init, warm_up, **options).points
        schedule = torch.cat([warm_up, last_step])
        end = ops.langevin(head, context, init, schedule, **options).points
    expected = ops.langevin(head, context, start, last_step, seed=0, backend="reference").points
    return (end - expected).norm(dim=-1) / (expected - start).norm(dim=-1).mean()


@pytest.mark.parametrize("shape", [(9, 8, 7, 128), (2, 37, 29, 70), (9, 9, 2, 5), (9, 19, 8, 256)])
def test_fixed_point_gradients_are_close(cpu_kernels, shape):
    """The lower quartile reflects rounding alone. Larger errors come from flipped ReLUs."""
    errors = measure_gradient_errors(*make_random_problem(*shape, 2))
    assert errors.quantile(0.25) < 0.005
    assert 0 < errors.mean() < 0.1


def test_fixed_point_gradients_do_not_drift(cpu_kernels):
    assert (
        measure_gradient_errors(*make_random_problem(4, 8, 4, 64, 2), warm_up_steps=5000).median()
        < 0.005
    )


@pytest.mark.parametrize("change", ["unit scales", "large biases", "one sign", "dead units"])
def test_fixed_point_is_accurate_for_extreme_weights(cpu_kernels, change):
    head, context, init = make_random_problem(9, 8, 4, 64, 2)
    first, hidden, readout = (weight.data for weight in head.parameters())
    if change == "unit scales":  # The energy function is unchanged.
        first_scale, second_scale = 10 ** torch.empty(2, 64).uniform_(-6, 6)
        first *= first_scale[:, None]
        hidden *= second_scale[:, None] / first_scale
        readout /= second_scale
        context *= torch.stack([first_scale, second_scale])
    elif change == "large biases":
        context[..., ::4] *= 100
    elif change == "one sign":  # Every sum reaches its bound.
        first.abs_(), hidden.abs_(), readout.abs_().div_(50), init[:, ::2].fill_(1.05)
    else:
        first[::3], hidden[0, ::5], readout[::2] = 0, 0, 0
    assert measure_gradient_errors(head, context, init).mean() < 0.02


@pytest.mark.parametrize("out_of_range", ["lower", "upper", "init"])
def test_fixed_point_falls_back_to_float_outside_its_range(cpu_kernels, out_of_range):
    head, context, init = make_random_problem(3, 8, 4, 64, 2)
    options = {"lower": {"lower": -math.inf}, "upper": {"upper": 3.0}, "init": {}}[out_of_range]
    problem = head, context, init * (2 if out_of_range == "init" else 1), ops.schedule(20, 0.3)
    with cpu.force(form="fixed-point"):
        assert_same_chains(*run_kernel_and_reference(cpu_kernels, *problem, seed=0, **options))


@pytest.mark.parametrize(
    ("dim", "width", "shared_noise"), [(7, 128, True), (29, 128, False), (2, 330, False)]
)
def test_shared_noise_and_large_heads_use_float(cpu_kernels, dim, width, shared_noise):
    problem = *make_random_problem(9, 8, dim, width, 2), ops.schedule(20, 0.3)
    options = dict(seed=0, shared_noise=shared_noise, precision="int16")
    assert_same_chains(*run_kernel_and_reference(cpu_kernels, *problem, **options))


@pytest.mark.parametrize("form", ["incremental", "fixed-point"])
def test_incremental_sums_do_not_drift(cpu_kernels, form):
    head, context, init = make_random_problem(2, 8, 4, 64, 2)
    with cpu.force(form=form):
        result = ops.langevin(head, context, init, ops.schedule(5000, 1.0), backend="cpu")
    torch.testing.assert_close(result.energies, head(context, result.points), atol=1e-4, rtol=0)


@pytest.mark.parametrize("shared_noise", [False, True])
@pytest.mark.slow_when_interpreted("triton-(streamed|layered)")
def test_noise_matches_the_reference(kernels, shared_noise):
    head, context, init = make_random_problem(7, 33, 11, 8, 2, kernels.device)
    head.readout.data.zero_()
    options = dict(clip=math.inf, lower=-math.inf, upper=math.inf, shared_noise=shared_noise)
    schedule = ops.schedule(23, 1.0).to(kernels.device)
    actual, expected = run_kernel_and_reference(
        kernels, head, context, init, schedule, seed=2**40 + 3, **options
    )
    torch.testing.assert_close(actual.points, expected.points, atol=3e-5, rtol=0)
    assert (actual.points - init).std().item() == pytest.approx(23**0.5, rel=0.1)


@pytest.mark.slow_when_interpreted("triton-(streamed|layered)")
def test_shared_noise_has_zero_mean_per_state(kernels):
    head, context, init = make_random_problem(2, 34, 5, 8, 2, kernels.device)
    head.readout.data.zero_()
    options = dict(lower=-math.inf, upper=math.inf, shared_noise=True, backend=kernels.backend)
    schedule = ops.schedule(5, 1.0).to(kernels.device)
    displacements = ops.langevin(head, context, init, schedule, **options).points - init
    assert displacements.std() > 0.5
    assert displacements.mean(1).abs().max() < 1e-5


@pytest.mark.parametrize("shape", [(0, 4, 3, 16, 2), (4, 0, 3, 16, 2), (0, 0, 3, 16, 3)], ids=str)
def test_empty_batches(kernels, shape):
    problem = make_random_problem(*shape, device=kernels.device)
    schedule = ops.schedule(3, 0.1).to(kernels.device)
    for result in run_kernel_and_reference(kernels, *problem, schedule):
        assert result.points.shape == shape[:3]
        assert result.energies.shape == shape[:2]


def test_empty_schedule_returns_the_initial_energies(kernels):
    head, context, init = make_random_problem(3, 4, 5, 20, 2, kernels.device)
    schedule = ops.schedule(0, 0.1).to(kernels.device)
    for result in run_kernel_and_reference(kernels, head, context, init, schedule):
        assert torch.equal(result.points, init)
        assert result.points.data_ptr() != init.data_ptr()
        torch.testing.assert_close(result.energies, head(context, init))


def test_strided_inputs(kernels):
    head, context, init = make_random_problem(4, 6, 5, 20, 2, kernels.device)
    schedule = ops.schedule(4, (0.5, 0.1)).to(kernels.device)
    expected = ops.langevin(head, context, init, schedule, seed=0, backend=kernels.backend)
    for weight in head.first, head.hidden:
        weight.data = weight.data.mT.contiguous().mT
    strided = [tensor.mT.contiguous().mT for tensor in (context, init, schedule)]
    actual = ops.langevin(head, *strided, seed=0, backend=kernels.backend)
    assert torch.equal(actual.points, expected.points)


@pytest.mark.parametrize("depth", [2, 3])
@pytest.mark.slow_when_interpreted("triton-(streamed|layered)")
def test_shared_noise_makes_a_state_independent_of_its_batch(kernels, depth):
    head, context, init = make_random_problem(9, 5, 4, 40, depth, kernels.device)
    schedule = ops.schedule(30, 0.3).to(kernels.device)
    options = dict(seed=4, shared_noise=True, backend=kernels.backend)
    batch = ops.langevin(head, context, init, schedule, **options)
    single_state = ops.langevin(head, context[7:8], init[7:8], schedule, **options)
    assert torch.equal(batch.points[7:8], single_state.points)


@pytest.mark.parametrize("form", ["incremental", "fixed-point", "dense"])
@pytest.mark.parametrize("shape", [(13, 7, 5, 70, 2), (1, 50, 5, 70, 2)], ids=str)
def test_results_are_independent_of_thread_count(cpu_kernels, threads, form, shape):
    problem, results = make_random_problem(*shape), []
    for count in 1, 2:
        threads(count)
        with cpu.force(form=form):
            results.append(ops.langevin(*problem, ops.schedule(50, 0.3), seed=9, backend="cpu"))
    assert torch.equal(results[0].points, results[1].points)
    assert torch.equal(results[0].energies, results[1].energies)


def test_samples_do_not_require_grad(kernels):
    head, context, init = make_random_problem(2, 3, 4, 16, 2, kernels.device)
    schedule = ops.schedule(2, 0.1).to(kernels.device)
    for result in run_kernel_and_reference(
        kernels, head, context.requires_grad_(), init.requires_grad_(), schedule
    ):
        assert not result.points.requires_grad
        assert not result.energies.requires_grad
    assert all(parameter.grad is None for parameter in head.parameters())
