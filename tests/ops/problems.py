"""Random inputs for the ops, and comparisons of their results."""

import pytest
import torch

from rvs_fast.ops import EnergyHead

ROW_COUNTS = pytest.mark.parametrize("rows", [0, 1, 37, pytest.param(300, id="many")])


def make_random_problem(states, count, dim, width, depth, device="cpu"):
    """Return a head whose input gradient is of order 1 at any depth, a context and points."""
    head = EnergyHead(dim, width, depth)
    with torch.no_grad():
        head.first.normal_(0, dim**-0.5)
        head.hidden.normal_(0, (2 / width) ** 0.5)
        head.readout.normal_(0, (2 * dim / width) ** 0.5)
    context = 0.3 * torch.randn(states, depth, width)
    points = 2 * torch.rand(states, count, dim) - 1
    return head.to(device), context.to(device), points.to(device)


def assert_same_chains(actual, expected, tolerance=2e-4):
    """Allow 2% of chains to diverge: rounding can flip a ReLU near zero in one back end only."""
    assert actual.points.shape == expected.points.shape
    assert actual.points.isfinite().all()
    is_close = (actual.points - expected.points).abs().amax(dim=-1) < tolerance
    assert (~is_close).sum() <= 0.02 * is_close.numel()
    torch.testing.assert_close(
        actual.energies[is_close], expected.energies[is_close], atol=1e-3, rtol=1e-3
    )


def assert_backends_agree(small_kernels, compute, tolerance=1e-4):
    torch.testing.assert_close(
        compute(small_kernels.backend), compute("reference"), atol=tolerance, rtol=tolerance
    )


def bind_with_gradient(function, parameters, *args):
    """Return `compute(backend)`, which gives the values and a random vector-Jacobian product."""
    parameters, grad_output = parameters.requires_grad_(), torch.randn(len(parameters))

    def compute(backend):
        values = function(parameters, *args, backend)
        return values, *torch.autograd.grad(values, parameters, grad_output)

    return compute
