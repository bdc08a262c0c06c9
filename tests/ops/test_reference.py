"""The reference implementations, against published values and closed-form results."""

import math

import pytest
import torch
from problems import assert_same_chains, make_random_problem

from rvs_fast import ops
from rvs_fast.ops import philox


def compute_quadratic_energy(center, x):
    return 0.5 * (x - center[:, None]).square().sum(-1)


def test_philox_matches_the_known_answer_vector():
    zero = torch.tensor(0)
    words = torch.tensor([0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8])
    assert torch.equal(philox.sample_uniform(zero, zero, zero, 4), ((words >> 9) + 0.5) / 2**23)


def test_noise_is_standard_normal_and_uncorrelated():
    noise = philox.sample_normal(torch.tensor(5), torch.arange(2000)[:, None], torch.arange(20), 7)
    columns = noise.flatten(0, 1).T
    torch.testing.assert_close(columns.cov(), torch.eye(7), atol=0.03, rtol=0)
    assert columns.mean().abs() < 0.01
    assert columns.pow(4).mean().item() == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_custom_energy_converges_to_tilted_mean_at_temperature_alpha(mode):
    unbounded = dict(clip=math.inf, lower=-math.inf, upper=math.inf, backend="reference")
    with mode():
        init, center = torch.zeros(1, 4000, 1), torch.ones(1, 1)
        x, _ = ops.langevin(
            compute_quadratic_energy, center, init, ops.schedule(150, 0.1), tilt=0.5, **unbounded
        )
    assert x.mean().item() == pytest.approx(1.5, abs=0.02)
    assert x.std().item() == pytest.approx(0.32, abs=0.015)


@pytest.mark.parametrize(
    ("step_size", "noise", "temperature"),
    [(0.05, 1.0, 0.05), (0.2, 1.0, 0.2), (0.05, 0.05**-0.5, 1.0), (0.1, 0.1**-0.5, 1.0)],
)
def test_stationary_variance_is_alpha_times_sigma_squared(step_size, noise, temperature):
    """For E = x²/2. A finite step inflates the variance by the factor 1 / (1 − α/4)."""
    unbounded = dict(clip=math.inf, lower=-math.inf, upper=math.inf, backend="reference")
    schedule = ops.schedule(round(8 / step_size), step_size, noise)
    initial_points = torch.zeros(1, 4000, 4)
    x, _ = ops.langevin(
        compute_quadratic_energy, torch.zeros(1, 4), initial_points, schedule, **unbounded
    )
    assert x.var().item() == pytest.approx(temperature / (1 - step_size / 4), rel=0.035)


def test_one_step_matches_the_update_rule():
    init = torch.tensor([[[0.2, 3.0, -3.0, 2.0]]])
    held = torch.tensor([False, False, False, True])
    step = ops.schedule(1, 0.5, noise=0)
    options = dict(lower=-2.0, upper=5.0, held=held, backend="reference")
    x, _ = ops.langevin(compute_quadratic_energy, torch.zeros(1, 4), init, step, **options)
    torch.testing.assert_close(x, torch.tensor([[[0.15, 2.75, -2.0, 2.0]]]))


@pytest.mark.parametrize("depth", [1, 2, 4])
def test_analytic_input_gradient_matches_autograd(depth):
    head, *problem = make_random_problem(4, 6, 5, 30, depth)
    analytic, from_autograd = (
        ops.langevin(energy, *problem, ops.schedule(5, 0.2), seed=0, backend="reference")
        for energy in (head, lambda context, x: head(context, x))
    )
    assert_same_chains(analytic, from_autograd)


def test_schedule_is_geometric_in_alpha_and_linear_in_sigma():
    expected = torch.tensor([[1, 1], [0.1, 0.5], [0.01, 0]])
    torch.testing.assert_close(ops.schedule(3, (1, 0.01), (1, 0)), expected)
