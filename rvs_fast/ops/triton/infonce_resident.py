"""The InfoNCE kernel for a small head, which keeps every activation on chip."""

import triton
import triton.language as tl

from rvs_fast.ops.triton.numerics import matmul, relu
from rvs_fast.ops.triton.tile_io import load_context, load_rows, load_tile


@triton.jit(do_not_specialize=["state_count", "point_count", "with_gradients"])
def resident_infonce_kernel(
    first: tl.tensor,
    hidden: tl.tensor,
    readout: tl.tensor,
    context: tl.tensor,
    points: tl.tensor,
    partials: tl.tuple,
    context_gradient: tl.tensor,
    state_count: int,
    point_count: int,
    with_gradients: int,
    PLAN: tl.constexpr,
) -> None:
    """Compute the loss and its gradients. A program takes as many whole states as fit in its rows.

    `partials` receives each program's partial sum of the loss and of the gradients of `first`,
    `hidden` and `readout`, in that order.
    """
    program, rows, units = tl.program_id(0), tl.arange(0, PLAN.rows), tl.arange(0, PLAN.block_size)
    begin = program * (PLAN.rows // point_count)
    local_count = tl.minimum(PLAN.rows // point_count, state_count - begin)
    local_states, is_positive = rows // point_count, rows % point_count == 0
    states = begin + tl.minimum(local_states, local_count - 1)
    coordinates = tl.arange(0, PLAN.padded_dim)
    SIZE: tl.constexpr = PLAN.width * PLAN.width

    matrices: tl.tuple = (load_tile(first, units, coordinates, PLAN.width, PLAN.dim),)
    biases: tl.tuple = (load_context(context, states, 0, units, PLAN),)
    for layer in tl.static_range(1, tl.constexpr(PLAN.depth)):
        matrices += (load_tile(hidden + (layer - 1) * SIZE, units, units, PLAN.width, PLAN.width),)
        biases += (load_context(context, states, layer, units, PLAN),)
    readout_row = tl.load(readout + units, units < PLAN.width, 0.0)[None, :]
    activations: tl.tuple = (load_rows(points, states * point_count + rows % point_count, PLAN),)
    for layer in tl.static_range(tl.constexpr(PLAN.depth)):
        z = matmul(activations[layer], tl.trans(matrices[layer]), PLAN) + biases[layer]
        activations += (relu(z) + 0.0 * z,)  # The second term turns −∞ into NaN.

    energy = tl.sum(activations[PLAN.depth] * readout_row, 1)
    energy += 0.0 * energy
    is_same_state = local_states[:, None] == local_states[None, :]
    state_energies = tl.where(is_same_state, energy[None, :], float("inf"))
    min_energy = tl.min(state_energies, 1)
    partition = tl.sum(tl.exp(min_energy[:, None] - state_energies), 1)
    is_valid = local_states < local_count
    losses = tl.where(is_positive & is_valid, energy - min_energy + tl.log(partition), 0.0)
    tl.store(partials[0] + program, tl.sum(losses) / state_count)

    if with_gradients != 0:
        upstream = is_positive.to(tl.float32) - tl.exp(min_energy - energy) / partition
        upstream = tl.where(is_valid, upstream / state_count, 0.0)[:, None]
        readout_gradient = tl.sum(upstream * activations[PLAN.depth], 0)
        tl.store(partials[3] + program * PLAN.width + units, readout_gradient, units < PLAN.width)
        state_one_hot = (rows[:, None] == local_states[None, :]).to(tl.float32)
        delta = upstream * readout_row
        for layer in tl.static_range(tl.constexpr(PLAN.depth - 1), -1, -1):
            delta = tl.where(activations[layer + 1] > 0, delta, 0.0)
            # ∂loss/∂E sums to 0 over a state, so TF32 rounding would dominate this sum.
            state_sums = tl.dot(state_one_hot, delta, input_precision="tf32x3")
            target = context_gradient + (begin * PLAN.depth + layer) * PLAN.width
            _store_tile(target, state_sums, local_count, PLAN.width, PLAN.depth * PLAN.width)
            gradient = matmul(tl.trans(delta), activations[layer], PLAN)
            if layer > 0:
                target = partials[2] + (program * (PLAN.depth - 1) + layer - 1) * SIZE
                _store_tile(target, gradient, PLAN.width, PLAN.width, PLAN.width)
                delta = matmul(delta, matrices[layer], PLAN)
            else:
                target = partials[1] + program * (PLAN.width * PLAN.dim)
                _store_tile(target, gradient, PLAN.width, PLAN.dim, PLAN.dim)


@triton.jit
def _store_tile(
    target: tl.tensor, tile: tl.tensor, height: tl.tensor, WIDTH: tl.constexpr, STRIDE: tl.constexpr
) -> None:
    rows, columns = tl.arange(0, tile.shape[0])[:, None], tl.arange(0, tile.shape[1])[None, :]
    tl.store(target + rows * STRIDE + columns, tile, (rows < height) & (columns < WIDTH))
