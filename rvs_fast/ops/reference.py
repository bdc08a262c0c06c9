"""Each op in plain PyTorch: the specification that the kernels are tested against."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rvs_fast.ops import philox
from rvs_fast.ops.head import Energy, EnergyHead

# Noise is drawn for this many steps at once: few launches, with bounded memory.
_STEPS_PER_DRAW = 20


def langevin(
    energy: Energy,
    context: Tensor,
    x: Tensor,
    schedule: Tensor,
    seed: Tensor,
    tilt: Tensor,
    lower: Tensor,
    upper: Tensor,
    held: Tensor | None,
    clip: float,
    shared_noise: bool,
) -> tuple[Tensor, Tensor]:
    """Run `ops.langevin` on validated inputs. `tilt`, `lower` and `upper` are [states, dim]."""
    states, chains, dim = x.shape
    chain_indices = torch.arange(chains, device=x.device)[None]
    sample_noise = philox.sample_paired_normal if shared_noise else philox.sample_normal
    if not shared_noise:
        chain_indices = chain_indices + chains * torch.arange(states, device=x.device)[:, None]
    steps = torch.arange(len(schedule), device=x.device)[:, None, None]

    def take_step(x: Tensor, schedule_row: Tensor, noise: Tensor) -> Tensor:
        drift = 0.5 * (_compute_input_gradient(energy, context, x) - tilt[:, None])
        update = (drift + schedule_row[1] * noise).clamp(-clip, clip)
        moved = (x - schedule_row[0] * update).clamp(lower[:, None], upper[:, None])
        return moved if held is None else torch.where(held, x, moved)

    x = x.clone()
    if torch.compiler.is_exporting() and len(schedule):
        x = _run_while_loop(take_step, x, schedule, sample_noise(seed, chain_indices, steps, dim))
        return x, energy(context, x)
    for step in range(len(schedule)):
        if step % _STEPS_PER_DRAW == 0:
            noise = sample_noise(seed, chain_indices, steps[step : step + _STEPS_PER_DRAW], dim)
        x = take_step(x, schedule[step], noise[step % _STEPS_PER_DRAW])
    return x, energy(context, x)


def infonce(energy: Energy, context: Tensor, points: Tensor) -> Tensor:
    """Compute `ops.infonce` of `points` [states, 1 + negatives, dim], the positive first."""
    return -torch.log_softmax(-energy(context, points), dim=1)[:, 0].sum() / max(len(points), 1)


def mlp(x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> Tensor:
    """Apply `ops.mlp.mlp` to validated inputs."""
    for layer, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        x = torch.addmm(bias, x.relu() if layer else x, weight)
    return x


def _run_while_loop(take_step: Callable[..., Tensor], x: Tensor, *per_step: Tensor) -> Tensor:
    """Run the steps as one exported node. Unrolled, they are large and slow to export."""

    def run_iteration(step: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        return step + 1, take_step(x, *(rows.index_select(0, step[None])[0] for rows in per_step))

    step_count, state = len(per_step[0]), (x.new_zeros((), dtype=torch.int64), x.contiguous())
    return torch.while_loop(lambda step, _: step < step_count, run_iteration, state)[1]


def _compute_input_gradient(energy: Energy, context: Tensor, x: Tensor) -> Tensor:
    if type(energy) is EnergyHead:
        return energy.compute_input_gradient(context, x)
    # Tensors made under inference_mode can enter autograd only as clones made outside it.
    with torch.inference_mode(False), torch.enable_grad():
        x = x.clone().requires_grad_()
        return torch.autograd.grad(energy(context.clone(), x).sum(), x)[0]
