"""The launcher of `ops.langevin`."""

from types import SimpleNamespace

import torch

from rvs_fast.ops import gpu
from rvs_fast.ops.triton import tiles
from rvs_fast.ops.triton.langevin_resident import NOISE_STEPS, resident_langevin_kernel
from rvs_fast.ops.triton.langevin_step import LangevinParams
from rvs_fast.ops.triton.langevin_streamed import streamed_langevin_kernel
from rvs_fast.ops.triton.launch import align_tensor, launch_with_plan
from rvs_fast.ops.triton.packed_head import pack_head
from rvs_fast.ops.triton.streamed_head import allocate_workspace, launch_hidden_layers

# Enough to occupy a GPU. More programs would only enlarge the noise buffer.
_MAX_RESIDENT_PROGRAMS = 1024


def launch_langevin(problem: SimpleNamespace) -> None:
    """Run the chains from `problem.points`, and fill `problem.samples` and `problem.energies`."""
    total_points, steps = problem.states * problem.point_count, problem.steps
    if total_points == 0:
        return
    init, samples = align_tensor(problem.points), problem.samples
    large_batch = tiles.is_large_batch(total_points, problem.shared_noise)
    target = gpu.get_compute_capability(init.device), gpu.get_precision()
    plan = tiles.plan_langevin((problem.dim, problem.width, problem.depth), large_batch, *target)
    tensors = (problem.schedule, problem.seed, problem.tilt, problem.lower, problem.upper)
    config = LangevinParams(*map(align_tensor, (*tensors, problem.held.view(torch.uint8))))
    head, sizes = pack_head(problem, plan), (total_points, problem.point_count)
    arguments = (samples, problem.energies, problem.clip, *sizes, int(problem.shared_noise), steps)
    tile_count = plan.pad_rows(total_points) // plan.rows

    if plan.form == "resident":
        grid = (min(tile_count, _MAX_RESIDENT_PROGRAMS),)
        noise = init.new_empty((*grid, NOISE_STEPS.value, plan.rows, plan.noise_dim))
        inputs = (head, config, init, *arguments, noise)
        launch_with_plan(resident_langevin_kernel, grid, plan, *inputs)
        return

    workspace = allocate_workspace(init, total_points, plan)

    def launch_passes(begin: int, end: int) -> None:
        inputs = (head, config, samples if begin else init, *arguments, workspace, begin, end)
        launch_with_plan(streamed_langevin_kernel, (tile_count,), plan, *inputs)

    if plan.form == "streamed":
        launch_passes(0, steps + 1)
        return
    for pass_index in range(steps + 1):
        launch_passes(pass_index, pass_index + 1)
        launch_hidden_layers(head, workspace, sizes, pass_index < steps, plan)
    launch_passes(steps + 1, steps + 1)
