from itertools import pairwise

import pytest
import torch

from rvs_fast.ops.mlp import mlp


def make_random_layers(sizes):
    weights = [(torch.randn(n, m) / n**0.5).requires_grad_() for n, m in pairwise(sizes)]
    return weights, [torch.randn(m, requires_grad=True) for m in sizes[1:]]


@pytest.mark.parametrize("rows", [0, 1, 7, 300])
@pytest.mark.parametrize("sizes", [(1, 1), (17, 256, 64, 6), (5, 33, 100, 129)], ids=str)
@pytest.mark.slow_when_interpreted("triton-.*300")
def test_outputs_and_gradients_match_autograd(small_kernels, rows, sizes):
    weights, biases = make_random_layers(sizes)
    x, grad_output = torch.randn(sizes[0], rows).T.requires_grad_(), torch.randn(sizes[-1], rows).T
    results = []
    for backend in small_kernels.backend, "reference":
        output = mlp(x, weights, biases, backend)
        results.append((output, *torch.autograd.grad(output, [x, *weights, *biases], grad_output)))
    torch.testing.assert_close(*results, atol=2e-4, rtol=1e-4)


def test_output_rows_are_batch_invariant(small_kernels):
    layers, x = make_random_layers((11, 256, 70, 3)), torch.randn(300, 11)
    batch = mlp(x, *layers, small_kernels.backend)
    for rows in slice(0, 1), slice(263, 268), slice(299, 300):
        assert torch.equal(mlp(x[rows], *layers, small_kernels.backend), batch[rows])


@pytest.mark.parametrize("rows", [3, 70, 300])
@pytest.mark.parametrize(
    "bias_offsets", [(-1.5, 0.0), (0.0, -1.5), (3.0, -1.0), (3.0, 3.0)], ids=str
)
@pytest.mark.parametrize("sizes", [(5, 200, 144, 7), (70, 130, 101, 100)], ids=str)
def test_matches_reference_at_any_activation_sparsity(cpu_kernels, rows, bias_offsets, sizes):
    """The C++ matmul skips the zeros of whichever operand is sparse enough."""
    weights, biases = make_random_layers(sizes)
    for bias, offset in zip(biases, bias_offsets, strict=False):
        bias.data += offset
    x, grad_output = torch.randn(rows, sizes[0], requires_grad=True), torch.randn(rows, sizes[-1])
    results = []
    for backend in "cpu", "reference":
        output = mlp(x, weights, biases, backend)
        results.append((output, *torch.autograd.grad(output, [x, *weights, *biases], grad_output)))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


def test_sparse_and_dense_paths_are_bitwise_equal(cpu_kernels):
    layers, dense = make_random_layers((200, 150)), torch.randn(40, 200)
    sparse = dense * (torch.rand(40, 200) < 0.1)
    dense_path_output = mlp(torch.cat([dense.repeat(9, 1), sparse]), *layers, "cpu")[-40:]
    assert torch.equal(mlp(sparse, *layers, "cpu"), dense_path_output)


@pytest.mark.parametrize("rows", [1, 70, 600])
@pytest.mark.parametrize("bias_offsets", [(0.0, 0.0), (3.0, -1.0), (3.0, 3.0)], ids=str)
def test_results_are_independent_of_thread_count(cpu_kernels, threads, rows, bias_offsets):
    weights, biases = make_random_layers((9, 700, 800, 5))
    for bias, offset in zip(biases, bias_offsets, strict=False):
        bias.data += offset
    x, grad_output, results = torch.randn(rows, 9, requires_grad=True), torch.randn(rows, 5), []
    for count in 1, 2, 5, 32:
        threads(count)
        output = mlp(x, weights, biases, "cpu")
        results.append((output, *torch.autograd.grad(output, [x, *weights, *biases], grad_output)))
        torch.testing.assert_close(results[-1], results[0], atol=0, rtol=0)
