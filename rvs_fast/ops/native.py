"""Allocates outputs and launches kernels. The C++ and Triton kernels take the same fields.

Every function here expects validated inputs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rvs_fast.ops import cpu
from rvs_fast.ops.gpu import is_gpu
from rvs_fast.ops.launch_hook import run_launch
from rvs_fast.ops.tensor_checks import NonFiniteError, check_finite

_MATMUL_DEFAULTS = dict(relu=False, check_finite=False, bias=None, mask=None, b_sums=None)


def run_kernel(kernel: str, device: torch.device, **fields: Any) -> bool:
    """Run a kernel with the back end of `device`.

    Args:
        kernel: The kernel's name.
        device: The device of the tensors.
        **fields: Its inputs and preallocated outputs, named as in csrc/kernels.h.

    Returns:
        False if a C++ kernel detected a non-finite value. Triton kernels propagate NaN instead,
        because reading a status would synchronize with the GPU.
    """
    if not is_gpu(device):
        return cpu.run_kernel(kernel, **fields)
    from rvs_fast.ops.triton import dispatch  # Triton is optional, and slow to import.

    run_launch(partial(dispatch.run_kernel, kernel, device, fields), fields)
    return True


class PrecomputedGradientFunction(torch.autograd.Function):
    """Autograd for a kernel that computes a scalar per row and its gradient in one pass.

    Call `apply(compute, x, *args)`, where `compute(x, *args)` returns the values [rows] and their
    gradients with respect to `x` [rows, columns]. `args` are not differentiated.
    """

    @staticmethod
    def forward(ctx: Any, compute: Callable[..., Any], *inputs: Tensor) -> Tensor:
        values, gradients = compute(*inputs)
        ctx.save_for_backward(gradients)
        return values

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        gradient = grad_output[:, None] * ctx.saved_tensors[0]
        return None, gradient, *[None] * (len(ctx.needs_input_grad) - 2)


def langevin(
    first: Tensor,
    hidden: Tensor,
    readout: Tensor,
    context: Tensor,
    init: Tensor,
    schedule: Tensor,
    seed: Tensor,
    tilt: Tensor,
    lower: Tensor,
    upper: Tensor,
    held: Tensor | None,
    clip: float,
    shared_noise: bool,
    allow_int16: bool = False,
) -> tuple[Tensor, Tensor]:
    """Implement `torch.ops.rvs_fast.langevin`: return the final points and their energies."""
    samples, energies = init.new_empty(init.shape), init.new_empty(init.shape[:2])
    form_flags = {}
    if not is_gpu(init.device):
        form = cpu.select_chain_form(
            context.shape, init.shape, schedule.shape[0], shared_noise, allow_int16
        )
        form_flags = dict(incremental=form != "dense", fixed_point=form == "fixed-point")
    elif held is None:  # One compiled kernel serves both cases.
        held = init.new_zeros(init.shape, dtype=torch.bool)
    _run_head_kernel(
        "langevin",
        dict(first=first, hidden=hidden, readout=readout, context=context, points=init)
        | dict(schedule=schedule, tilt=tilt),
        steps=schedule.shape[0],
        seed=seed,
        lower=lower.contiguous(),
        upper=upper.contiguous(),
        held=None if held is None else held.contiguous(),
        clip=clip,
        shared_noise=shared_noise,
        samples=samples,
        energies=energies,
        **form_flags,
    )
    return samples, energies


def infonce(
    first: Tensor,
    hidden: Tensor,
    readout: Tensor,
    context: Tensor,
    points: Tensor,
    with_gradients: bool,
) -> tuple[Tensor, ...]:
    """Implement `torch.ops.rvs_fast.infonce`: return the loss and four gradients."""
    inputs = dict(first=first, hidden=hidden, readout=readout, context=context)
    loss = points.new_empty(())
    gradients = {
        f"{name}_gradient": tensor.new_empty(tensor.shape if with_gradients else (0,))
        for name, tensor in inputs.items()
    }
    inputs["points"] = points
    _run_head_kernel("infonce", inputs, with_gradients=with_gradients, loss=loss, **gradients)
    return loss, *gradients.values()


def mlp(x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> list[Tensor]:
    """Return every layer's output, [rows, outputs]."""
    outputs = []
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True), start=1):
        is_last = layer == len(weights)
        x = _run_matmul(x, weight, bias=bias.contiguous(), relu=not is_last, check_finite=is_last)
        outputs.append(x)
    return outputs


def mlp_backward(
    delta: Tensor,
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor],
    needs_input_gradient: bool,
    needs_weight_gradients: bool = True,
) -> tuple[Tensor | None, ...]:
    """Backpropagate through `mlp`.

    Args:
        delta: The gradient of the last layer's output, [rows, outputs].
        inputs: Each layer's input, [rows, inputs].
        weights: Each layer's weight, [inputs, outputs].
        needs_input_gradient: Whether to compute the gradient of the network's input.
        needs_weight_gradients: Whether to compute the gradients of the weights and biases.

    Returns:
        The gradients of the input, each weight and each bias; None where not requested.
    """
    weight_gradients: list[Tensor | None] = [None] * len(weights)
    bias_gradients, delta = weight_gradients.copy(), delta.contiguous()
    for layer in reversed(range(len(weights))):
        if needs_weight_gradients:
            x, sums = inputs[layer], delta.new_empty(delta.shape[1])
            weight_gradients[layer] = _run_matmul(x, delta, transpose_a=True, b_sums=sums)
            bias_gradients[layer] = sums
        if layer or needs_input_gradient:
            mask = inputs[layer] if layer else None
            delta = _run_matmul(delta, weights[layer], transpose_b=True, mask=mask)
    return delta if needs_input_gradient else None, *weight_gradients, *bias_gradients


def _run_matmul(
    a: Tensor, b: Tensor, transpose_a: bool = False, transpose_b: bool = False, **options: Any
) -> Tensor:
    """Return a·b. `options` override `_MATMUL_DEFAULTS`; see `MatmulProblem` in csrc/kernels.h."""
    rows, depth = a.shape[::-1] if transpose_a else a.shape
    columns = b.shape[0 if transpose_b else 1]
    out = a.new_empty((rows, columns))
    run_kernel(
        "matmul",
        a.device,
        rows=rows,
        depth=depth,
        columns=columns,
        a=a.contiguous(),
        b=b.contiguous(),
        transpose_a=transpose_a,
        transpose_b=transpose_b,
        out=out,
        **_MATMUL_DEFAULTS | options,
    )
    return out


def _run_head_kernel(kernel: str, operands: dict[str, Tensor], **fields: Any) -> None:
    """Run a kernel on an energy head, and name the tensor of `operands` that made it fail."""
    states, count, dim = operands["points"].shape
    _, depth, width = operands["context"].shape
    sizes = dict(states=states, point_count=count, dim=dim, depth=depth, width=width)
    inputs = {name: tensor.contiguous() for name, tensor in operands.items()}
    if not run_kernel(kernel, operands["points"].device, **sizes, **inputs, **fields):
        check_finite(**operands)
        raise NonFiniteError("The energy overflowed float32. Scale the inputs or the weights down.")
