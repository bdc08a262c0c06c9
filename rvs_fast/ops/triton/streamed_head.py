"""The forward and backward pass of a head of any size, one [points, block_size] tile at a time.

Layout     Layers pass through a `Workspace` in global memory. Each tile has its own scale per
           point, so it can be written without reading the rest of its layer.
Invariant  A point's tiles are read only after a barrier in the program that wrote them, or by
           a later launch. Nothing is updated in place, and programs share no tile.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from rvs_fast.ops.triton.launch import launch_with_plan
from rvs_fast.ops.triton.numerics import compute_scale, matmul, relu, scale_and_cast
from rvs_fast.ops.triton.packed_head import PackedHead, allocate_operand
from rvs_fast.ops.triton.tile_io import get_tile_rows, load_context
from rvs_fast.ops.triton.tiles import Plan


class LayerBuffer(NamedTuple):
    """One vector per point and layer, equal to `scaled · scales`."""

    scaled: Tensor  # [padded points, depth, padded_width], in the operand dtype
    scales: Tensor  # [padded points, depth, block_count]


class Workspace(NamedTuple):
    """The intermediate results of a forward and backward pass."""

    activations: LayerBuffer
    deltas: LayerBuffer  # ∂E/∂(each layer's pre-activation)
    energies: Tensor  # [padded points, block_count]: each block's partial sum


def allocate_workspace(like: Tensor, total_points: int, plan: Plan) -> Workspace:
    """Return an uninitialized workspace for `total_points`, on the device of `like`."""
    rows = plan.pad_rows(total_points)
    activations, deltas = (
        LayerBuffer(
            allocate_operand(like, (rows, plan.depth, plan.padded_width), plan),
            like.new_empty((rows, plan.depth, plan.block_count)),
        )
        for _ in range(2)
    )
    return Workspace(activations, deltas, like.new_empty((rows, plan.block_count)))


def launch_hidden_layers(
    head: PackedHead, workspace: Workspace, sizes: tuple[int, int], with_deltas: bool, plan: Plan
) -> None:
    """Run the layered form's hidden layers, after `evaluate_head` has run the first layer.

    Args:
        head: The packed weights and context.
        workspace: Holds the first layer's activations, and receives the other results.
        sizes: The number of points in total, and per state.
        with_deltas: Whether the backward pass follows the forward pass.
        plan: A layered plan.
    """
    grid = (triton.cdiv(sizes[0], plan.layer_rows) * plan.block_count,)
    for layer in range(1, plan.depth):
        launch_with_plan(_layer_kernel, grid, plan, head, workspace, *sizes, layer, True)
    for layer in range(plan.depth - 1, 0, -1) if with_deltas else ():
        launch_with_plan(_layer_kernel, grid, plan, head, workspace, *sizes, layer, False)


@triton.jit(do_not_specialize=["total_points", "point_count", "layer"])
def _layer_kernel(
    head: PackedHead,
    workspace: Workspace,
    total_points: int,
    point_count: int,
    layer: int,
    FORWARD: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    """One program per tile. Adjacent programs read the same points, which then stay in L2."""
    block = tl.program_id(0) % PLAN.block_count
    tile = tl.program_id(0) // PLAN.block_count
    rows, indices = get_tile_rows(tile, total_points, PLAN.layer_rows)
    _compute_tile(head, workspace, rows, indices // point_count, layer, block, FORWARD, PLAN)


@triton.jit
def propagate_non_finite(
    x: tl.tensor, head: PackedHead, states: tl.tensor, PLAN: tl.constexpr
) -> tl.tensor:
    """Return `x`, with NaN in each row whose coordinates, context or weights are non-finite.

    A ReLU or a clamp could hide such an input, and raising would synchronize with the host.
    """
    zeros = tl.zeros([states.shape[0], 128], tl.float32)
    for layer in range(PLAN.depth):
        for start in range(0, PLAN.width, 128):
            units = start + tl.arange(0, 128)
            zeros += 0.0 * load_context(head.context, states, layer, units, PLAN)
    zero_or_nan = tl.sum(zeros, 1) + tl.sum(0.0 * x, 1)
    for index in tl.static_range(tl.constexpr(PLAN.depth + 1)):
        zero_or_nan += 0.0 * tl.load(head.amax + index)
    return x + zero_or_nan[:, None]


@triton.jit
def evaluate_head(
    x: tl.tensor,
    head: PackedHead,
    workspace: Workspace,
    rows: tl.tensor,
    states: tl.tensor,
    with_deltas: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    """Run the first layer on the tile `x` and, in the streamed form, the hidden layers too."""
    scale = compute_scale(tl.max(tl.abs(x), 1), PLAN)[:, None]
    operand = scale_and_cast(x, scale, PLAN)
    scale *= compute_scale(tl.load(head.amax), PLAN)
    coordinates = tl.arange(0, PLAN.padded_dim)[:, None]
    tl.debug_barrier()
    for block in tl.range(PLAN.block_count, num_stages=1):
        matrix = tl.load(head.first + _get_units(block, PLAN) * PLAN.padded_dim + coordinates)
        z = matmul(operand, matrix, PLAN) * scale
        _store_activations(z, head, workspace, rows, states, 0, block, PLAN)
    tl.debug_barrier()
    if PLAN.form == "streamed" and PLAN.depth > 1:
        for layer in range(1, PLAN.depth):
            for block in range(PLAN.block_count):
                _compute_tile(head, workspace, rows, states, layer, block, True, PLAN)
            tl.debug_barrier()
        if with_deltas:
            for i in range(1, PLAN.depth):
                for block in range(PLAN.block_count):
                    _compute_tile(head, workspace, rows, states, PLAN.depth - i, block, False, PLAN)
                tl.debug_barrier()


@triton.jit
def compute_input_gradient(
    head: PackedHead, workspace: Workspace, rows: tl.tensor, PLAN: tl.constexpr
) -> tl.tensor:
    """Return ∂E/∂x, `[row, padded_dim]`, from the first layer's deltas."""
    units = tl.arange(0, PLAN.block_size)[:, None]
    coordinates = tl.arange(0, PLAN.padded_dim)[None, :]
    matrix = head.first + units * PLAN.padded_dim + coordinates
    gradient = _multiply_layer(workspace.deltas, rows, 0, matrix, PLAN.padded_dim, PLAN)
    return gradient * compute_scale(tl.load(head.amax), PLAN)


@triton.jit
def sum_energies(workspace: Workspace, rows: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    """Return the energies of `rows`, summed over the blocks."""
    energy = tl.zeros(rows.shape, tl.float32)
    for block in range(PLAN.block_count):
        energy += tl.load(workspace.energies + rows.to(tl.int64) * PLAN.block_count + block)
    return energy


@triton.jit
def load_layer(
    buffer: LayerBuffer, rows: tl.tensor, layer: tl.tensor, block: tl.tensor, PLAN: tl.constexpr
) -> tl.tensor:
    """Return one block of a stored layer, `[row, block_size]`, without applying its scales."""
    return tl.load(_get_tile_pointers(buffer, rows, layer, block, PLAN)[0])


@triton.jit
def _get_tile_pointers(
    buffer: LayerBuffer, rows: tl.tensor, layer: tl.tensor, block: tl.tensor, PLAN: tl.constexpr
) -> tl.tuple:
    """Return pointers to a tile's values, `[row, block_size]`, and to its scales, `[row]`."""
    tiles = (rows.to(tl.int64) * PLAN.depth + layer) * PLAN.block_count + block
    offsets = tiles[:, None] * PLAN.block_size + tl.arange(0, PLAN.block_size)[None, :]
    return buffer.scaled + offsets, buffer.scales + tiles


@triton.jit
def _compute_tile(
    head: PackedHead,
    workspace: Workspace,
    rows: tl.tensor,
    states: tl.tensor,
    layer: tl.tensor,
    block: tl.tensor,
    FORWARD: tl.constexpr,
    PLAN: tl.constexpr,
) -> None:
    """Compute a tile of the activations of `layer` if `FORWARD`, else of the deltas below it."""
    WIDTH: tl.constexpr = PLAN.padded_width
    outputs, inputs = _get_units(block, PLAN), tl.arange(0, PLAN.block_size)[:, None]
    offsets = outputs * WIDTH + inputs if FORWARD else inputs * WIDTH + outputs
    matrix = head.hidden + (layer - 1) * (WIDTH * WIDTH) + offsets
    if FORWARD:
        z = _multiply_layer(workspace.activations, rows, layer - 1, matrix, 1, PLAN)
        z *= compute_scale(tl.load(head.amax + layer), PLAN)
        _store_activations(z, head, workspace, rows, states, layer, block, PLAN)
    else:
        delta = _multiply_layer(workspace.deltas, rows, layer, matrix, WIDTH, PLAN)
        delta *= compute_scale(tl.load(head.amax + layer), PLAN)
        is_active = load_layer(workspace.activations, rows, layer - 1, block, PLAN) > 0
        _store_tile(tl.where(is_active, delta, 0.0), workspace.deltas, rows, layer - 1, block, PLAN)


@triton.jit
def _store_activations(
    z: tl.tensor,
    head: PackedHead,
    workspace: Workspace,
    rows: tl.tensor,
    states: tl.tensor,
    layer: tl.tensor,
    block: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    """Store relu(z + context) and, for the last layer, the partial energies and the deltas."""
    units = block * PLAN.block_size + tl.arange(0, PLAN.block_size)
    h = relu(z + load_context(head.context, states, layer, units, PLAN))
    _store_tile(h, workspace.activations, rows, layer, block, PLAN)
    if layer == PLAN.depth - 1:
        readout = tl.load(head.readout + units)[None, :]
        energies = workspace.energies + rows.to(tl.int64) * PLAN.block_count + block
        tl.store(energies, tl.sum(h * readout, 1))
        _store_tile(tl.where(h > 0, readout, 0.0), workspace.deltas, rows, layer, block, PLAN)


@triton.jit
def _multiply_layer(
    buffer: LayerBuffer,
    rows: tl.tensor,
    layer: tl.tensor,
    matrix: tl.tensor,
    STRIDE: tl.constexpr,
    PLAN: tl.constexpr,
) -> tl.tensor:
    """Multiply a stored layer by a matrix, given pointers to its first tile and its row stride."""
    values, scales = _get_tile_pointers(buffer, rows, layer, 0, PLAN)
    accumulator = tl.zeros([rows.shape[0], matrix.shape[1]], tl.float32)
    for block in range(PLAN.block_count):
        operand = tl.load(values + block * PLAN.block_size)
        partial_sum = matmul(operand, tl.load(matrix + block * PLAN.block_size * STRIDE), PLAN)
        if PLAN.precision == "fp16":
            partial_sum *= tl.load(scales + block)[:, None]
        accumulator += partial_sum
    return accumulator


@triton.jit
def _store_tile(
    tile: tl.tensor,
    buffer: LayerBuffer,
    rows: tl.tensor,
    layer: tl.tensor,
    block: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    values, scales = _get_tile_pointers(buffer, rows, layer, block, PLAN)
    scale = compute_scale(tl.max(tl.abs(tile), 1), PLAN)
    tl.store(values, scale_and_cast(tile, scale[:, None], PLAN))
    if PLAN.precision == "fp16":
        tl.store(scales, scale)


@triton.jit
def _get_units(block: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    return block * PLAN.block_size + tl.arange(0, PLAN.block_size)[None, :]
