"""Device functions that load and store tiles of points, contexts and matrices.

Layout     A tile of points is [row][padded_dim], with zeros in the padding.
Invariant  Rows past the last point repeat that point; they are computed but never stored.
"""

import triton
import triton.language as tl


@triton.jit
def get_tile_rows(tile: tl.tensor, total_points: tl.tensor, ROWS: tl.constexpr) -> tl.tuple:
    """Return a tile's row indices, and the index of the point that each row computes."""
    rows = tile * ROWS + tl.arange(0, ROWS)
    return rows, tl.minimum(rows, total_points - 1)


@triton.jit
def load_rows(source: tl.tensor, rows: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    """Gather `rows` of a `[n, dim]` tensor."""
    coordinates = tl.arange(0, PLAN.padded_dim)[None, :]
    offsets = rows.to(tl.int64)[:, None] * PLAN.dim + coordinates
    return tl.load(source + offsets, coordinates < PLAN.dim, 0)


@triton.jit
def store_rows(
    target: tl.tensor, x: tl.tensor, rows: tl.tensor, total_points: tl.tensor, PLAN: tl.constexpr
) -> None:
    """Store the tile `x` in `rows` of a `[total_points, dim]` tensor."""
    coordinates = tl.arange(0, PLAN.padded_dim)[None, :]
    mask = (rows < total_points)[:, None] & (coordinates < PLAN.dim)
    tl.store(target + rows.to(tl.int64)[:, None] * PLAN.dim + coordinates, x, mask)


@triton.jit
def load_context(
    context: tl.tensor, states: tl.tensor, layer: tl.tensor, units: tl.tensor, PLAN: tl.constexpr
) -> tl.tensor:
    """Gather `context[states, layer, units]`, with zeros for units past the width."""
    starts = (states.to(tl.int64) * PLAN.depth + layer) * PLAN.width
    return tl.load(context + starts[:, None] + units[None, :], (units < PLAN.width)[None, :], 0.0)


@triton.jit
def load_tile(
    matrix: tl.tensor, rows: tl.tensor, columns: tl.tensor, M: tl.constexpr, N: tl.constexpr
) -> tl.tensor:
    """Load a tile of a row-major `[M, N]` matrix, with zeros outside its bounds."""
    mask = (rows < M)[:, None] & (columns < N)[None, :]
    return tl.load(matrix + rows[:, None] * N + columns[None, :], mask, 0.0)
