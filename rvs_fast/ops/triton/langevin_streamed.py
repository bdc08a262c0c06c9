"""The Langevin kernel for a head whose weights do not fit on chip.

Pass p updates the chains with the gradient from pass p − 1, then evaluates the head at the new
points; pass 0 only evaluates. The streamed form runs passes 0 to `steps` in one launch. The layered
form launches each pass separately, followed by the hidden layers, and ends with a launch of zero
passes that stores the energies.
"""

import triton
import triton.language as tl

from rvs_fast.ops.triton import langevin_step, streamed_head, tile_io
from rvs_fast.ops.triton.packed_head import PackedHead


@triton.jit(
    do_not_specialize=["total_points", "point_count", "shared_noise", "steps", "begin", "end"]
)
def streamed_langevin_kernel(
    head: PackedHead,
    config: langevin_step.LangevinParams,
    init: tl.tensor,
    samples: tl.tensor,
    energies: tl.tensor,
    clip: float,
    total_points: int,
    point_count: int,
    shared_noise: int,
    steps: int,
    workspace: streamed_head.Workspace,
    begin: int,
    end: int,
    PLAN: tl.constexpr,
) -> None:
    """Run passes `begin` to `end - 1`, with one program per tile of chains."""
    rows, indices = tile_io.get_tile_rows(tl.program_id(0), total_points, PLAN.rows)
    states = indices // point_count
    x = tile_io.load_rows(init, indices, PLAN)
    if begin == 0:
        x = streamed_head.propagate_non_finite(x, head, states, PLAN)
    # Hoisting every tile's addresses out of this loop would spill registers.
    for pass_index in tl.range(begin, end, disable_licm=True):
        if pass_index > 0:
            gradient = streamed_head.compute_input_gradient(head, workspace, rows, PLAN)
            tilt_and_bounds = langevin_step.load_tilt_and_bounds(config, x, indices, states, PLAN)
            blocks = tl.arange(0, PLAN.padded_dim // 4)[None, :]
            noise = langevin_step.sample_noise(
                config, indices[:, None], point_count, shared_noise, pass_index - 1, blocks
            )
            alpha = tl.load(config.schedule + 2 * (pass_index - 1))
            x = langevin_step.update_points(x, gradient, noise, alpha, tilt_and_bounds, clip)
        streamed_head.evaluate_head(x, head, workspace, rows, states, pass_index < steps, PLAN)
    tl.debug_barrier()  # `samples` may alias `init`.
    tile_io.store_rows(samples, x, rows, total_points, PLAN)
    energy = streamed_head.sum_energies(workspace, rows, PLAN)
    tl.store(energies + rows, energy, rows < total_points)
