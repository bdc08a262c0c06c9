"""The InfoNCE loss of an energy model."""

from typing import Any

import torch
from torch import Tensor

from rvs_fast.ops import first_use, native, reference
from rvs_fast.ops.backends import define_operator, library, should_use_head_kernels
from rvs_fast.ops.head import Energy, EnergyHead
from rvs_fast.ops.tensor_checks import check_reference_result, check_tensor, validate_context
from rvs_fast.ops.triton.tiles import MAX_RESIDENT_POINTS, is_large_batch


def infonce(
    energy: Energy, context: Tensor, positives: Tensor, negatives: Tensor, *, backend: str = "auto"
) -> Tensor:
    """Compute the mean over states of −log( exp(−E⁺) / (exp(−E⁺) + Σ exp(−E⁻)) ).

    Args:
        energy: An `EnergyHead`, or any `energy(context, x) -> [states, points]`, which runs on the
            reference.
        context: One row per state; for an `EnergyHead`, its biases [states, depth, width].
        positives: Points from the data, float32 [states, dim].
        negatives: Points to contrast them with, float32 [states, count, dim].
        backend: "auto", "cpu", "triton" or "reference".

    Returns:
        The scalar loss, 0 if there are no states. It is differentiable with respect to the
        energy's weights and `context`, but not the points.

    Raises:
        ValueError: If a shape, dtype or device is invalid, or the named back end cannot run. On a
            CPU, also if an input or the loss is not finite.
    """
    check_tensor("positives", positives, ("states", "dim"))
    states, dim = positives.shape
    check_tensor("negatives", negatives, (states, "count", dim), positives.device)
    context = validate_context(energy, context, negatives)
    points = torch.cat([positives.detach()[:, None], negatives.detach()], dim=1)

    large_batch = is_large_batch(states * points.shape[1])
    # The first-use check needs a point count per state that selects the same kernel as this one.
    # Neither count is a power of two, so the kernels' masks are checked too.
    check_count = MAX_RESIDENT_POINTS + (1 if points.shape[1] > MAX_RESIDENT_POINTS else -1)
    if should_use_head_kernels(backend, energy, points.device, "infonce", large_batch, check_count):
        assert isinstance(energy, EnergyHead)
        inputs = energy.first, energy.hidden, energy.readout, context
        with_gradients = torch.is_grad_enabled() and any(t.requires_grad for t in inputs)
        return torch.ops.rvs_fast.infonce.default(*inputs, points, with_gradients)[0]
    with torch.autocast(points.device.type, enabled=False):
        loss = reference.infonce(energy, context, points)
    check_reference_result(energy, loss, context=context, points=points)
    return loss


# The loss is a scalar, so one pass can return it with its gradients while the activations are
# still in cache. Backward only scales them. Without `with_gradients` those outputs are empty.
define_operator(
    "infonce",
    "(Tensor first, Tensor hidden, Tensor readout, Tensor context, Tensor points,"
    " bool with_gradients) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)


@torch.library.register_fake("rvs_fast::infonce", lib=library)
def _allocate_fake_outputs(*inputs: Any) -> tuple[Tensor, ...]:
    *differentiable, points, with_gradients = inputs
    gradients = (t.new_empty(t.shape if with_gradients else (0,)) for t in differentiable)
    return points.new_empty(()), *gradients


def _save_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, grad_output: Tensor, *unused: Tensor | None) -> tuple[Tensor | None, ...]:
    if torch.is_grad_enabled():
        raise ValueError('The fused InfoNCE has no second derivative. Pass backend="reference".')
    return *(grad_output * gradient for gradient in ctx.saved_tensors), None, None


torch.library.register_autograd(
    "rvs_fast::infonce", _backward, setup_context=_save_gradients, lib=library
)


def _check_kernels(sample: first_use.Sampler, states: int, *sizes: int) -> first_use.Comparisons:
    head, context, points = first_use.sample_head_problem(sample, states, *sizes)
    inputs = dict(first=head.first, hidden=head.hidden, readout=head.readout, context=context)
    loss, *gradients = native.infonce(head.first, head.hidden, head.readout, context, points, True)
    with torch.enable_grad():
        expected_loss = reference.infonce(head, context.requires_grad_(), points)
        expected = torch.autograd.grad(expected_loss, [*inputs.values()], materialize_grads=True)
    tolerance = first_use.get_gradient_tolerance(head.depth)
    return {"loss": (loss, expected_loss, first_use.VALUE_TOLERANCE)} | {
        f"{name} gradients": (gradient, expected_gradient, tolerance)
        for name, gradient, expected_gradient in zip(inputs, gradients, expected, strict=True)
    }


first_use.register_check("infonce", _check_kernels)
