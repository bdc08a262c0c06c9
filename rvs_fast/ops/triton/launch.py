"""Kernel launch options and pointer alignment, which both affect rounding."""

from typing import Any

from torch import Tensor

from rvs_fast.ops.triton.tiles import Plan


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **options: Any) -> None:
    """Launch `kernel` on `grid` with fused multiply-add, whatever the process's default."""
    kernel[grid](*arguments, **options, enable_fp_fusion=True)


def launch_with_plan(kernel: Any, grid: tuple[int, ...], plan: Plan, *arguments: Any) -> None:
    """Launch a kernel whose last parameter is the compile-time constant `PLAN`."""
    launch_kernel(kernel, grid, *arguments, plan, num_warps=plan.warps, num_stages=plan.stages)


def align_tensor(tensor: Tensor) -> Tensor:
    """Return `tensor`, or a copy if its address is not a multiple of 16 bytes.

    For an unaligned pointer, Triton compiles a different kernel, which sums in another order.
    """
    return tensor.detach().clone() if tensor.data_ptr() % 16 else tensor
