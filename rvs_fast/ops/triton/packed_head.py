"""Pads an energy head's weights and casts them to the matmul operand dtype."""

from types import SimpleNamespace
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from rvs_fast.ops.triton.launch import align_tensor, launch_with_plan
from rvs_fast.ops.triton.numerics import compute_scale, get_magnitude_bits, scale_and_cast
from rvs_fast.ops.triton.tile_io import load_tile
from rvs_fast.ops.triton.tiles import Plan


class PackedHead(NamedTuple):
    """A head's zero-padded weights and its context. The matrices are scaled as in `numerics`."""

    first: Tensor  # [padded_width, padded_dim], in the operand dtype
    hidden: Tensor  # [depth − 1, padded_width, padded_width], in the operand dtype
    readout: Tensor  # [padded_width]
    amax: Tensor  # [depth + 1]: each weight's maximum magnitude; non-finite if any element is
    context: Tensor  # [states, depth, width], not padded


def pack_head(problem: SimpleNamespace, plan: Plan) -> PackedHead:
    """Pack the `first`, `hidden`, `readout` and `context` of `problem` for `plan`."""
    first, width = problem.first, plan.padded_width
    head = PackedHead(
        allocate_operand(first, (width, plan.padded_dim), plan),
        allocate_operand(first, (plan.depth - 1, width, width), plan),
        first.new_empty(width),
        first.new_empty(plan.depth + 1),
        align_tensor(problem.context),
    )
    weights = map(align_tensor, (first, problem.hidden, problem.readout))
    launch_with_plan(_pack_kernel, (plan.depth + 1,), plan, *weights, head)
    return head


def allocate_operand(like: Tensor, shape: tuple[int, ...], plan: Plan) -> Tensor:
    """Return an uninitialized tensor in the plan's operand dtype, on the device of `like`."""
    return like.new_empty(shape, dtype=torch.float16 if plan.precision == "fp16" else torch.float32)


@triton.jit
def _pack_kernel(
    first: tl.tensor, hidden: tl.tensor, readout: tl.tensor, head: PackedHead, PLAN: tl.constexpr
) -> None:
    """One program per matrix, and one for the readout."""
    index = tl.program_id(0)
    if index == 0:
        amax = _pack_matrix(first, head.first, PLAN.dim, PLAN.padded_dim, PLAN)
    elif index < PLAN.depth:
        source = hidden + (index - 1) * PLAN.width * PLAN.width
        target = head.hidden + (index - 1) * PLAN.padded_width * PLAN.padded_width
        amax = _pack_matrix(source, target, PLAN.width, PLAN.padded_width, PLAN)
    else:
        amax = _reduce_amax(readout, PLAN.width)
        for start in range(0, PLAN.padded_width, PLAN.block_size):
            units = start + tl.arange(0, PLAN.block_size)
            tl.store(head.readout + units, tl.load(readout + units, units < PLAN.width, 0.0))
    tl.store(head.amax + index, amax)


@triton.jit
def _pack_matrix(
    source: tl.tensor, out: tl.tensor, N: tl.constexpr, PADDED_N: tl.constexpr, PLAN: tl.constexpr
) -> tl.tensor:
    """Pack a `[width, N]` matrix as `[padded_width, PADDED_N]`, and return its amax."""
    amax = _reduce_amax(source, PLAN.width * N)
    scale = compute_scale(amax, PLAN)
    BLOCK_M: tl.constexpr = min(PLAN.block_size, 128)
    BLOCK_N: tl.constexpr = min(BLOCK_M, PADDED_N)
    for top in range(0, PLAN.padded_width, BLOCK_M):
        for left in range(0, PADDED_N, BLOCK_N):
            rows, columns = top + tl.arange(0, BLOCK_M), left + tl.arange(0, BLOCK_N)
            tile = scale_and_cast(load_tile(source, rows, columns, PLAN.width, N), scale, PLAN)
            tl.store(out + rows[:, None] * PADDED_N + columns[None, :], tile)
    return amax


@triton.jit
def _reduce_amax(values: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    max_bits = tl.zeros([8192], tl.int32)
    for start in range(0, SIZE, 8192):
        offsets = start + tl.arange(0, 8192)
        bits = get_magnitude_bits(tl.load(values + offsets, offsets < SIZE, 0.0))
        max_bits = tl.maximum(max_bits, bits)
    return tl.max(max_bits).to(tl.float32, bitcast=True)
