"""Support for kernels that process several tensors in one launch, one block per program."""

from dataclasses import dataclass
from itertools import accumulate

import triton
import triton.language as tl
from torch import Tensor

from rvs_fast.ops.triton.launch import launch_kernel


@dataclass(frozen=True)
class BlockLayout:
    """Splits tensors of `sizes` elements into blocks of `block_size`. A compile-time constant."""

    sizes: tuple[int, ...]
    block_size: int

    @property
    def starts(self) -> tuple[int, ...]:
        """The index of each tensor's first program, followed by `program_count`."""
        return 0, *accumulate(triton.cdiv(size, self.block_size) for size in self.sizes)

    @property
    def program_count(self) -> int:
        """The number of blocks in all tensors."""
        return self.starts[-1]


@triton.jit
def locate_block(INDEX: tl.constexpr, LAYOUT: tl.constexpr) -> tl.tuple:
    """Return whether this program's block is in tensor `INDEX`, and its offsets and mask there."""
    block = tl.program_id(0) - LAYOUT.starts[INDEX]
    offsets = block * LAYOUT.block_size + tl.arange(0, LAYOUT.block_size)
    is_in_tensor = (block >= 0) & (tl.program_id(0) < LAYOUT.starts[INDEX + 1])
    return is_in_tensor, offsets, offsets < LAYOUT.sizes[INDEX]


def launch_sum_partials(partials: tuple[Tensor, ...], sums: tuple[Tensor, ...]) -> None:
    """Set each `sums[i]` to `partials[i].sum(0)` in a fixed order. Axis 0 has one size in all."""
    layout = BlockLayout(tuple(output.numel() for output in sums), 64)
    launch_kernel(_sum_kernel, (layout.program_count,), partials, sums, len(partials[0]), layout)


@triton.jit(do_not_specialize=["row_count"])
def _sum_kernel(partials: tl.tuple, sums: tl.tuple, row_count: int, LAYOUT: tl.constexpr) -> None:
    for i in tl.static_range(len(LAYOUT.sizes)):
        is_in_tensor, columns, mask = locate_block(i, LAYOUT)
        if is_in_tensor:
            total = tl.zeros([64, columns.shape[0]], tl.float32)
            for start in range(0, row_count, 64):
                rows = start + tl.arange(0, 64)[:, None]
                offsets = rows * LAYOUT.sizes[i] + columns[None, :]
                total += tl.load(partials[i] + offsets, (rows < row_count) & mask[None, :], 0.0)
            tl.store(sums[i] + columns, tl.sum(total, 0), mask)
