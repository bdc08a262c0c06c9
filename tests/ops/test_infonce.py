import pytest
import torch
from problems import make_random_problem

from rvs_fast import ops

# States, points (the positive and its negatives), coordinates, width, depth.
SHAPES = [
    (1, 2, 1, 1, 1),
    (3, 1, 2, 9, 2),
    (5, 4, 3, 17, 1),
    (70, 9, 7, 128, 2),
    (3, 130, 29, 100, 2),
    (2, 3, 128, 1024, 2),
    (41, 6, 6, 72, 3),
    (4, 5, 17, 33, 8),
]


def compute_loss_and_gradients(backend, head, context, points):
    context = context.detach().requires_grad_()
    loss = ops.infonce(head, context, points[:, 0], points[:, 1:], backend=backend)
    return loss, *torch.autograd.grad(3 * loss, [context, *head.parameters()])


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.slow_when_interpreted("triton-.*(7, 128, 2|128, 1024, 2)")
def test_loss_and_gradients_match_autograd(kernels, shape):
    problem = make_random_problem(*shape, device=kernels.device)
    actual = compute_loss_and_gradients(kernels.backend, *problem)
    expected = compute_loss_and_gradients("reference", *problem)
    torch.testing.assert_close(actual, expected, atol=3e-5, rtol=2e-4)


def test_loss_matches_its_definition(kernels):
    head, context, points = make_random_problem(6, 5, 3, 16, 2, kernels.device)
    with torch.no_grad():
        density = (-head(context, points)).exp()
        loss = ops.infonce(head, context, points[:, 0], points[:, 1:], backend=kernels.backend)
    torch.testing.assert_close(loss, -(density[:, 0] / density.sum(1)).log().mean())


def test_large_energies_stay_finite(kernels):
    head, context, points = make_random_problem(6, 5, 3, 16, 2, kernels.device)
    head.readout.data *= 1e4
    actual = compute_loss_and_gradients(kernels.backend, head, context, points)
    expected = compute_loss_and_gradients("reference", head, context, points)
    torch.testing.assert_close(actual, expected, atol=0.05, rtol=1e-3)


def test_empty_batch_has_zero_loss_and_gradients(kernels):
    for backend in kernels.backend, "reference":
        results = compute_loss_and_gradients(
            backend, *make_random_problem(0, 4, 3, 16, 2, kernels.device)
        )
        assert all((result == 0).all() for result in results)


def test_strided_inputs(kernels):
    head, context, points = make_random_problem(6, 5, 3, 16, 3, kernels.device)
    expected = compute_loss_and_gradients(kernels.backend, head, context, points)
    head.hidden.data = head.hidden.data.mT.contiguous().mT
    strided = [tensor.mT.contiguous().mT for tensor in (context, points)]
    actual = compute_loss_and_gradients(kernels.backend, head, *strided)
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_results_are_independent_of_thread_count(cpu_kernels, threads):
    problem, results = make_random_problem(200, 9, 5, 40, 2), []
    for count in 1, 2:
        threads(count)
        results.append(compute_loss_and_gradients("cpu", *problem))
    torch.testing.assert_close(*results, atol=0, rtol=0)
