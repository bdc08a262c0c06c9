"""The clipped, tilted Langevin chain."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from rvs_fast.ops import first_use, native, reference
from rvs_fast.ops.backends import define_operator, library, should_use_head_kernels
from rvs_fast.ops.head import Energy, EnergyHead
from rvs_fast.ops.tensor_checks import (
    check_reference_result,
    check_tensor,
    validate_context,
    values_are_readable,
)
from rvs_fast.ops.triton.tiles import is_large_batch

PerCoordinate = float | Sequence[float] | Tensor


class Samples(NamedTuple):
    """The result of `langevin`.

    Attributes:
        points: The final points, [states, chains, dim].
        energies: Their energies without the tilt, [states, chains].
    """

    points: Tensor
    energies: Tensor


def schedule(
    steps: int, step_size: float | Sequence[float], noise: float | Sequence[float] = 1.0
) -> Tensor:
    """Build a schedule for `langevin`.

    Args:
        steps: The number of Langevin steps.
        step_size: α, as a constant or a pair (first, last) that is interpolated geometrically.
        noise: σ, as a constant or a pair (first, last) that is interpolated linearly.

    Returns:
        A row (α, σ) for each step, float32 [steps, 2], on the default device.

    Raises:
        ValueError: If `steps` or `noise` is negative, `step_size` is not positive, or a sequence
            has more than two elements.
    """
    alphas, sigmas = (
        torch.tensor(endpoints, dtype=torch.float64).flatten() for endpoints in (step_size, noise)
    )
    if steps < 0 or not {len(alphas), len(sigmas)} <= {1, 2}:
        raise ValueError(
            "A schedule takes steps >= 0, and a number or a pair for each of step_size and noise, "
            f"not {steps}, {step_size} and {noise}."
        )
    if not ((alphas > 0).all() and (sigmas >= 0).all()):
        raise ValueError(f"step_size must be > 0 and noise >= 0, not {step_size} and {noise}.")
    progress = torch.linspace(0, 1, steps, dtype=torch.float64)
    alpha = alphas[0] * (alphas[-1] / alphas[0]) ** progress
    return torch.stack([alpha, torch.lerp(sigmas[0], sigmas[-1], progress)], dim=1).float()


def langevin(
    energy: Energy,
    context: Tensor,
    init: Tensor,
    schedule: Tensor,
    *,
    seed: int | Tensor | None = None,
    tilt: PerCoordinate = 0.0,
    clip: float = 0.5,
    lower: PerCoordinate = -1.1,
    upper: PerCoordinate = 1.1,
    held: Tensor | None = None,
    shared_noise: bool = False,
    precision: Literal["float32", "int16"] = "float32",
    backend: str = "auto",
) -> Samples:
    """Run x ← box(x − α·clip(½(∇E − tilt) + σ·ε, ±clip)) once for each row (α, σ) of `schedule`.

    Args:
        energy: An `EnergyHead`, or any `energy(context, x) -> [states, chains]`, which runs on the
            reference.
        context: One row per state; for an `EnergyHead`, its biases [states, depth, width].
        init: Initial points, float32 [states, chains, dim].
        schedule: Step size α and noise scale σ of each step, float32 [steps, 2].
        seed: The key of the noise ε; by default drawn from torch's generator.
        tilt: Subtracted from ∇E. A number, [dim] or [states, dim].
        clip: The bound on each coordinate of the update before it is multiplied by α.
        lower: The lower bound of the box. A number, [dim] or [states, dim].
        upper: The upper bound of the box, likewise.
        held: bool, broadcast to the shape of `init`; these coordinates keep their initial value.
        shared_noise: Give every state the same noise, so that its samples do not depend on its row
            in the batch. Chains then draw antithetic pairs, or that noise would bias every mean.
        precision: "int16" allows the CPU kernels to approximate ∇E in 16-bit fixed point, for the
            shapes where that is faster. Other shapes and back ends run as with "float32". On a GPU,
            `rvs_fast.ops.gpu.precision` sets the format of the matrix multiplications' operands.
        backend: "auto", "cpu", "triton" or "reference".

    Returns:
        The final points and their energies, as new float32 tensors with no gradient history.

    Raises:
        ValueError: If a shape, dtype, device or option is invalid, or the named back end cannot
            run. On a CPU, also if an input or a result is not finite.
    """
    check_tensor("init", init, ("states", "chains", "dim"))
    check_tensor("schedule", schedule, ("steps", 2), init.device)
    context = validate_context(energy, context, init)
    if not clip > 0:
        raise ValueError(f"clip must be positive (math.inf for none), not {clip}.")
    if precision not in ("float32", "int16"):
        raise ValueError(f'precision must be "float32" or "int16", not {precision!r}.')
    tilt = _broadcast_per_state("tilt", tilt, init)
    lower, upper = (
        _broadcast_per_state("lower", lower, init),
        _broadcast_per_state("upper", upper, init),
    )
    if values_are_readable(init) and not (lower <= upper).all():
        raise ValueError("lower must not exceed upper, and neither may be NaN.")
    if held is not None:
        held = _broadcast("held", held, init.shape)
        check_tensor("held", held, init.shape, init.device, torch.bool)
    seed = create_seed_tensor(seed, init.device)
    inputs = context, init, schedule, seed, tilt, lower, upper, held, float(clip), shared_noise

    large_batch = is_large_batch(init.shape[0] * init.shape[1], shared_noise)
    with torch.no_grad():
        if should_use_head_kernels(backend, energy, init.device, "langevin", large_batch):
            assert isinstance(energy, EnergyHead)
            weights = energy.first, energy.hidden, energy.readout
            allow_int16 = precision == "int16"
            return Samples(*torch.ops.rvs_fast.langevin.default(*weights, *inputs, allow_int16))
        with torch.autocast(init.device.type, enabled=False):
            points, energies = reference.langevin(energy, *inputs)
        check_tensor("The energy", energies, init.shape[:2])
        check_reference_result(
            energy, energies, context=context, init=init, schedule=schedule, tilt=tilt
        )
        return Samples(points, energies)


def create_seed_tensor(seed: int | Tensor | None, device: torch.device) -> Tensor:
    """Convert a seed to the scalar int64 tensor that the kernels read on the device.

    Args:
        seed: An integer, such a tensor, or None to draw one from torch's generator.
        device: The device of the result.

    Raises:
        ValueError: If `seed` is not a signed 64-bit integer, or is a tensor on another device.
    """
    if seed is None:
        return torch.randint(2**62, (), device=device)
    if isinstance(seed, Tensor):
        check_tensor("seed", seed, (), device, torch.int64)
        return seed
    if not hasattr(seed, "__index__") or not -(2**63) <= seed < 2**63:
        raise ValueError(f"seed must be an integer that fits in 64 signed bits, not {seed!r}.")
    return torch.full((), int(seed), dtype=torch.int64, device=device)


def _broadcast_per_state(name: str, value: PerCoordinate, init: Tensor) -> Tensor:
    shape = (init.shape[0], init.shape[2])
    if isinstance(value, int | float):
        return init.new_full(shape, value)
    if not isinstance(value, Tensor):
        value = init.new_tensor(value)
    value = _broadcast(name, value, shape)
    check_tensor(name, value, shape, init.device)
    return value


def _broadcast(name: str, value: Tensor, shape: Sequence[int]) -> Tensor:
    try:
        return torch.as_tensor(value).expand(shape)
    except RuntimeError:
        raise ValueError(f"{name} must broadcast to {list(shape)}.") from None


define_operator(
    "langevin",
    "(Tensor first, Tensor hidden, Tensor readout, Tensor context, Tensor init,"
    " Tensor schedule, Tensor seed, Tensor tilt, Tensor lower, Tensor upper, Tensor? held,"
    " float clip, bool shared_noise, bool allow_int16=False) -> (Tensor, Tensor)",
)


@torch.library.register_fake("rvs_fast::langevin", lib=library)
def _allocate_fake_outputs(
    first: Tensor, hidden: Tensor, readout: Tensor, context: Tensor, init: Tensor, *rest: object
) -> tuple[Tensor, Tensor]:
    return init.new_empty(init.shape), init.new_empty(init.shape[:2])


def _check_kernels(sample: first_use.Sampler, states: int, *sizes: int) -> first_use.Comparisons:
    head, context, init = first_use.sample_head_problem(sample, states, *sizes)
    seed, bound = create_seed_tensor(2**40 + 1, init.device), torch.full_like(init[:, 0], 1.1)
    held, tilt, init = init > 0.8, 0.1 * init[:, 1], init.clamp(-1, 1)
    comparisons, tolerance = {}, first_use.get_gradient_tolerance(head.depth)
    for name, noise in ("drift", 0.0), ("noise", 1.0):
        schedule = init.new_tensor([[0.05, noise], [0.03, noise], [0.02, noise]])
        inputs = (context, init, schedule, seed, tilt, -bound, bound, held, 2.0, False)
        points, energies = native.langevin(head.first, head.hidden, head.readout, *inputs)
        comparisons[name] = (points - init, reference.langevin(head, *inputs)[0] - init, tolerance)
        comparisons["energies"] = (energies, head(context, points), first_use.VALUE_TOLERANCE)
    return comparisons


first_use.register_check("langevin", _check_kernels)
