"""The launcher of `ops.infonce`."""

from types import SimpleNamespace

import torch
from torch import Tensor
from triton import cdiv

from rvs_fast.ops import gpu
from rvs_fast.ops.triton import infonce_streamed, tiles
from rvs_fast.ops.triton.infonce_resident import resident_infonce_kernel
from rvs_fast.ops.triton.launch import align_tensor, launch_with_plan
from rvs_fast.ops.triton.multi_tensor import launch_sum_partials
from rvs_fast.ops.triton.packed_head import pack_head
from rvs_fast.ops.triton.streamed_head import allocate_workspace, launch_hidden_layers

# Enough to occupy a GPU. More programs would only lengthen the final sum.
_MAX_GRADIENT_PROGRAMS = 256


def launch_infonce(problem: SimpleNamespace) -> None:
    """Fill `problem.loss` and, if `problem.with_gradients`, the four gradients."""
    sums = (problem.loss, problem.first_gradient, problem.hidden_gradient, problem.readout_gradient)
    if problem.states == 0:
        for output in sums:
            output.zero_()
        return
    sizes = (problem.dim, problem.width, problem.depth)
    large_batch = tiles.is_large_batch(problem.states * problem.point_count)
    target = gpu.get_compute_capability(problem.points.device), gpu.get_precision()
    plan = tiles.plan_infonce(sizes, large_batch, *target, problem.point_count)
    if plan.form != "resident":
        for partials, output in zip(_compute_streamed_partials(problem, plan), sums, strict=False):
            torch.sum(partials, 0, out=output)
        return
    grid = (cdiv(problem.states, plan.rows // problem.point_count),)
    inputs = (problem.first, problem.hidden, problem.readout, problem.context, problem.points)
    buffers = tuple(output.new_empty((*grid, *output.shape)) for output in sums)
    scalars = (problem.states, problem.point_count, int(problem.with_gradients))
    arguments = (*map(align_tensor, inputs), buffers, problem.context_gradient, *scalars)
    launch_with_plan(resident_infonce_kernel, grid, plan, *arguments)
    launch_sum_partials(buffers, sums)


def _compute_streamed_partials(problem: SimpleNamespace, plan: tiles.Plan) -> list[Tensor]:
    """Return partial sums along axis 0: of the loss and, if requested, each weight's gradient."""
    points, with_gradients = align_tensor(problem.points), int(problem.with_gradients)
    total_points = problem.states * problem.point_count
    head, sizes = pack_head(problem, plan), (total_points, problem.point_count)
    workspace = allocate_workspace(points, total_points, plan)
    grid: tuple[int, ...] = (plan.pad_rows(total_points) // plan.rows,)
    inputs = (head, points, workspace, *sizes, with_gradients)
    launch_with_plan(infonce_streamed.energy_kernel, grid, plan, *inputs)
    if plan.form == "layered":
        launch_hidden_layers(head, workspace, sizes, problem.with_gradients, plan)

    losses, energy_gradients = points.new_empty(problem.states), points.new_empty(total_points)
    readout_partials = points.new_empty((problem.states, plan.width))
    outputs = (losses, energy_gradients, problem.context_gradient, readout_partials)
    grid = (problem.states, plan.block_count if with_gradients else 1)
    arguments = (workspace, *outputs, problem.point_count, with_gradients)
    launch_with_plan(infonce_streamed.loss_kernel, grid, plan, *arguments)
    if not with_gradients:
        return [losses]

    def compute_partials(weight: Tensor) -> Tensor:
        if weight.numel() == 0:
            return weight.new_empty((1, *weight.shape))
        is_first, block_points = weight.ndim == 2, infonce_streamed.BLOCK_POINTS.value
        tile_grid = (plan.block_count, 1) if is_first else (plan.block_count**2, len(weight))
        max_chunks = cdiv(_MAX_GRADIENT_PROGRAMS, tile_grid[0] * tile_grid[1])
        chunk_size = block_points * max(2, cdiv(total_points, block_points * max_chunks))
        partials = weight.new_empty((cdiv(total_points, chunk_size), *weight.shape))
        tensors, grid = (workspace, points, energy_gradients, partials), (*tile_grid, len(partials))
        kernel = infonce_streamed.weight_gradient_kernel
        launch_with_plan(kernel, grid, plan, *tensors, total_points, chunk_size, is_first)
        return partials

    return [losses, *map(compute_partials, (problem.first, problem.hidden)), readout_partials]
