"""The InfoNCE kernels for a head of any size, in the order in which they are launched.

Order   There are no atomics. Each program adds in a fixed order into its own memory, and the
        launcher adds those partial sums, so results are bitwise reproducible.
Scales  The operands are float32, so every scale in the workspace is 1.
"""

import triton
import triton.language as tl

from rvs_fast.ops.triton import streamed_head
from rvs_fast.ops.triton.numerics import matmul
from rvs_fast.ops.triton.packed_head import PackedHead
from rvs_fast.ops.triton.streamed_head import Workspace, load_layer, sum_energies
from rvs_fast.ops.triton.tile_io import get_tile_rows, load_rows

BLOCK_POINTS = tl.constexpr(32)  # Points per iteration of a reduction.


@triton.jit(do_not_specialize=["total_points", "point_count", "with_gradients"])
def energy_kernel(
    head: PackedHead,
    points: tl.tensor,
    workspace: Workspace,
    total_points: int,
    point_count: int,
    with_gradients: int,
    PLAN: tl.constexpr,
) -> None:
    """Evaluate the head into `workspace`, with one program per tile of points."""
    rows, indices = get_tile_rows(tl.program_id(0), total_points, PLAN.rows)
    states = indices // point_count
    x = streamed_head.propagate_non_finite(load_rows(points, indices, PLAN), head, states, PLAN)
    streamed_head.evaluate_head(x, head, workspace, rows, states, with_gradients != 0, PLAN)


@triton.jit(do_not_specialize=["point_count", "with_gradients"])
def loss_kernel(
    workspace: Workspace,
    losses: tl.tensor,
    energy_gradients: tl.tensor,
    context_gradient: tl.tensor,
    readout_partials: tl.tensor,
    point_count: int,
    with_gradients: int,
    PLAN: tl.constexpr,
) -> None:
    """Compute each state's loss, ∂loss/∂E per point, and the context and readout gradients.

    There is one program per state and block of units. A state's first point is its positive.
    """
    state, block = tl.program_id(0), tl.program_id(1)
    begin, state_weight = state * point_count, 1.0 / tl.num_programs(0)
    min_energy = tl.full([], float("inf"), tl.float32)
    for start in range(0, point_count, BLOCK_POINTS):
        energies = _load_energies(workspace, begin, start, point_count, PLAN)
        min_energy = tl.minimum(min_energy, tl.min(energies))
    density = tl.zeros([BLOCK_POINTS], tl.float32)
    for start in range(0, point_count, BLOCK_POINTS):
        density += tl.exp(min_energy - _load_energies(workspace, begin, start, point_count, PLAN))
    partition = tl.sum(density)
    if block == 0:
        loss = sum_energies(workspace, begin, PLAN) - min_energy + tl.log(partition)
        tl.store(losses + state, loss * state_weight)

    if with_gradients != 0:
        units = block * PLAN.block_size + tl.arange(0, PLAN.block_size)
        # The extra iteration sums the last layer's activations, for the readout's gradient.
        for layer in tl.static_range(tl.constexpr(PLAN.depth + 1)):
            gradient = tl.zeros(units.shape, tl.float32)
            for start in range(0, point_count, BLOCK_POINTS):
                offsets = start + tl.arange(0, BLOCK_POINTS)
                energies = _load_energies(workspace, begin, start, point_count, PLAN)
                density = tl.exp(min_energy - energies)
                upstream = (tl.where(offsets == 0, 1.0, 0.0) - density / partition) * state_weight
                if layer == 0 and block == 0:
                    tl.store(energy_gradients + begin + offsets, upstream, offsets < point_count)
                source = workspace.deltas if layer < PLAN.depth else workspace.activations
                rows = begin + tl.minimum(offsets, point_count - 1)
                tile = load_layer(source, rows, min(layer, PLAN.depth - 1), block, PLAN)
                gradient += tl.sum(upstream[:, None] * tile, 0)
            if layer < PLAN.depth:
                target = context_gradient + (state.to(tl.int64) * PLAN.depth + layer) * PLAN.width
            else:
                target = readout_partials + state.to(tl.int64) * PLAN.width
            tl.store(target + units, gradient, units < PLAN.width)


@triton.jit(do_not_specialize=["total_points", "chunk_size"])
def weight_gradient_kernel(
    workspace: Workspace,
    points: tl.tensor,
    energy_gradients: tl.tensor,
    partials: tl.tensor,
    total_points: int,
    chunk_size: int,
    IS_FIRST: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    """Sum ∂loss/∂E · delta ⊗ input over a chunk of points, for the first or the hidden matrices.

    There is one program per tile, matrix and chunk. `partials` is [chunk][matrix][output][input].
    """
    output_block = tl.program_id(0) % PLAN.block_count
    input_block = tl.program_id(0) // PLAN.block_count
    matrix, chunk = tl.program_id(1), tl.program_id(2)
    COLUMNS: tl.constexpr = PLAN.padded_dim if IS_FIRST else PLAN.block_size
    INPUT_SIZE: tl.constexpr = PLAN.dim if IS_FIRST else PLAN.width
    gradient = tl.full([PLAN.block_size, COLUMNS], 0.0, tl.float32)
    for start in range(0, chunk_size, BLOCK_POINTS):
        tile = (chunk * chunk_size + start) // BLOCK_POINTS
        rows, indices = get_tile_rows(tile, total_points, BLOCK_POINTS)
        upstream = tl.load(energy_gradients + rows, rows < total_points, 0.0)[:, None]
        if IS_FIRST:
            delta = load_layer(workspace.deltas, indices, 0, output_block, PLAN)
            inputs = load_rows(points, indices, PLAN)
        else:
            delta = load_layer(workspace.deltas, indices, matrix + 1, output_block, PLAN)
            inputs = load_layer(workspace.activations, indices, matrix, input_block, PLAN)
        gradient += matmul(tl.trans(upstream * delta), inputs, PLAN)
    units = output_block * PLAN.block_size + tl.arange(0, PLAN.block_size)[:, None]
    columns = input_block * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    target = partials + (chunk * tl.num_programs(1) + matrix) * (PLAN.width * INPUT_SIZE)
    target = target + units * INPUT_SIZE + columns
    tl.store(target, gradient, (units < PLAN.width) & (columns < INPUT_SIZE))


@triton.jit
def _load_energies(
    workspace: Workspace, begin: tl.tensor, start: tl.tensor, count: tl.tensor, PLAN: tl.constexpr
) -> tl.tensor:
    """Return a block of one state's `count` energies: NaN if non-finite, and +∞ past the last."""
    offsets = start + tl.arange(0, BLOCK_POINTS)
    energies = sum_energies(workspace, begin + tl.minimum(offsets, count - 1), PLAN)
    return tl.where(offsets < count, energies + 0.0 * energies, float("inf"))
