"""The matmul kernel of `ops.mlp`: one layer of a ReLU network, or one of its gradients."""

from types import SimpleNamespace

import triton
import triton.language as tl

from rvs_fast.ops import gpu
from rvs_fast.ops.triton.launch import align_tensor, launch_kernel
from rvs_fast.ops.triton.numerics import relu

# Independent of the row count, so a row's result is bitwise equal in any batch.
BLOCK_M, BLOCK_N = tl.constexpr(16), tl.constexpr(32)


def launch_matmul(problem: SimpleNamespace) -> None:
    """Set `problem.out` to a·b + bias, through a ReLU, and to zero where `mask` is not positive.

    `b_sums` receives the sum of each column of b. It, `bias`, `relu` and `mask` are optional.
    """
    grid = (triton.cdiv(problem.rows, BLOCK_M.value), triton.cdiv(problem.columns, BLOCK_N.value))
    inputs = (align_tensor(problem.a), align_tensor(problem.b), problem.bias, problem.mask)
    sizes = (problem.rows, problem.depth, problem.columns, problem.a.shape[1])
    flags = (problem.transpose_a, problem.transpose_b, problem.relu)
    precision = "ieee" if gpu.get_precision() == "fp32" else "tf32x3"
    block_k = 128 if problem.depth > 32 or problem.transpose_a else 32
    arguments = (*inputs, problem.out, problem.b_sums, *sizes, *flags, precision, block_k)
    launch_kernel(_matmul_kernel, grid, *arguments, num_warps=4, num_stages=2)


@triton.jit(do_not_specialize=["m"])
def _matmul_kernel(
    a: tl.tensor,
    b: tl.tensor,
    bias: tl.tensor,
    relu_mask: tl.tensor,
    out: tl.tensor,
    b_sums: tl.tensor,
    m: int,
    k: int,
    n: int,
    a_stride: int,
    TRANSPOSE_A: tl.constexpr,
    TRANSPOSE_B: tl.constexpr,
    RELU: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """One program per tile of `out`, `[m, n]`. The inner dimension has size `k`."""
    rows = (tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)).to(tl.int64)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    offsets, mask = rows * n + columns, (rows < m) & (columns < n)
    z, sums = tl.zeros([BLOCK_M, BLOCK_N], tl.float32), tl.zeros([BLOCK_K, BLOCK_N], tl.float32)
    for start in range(0, k, BLOCK_K):
        a_columns = start + tl.arange(0, BLOCK_K)[None, :]
        b_rows = start + tl.arange(0, BLOCK_K)[:, None]
        a_tile = a + (a_columns * a_stride + rows if TRANSPOSE_A else rows * a_stride + a_columns)
        left = tl.load(a_tile, (rows < (a_stride if TRANSPOSE_A else m)) & (a_columns < k), 0.0)
        b_offsets = columns * k + b_rows if TRANSPOSE_B else b_rows * n + columns
        right = tl.load(b + b_offsets, (b_rows < k) & (columns < n), 0.0)
        z = tl.dot(left, right, z, input_precision=PRECISION)
        if b_sums is not None:
            sums += right
    if bias is not None:
        z += tl.load(bias + columns, columns < n, 0.0)
    if relu_mask is not None:
        z = tl.where(tl.load(relu_mask + offsets, mask, 0.0) > 0, z, 0.0)
    tl.store(out + offsets, relu(z) if RELU else z, mask)
    if b_sums is not None:  # noqa: SIM102, because only this condition is a compile-time constant.
        if tl.program_id(0) == 0:
            tl.store(b_sums + columns, tl.sum(sums, 0)[None, :], columns < n)
