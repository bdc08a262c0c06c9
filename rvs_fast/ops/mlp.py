"""A ReLU network on the project's own matmul kernels.

A row's result is bitwise identical in any batch, which BLAS does not guarantee and deterministic
inference needs.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from rvs_fast.ops import first_use, gpu, native, reference
from rvs_fast.ops.backends import should_use_kernels
from rvs_fast.ops.tensor_checks import check_tensor

# The Triton matmul's tiles are small, for latency. On a large batch cuBLAS's are faster.
_MAX_TRAINING_ROWS_ON_GPU = 4096


def mlp(x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor], backend: str) -> Tensor:
    """Apply a multilayer perceptron, with a ReLU after every layer but the last.

    Args:
        x: The input, float32 [rows, inputs].
        weights: Each layer's weight, float32 [inputs, outputs].
        biases: Each layer's bias, float32 [outputs].
        backend: "auto", "cpu", "triton" or "reference".

    Returns:
        The last layer's output, [rows, outputs].

    Raises:
        ValueError: If a shape, dtype or device is invalid, or the named back end cannot run.
    """
    size = weights[0].shape[0]
    check_tensor("The network's input", x, ("rows", size))
    for weight, bias in zip(weights, biases, strict=True):
        check_tensor("A weight", weight, (size, "outputs"), x.device)
        size = weight.shape[1]
        check_tensor("A bias", bias, (size,), x.device)
    if not _should_use_kernels(x, biases, backend):
        return reference.mlp(x, weights, biases)
    if torch.is_grad_enabled():
        return _FusedMLP.apply(x, *weights, *biases)
    return native.mlp(x, weights, biases)[-1]


def _should_use_kernels(x: Tensor, biases: Sequence[Tensor], backend: str) -> bool:
    is_training = torch.is_grad_enabled()
    if is_training and gpu.is_gpu(x.device) and len(x) > _MAX_TRAINING_ROWS_ON_GPU:
        return False
    sizes = (x.shape[1], *(bias.shape[0] for bias in biases))
    return should_use_kernels(backend, x, "mlp_with_gradients" if is_training else "mlp", *sizes)


class _FusedMLP(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, *parameters: Tensor) -> Tensor:
        depth = len(parameters) // 2
        *hidden, output = native.mlp(x, parameters[:depth], parameters[depth:])
        ctx.save_for_backward(x, *hidden, *parameters[:depth])
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, delta: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        depth = len(saved) // 2
        needs_gradients = ctx.needs_input_grad[0], any(ctx.needs_input_grad[1:])
        return native.mlp_backward(delta, saved[:depth], saved[depth:], *needs_gradients)


def _check_kernels(
    with_gradients: bool, sample: first_use.Sampler, rows: int, *sizes: int
) -> first_use.Comparisons:
    x = sample(rows + 1, sizes[0])
    weights = [sample(fan_in, fan_out, std=fan_in**-0.5) for fan_in, fan_out in pairwise(sizes)]
    biases = [sample(size) for size in sizes[1:]]
    *hidden, output = native.mlp(x, weights, biases)
    with torch.enable_grad():
        inputs = [tensor.requires_grad_() for tensor in (x, *weights, *biases)]
        expected_output = reference.mlp(x, weights, biases)
    pairs = {"outputs": [output, expected_output]}
    if with_gradients:
        actual: Any = native.mlp_backward(output, [x, *hidden], weights, True)
        expected = torch.autograd.grad(expected_output, inputs, output)
        # The input's gradient has no ReLU mask, which is a separately compiled kernel.
        pairs["input gradients"] = [actual[0], expected[0]]
        pairs["gradients"] = [torch.cat([g.flatten() for g in gs[1:]]) for gs in (actual, expected)]
    return {name: (a, b, first_use.VALUE_TOLERANCE) for name, (a, b) in pairs.items()}


first_use.register_check("mlp", partial(_check_kernels, False))
first_use.register_check("mlp_with_gradients", partial(_check_kernels, True))
