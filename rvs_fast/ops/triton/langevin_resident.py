"""The Langevin kernel that runs every step with the weights on chip.

Layout   Activations are [unit][chain], so that the weights supply the 64 rows of Hopper's
         warp-group matmul however few the chains. One block spans the whole width.
Scaling  A maximum is a reduction across warps, so the first layer of each direction takes its scale
         from a bound instead: |Wv| <= max|W| · len(v) · max|v|. The chain's bounds limit |x|. If
         they are too wide to give a useful scale, the scales are recomputed at every step.
Noise    All threads together sample NOISE_STEPS steps at once, into `noise_buffer`:
         [program][step][chain][noise_dim].
"""

import triton
import triton.language as tl

from rvs_fast.ops.triton import langevin_step, tile_io
from rvs_fast.ops.triton.numerics import compute_amax, compute_scale, matmul, relu, scale_and_cast
from rvs_fast.ops.triton.packed_head import PackedHead
from rvs_fast.ops.triton.tile_io import load_tile

NOISE_STEPS = tl.constexpr(16)
# The bounds give the scale if they are within this multiple of the initial max|x| + 1.
_MAX_BOUND_RATIO = tl.constexpr(256.0)


@triton.jit(do_not_specialize=["total_points", "point_count", "shared_noise", "steps"])
def resident_langevin_kernel(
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
    noise_buffer: tl.tensor,
    PLAN: tl.constexpr,
) -> None:
    """Each program loads the weights once, then loops over tiles of chains."""
    matrices, readout, amax = _load_weights(head, PLAN)
    STRIDE: tl.constexpr = PLAN.noise_dim
    noise_buffer += tl.program_id(0) * (NOISE_STEPS * PLAN.rows * STRIDE)
    noise_offsets = tl.arange(0, PLAN.rows)[:, None] * STRIDE + tl.arange(0, STRIDE)[None, :]
    tile_count = tl.cdiv(total_points, PLAN.rows)

    # Hoisting would take registers that the steps need, and before Hopper the weights too.
    for tile in tl.range(tl.program_id(0), tile_count, tl.num_programs(0), disable_licm=True):
        rows, indices = tile_io.get_tile_rows(tile, total_points, PLAN.rows)
        x = tile_io.load_rows(init, indices, PLAN)
        states = indices // point_count
        tilt_and_bounds = langevin_step.load_tilt_and_bounds(config, x, indices, states, PLAN)
        biases, bias_amax, zero_or_nan = _load_biases(head.context, states, amax, PLAN)
        init_amax = compute_amax(x, 1)
        x += (zero_or_nan + 0.0 * init_amax)[:, None]
        extents = tl.maximum(tl.abs(tilt_and_bounds[1]), tl.abs(tilt_and_bounds[2]))
        bounds_amax = compute_amax(extents, 1)
        is_bounded = bounds_amax <= (init_amax + 1) * _MAX_BOUND_RATIO
        static_bound = tl.where(is_bounded, tl.maximum(init_amax, bounds_amax), -1.0)
        chunk_steps = tl.where(tl.min(static_bound) < 0, 1, NOISE_STEPS)

        for begin in tl.range(0, steps + 1, chunk_steps, disable_licm=True):
            slots = tl.arange(0, NOISE_STEPS * PLAN.rows)[:, None]
            chains = tl.minimum(tile * PLAN.rows + slots % PLAN.rows, total_points - 1)
            slot_steps = tl.minimum(begin + slots // PLAN.rows, steps - 1)
            tl.debug_barrier()
            if begin < steps:
                for block in range(STRIDE // 4):
                    sampled = langevin_step.sample_noise(
                        config, chains, point_count, shared_noise, slot_steps, block
                    )
                    target = noise_buffer + slots * STRIDE + 4 * block
                    tl.store(target + tl.arange(0, 4)[None, :], sampled)
            tl.debug_barrier()

            bound = tl.where(static_bound < 0, tl.max(tl.abs(x), 1), static_bound)
            x_scale = compute_scale(bound, PLAN)
            scales = x_scale, compute_scale(amax[0] * PLAN.dim * bound + bias_amax, PLAN)
            end = tl.minimum(begin + chunk_steps, steps + 1)
            for step in tl.range(begin, end, disable_licm=not PLAN.is_hopper):
                offsets = (step - begin) * (PLAN.rows * STRIDE) + noise_offsets
                noise = _pad_noise(tl.load(noise_buffer + offsets), PLAN)
                alpha = tl.load(config.schedule + 2 * step, step < steps)
                z = _forward(x, scales, matrices, biases, amax, PLAN)
                if step == steps:
                    energy = tl.sum(relu(z[PLAN.depth - 1]) * readout, 0)
                    tl.store(energies + rows, energy, rows < total_points)
                else:
                    dx = _backward(z, matrices, readout, amax, PLAN)
                    x = langevin_step.update_points(x, dx, noise, alpha, tilt_and_bounds, clip)
        tile_io.store_rows(samples, x, rows, total_points, PLAN)


@triton.jit
def _load_weights(head: PackedHead, PLAN: tl.constexpr) -> tl.tuple:
    """Return the matrices, the readout, and the amax of each."""
    WIDTH: tl.constexpr = PLAN.block_size
    units, coordinates = tl.arange(0, WIDTH), tl.arange(0, PLAN.padded_dim)
    matrices: tl.tuple = (load_tile(head.first, units, coordinates, WIDTH, PLAN.padded_dim),)
    for layer in tl.static_range(tl.constexpr(PLAN.depth - 1)):
        matrices += (load_tile(head.hidden + layer * WIDTH * WIDTH, units, units, WIDTH, WIDTH),)
    amax: tl.tuple = ()
    for index in tl.static_range(tl.constexpr(PLAN.depth + 1)):
        amax += (tl.load(head.amax + index),)
    return matrices, tl.load(head.readout + units)[:, None], amax


@triton.jit
def _pad_noise(noise: tl.tensor, PLAN: tl.constexpr) -> tl.tensor:
    """Repeat `noise` into the padding coordinates, which their bounds keep at zero.

    Triton would route a load of the full width through shared memory and block on it.
    """
    COPIES: tl.constexpr = PLAN.padded_dim // PLAN.noise_dim
    repeated = tl.broadcast_to(noise[:, None, :], PLAN.rows, COPIES, PLAN.noise_dim)
    return tl.reshape(repeated, PLAN.rows, PLAN.padded_dim)


@triton.jit
def _load_biases(
    context: tl.tensor, states: tl.tensor, amax: tl.tuple, PLAN: tl.constexpr
) -> tl.tuple:
    """Return each layer's biases, the first's amax, and per chain 0, or NaN if non-finite."""
    biases: tl.tuple = ()
    zero_or_nan = 0.0 * amax[PLAN.depth]
    for layer in tl.static_range(tl.constexpr(PLAN.depth)):
        bias = tile_io.load_context(context, states, layer, tl.arange(0, PLAN.block_size), PLAN)
        if layer == 0:
            first_bias = bias
        zero_or_nan += 0.0 * (bias + 0.0 * amax[layer])
        biases += (tl.trans(bias),)
    bias_amax = compute_amax(first_bias + zero_or_nan, 1)
    return biases, bias_amax, 0.0 * bias_amax


@triton.jit
def _forward(
    x: tl.tensor,
    scales: tl.tuple,
    matrices: tl.tuple,
    biases: tl.tuple,
    amax: tl.tuple,
    PLAN: tl.constexpr,
) -> tl.tuple:
    """Return each layer's pre-activations. `scales` are those of `x` and the first activations."""
    product = matmul(matrices[0], tl.trans(scale_and_cast(x, scales[0][:, None], PLAN)), PLAN)
    z: tl.tuple = (product * (scales[0] * compute_scale(amax[0], PLAN))[None, :] + biases[0],)
    for layer in tl.static_range(1, tl.constexpr(PLAN.depth)):
        h = relu(z[layer - 1])
        scale = scales[1] if layer == 1 else compute_scale(tl.max(h, 0), PLAN)
        product = matmul(matrices[layer], scale_and_cast(h, scale[None, :], PLAN), PLAN)
        z += (product * (scale * compute_scale(amax[layer], PLAN))[None, :] + biases[layer],)
    return z


@triton.jit
def _backward(
    z: tl.tuple, matrices: tl.tuple, readout: tl.tensor, amax: tl.tuple, PLAN: tl.constexpr
) -> tl.tensor:
    """Return ∂E/∂x, `[chain, padded_dim]`, given each layer's pre-activations."""
    LAST: tl.constexpr = PLAN.depth - 1
    scale = compute_scale(amax[PLAN.depth], PLAN)
    delta = tl.where(z[LAST] > 0, scale_and_cast(readout, scale, PLAN), 0.0)
    for layer in tl.static_range(LAST, 0, -1):
        # With the other operand order, each architecture would keep a second copy of the matrix.
        if PLAN.is_hopper:
            product = matmul(tl.trans(matrices[layer]), delta, PLAN)
        else:
            product = tl.trans(matmul(tl.trans(delta), matrices[layer], PLAN))
        scale = scale * compute_scale(amax[layer], PLAN)
        if layer == LAST:
            bound = tl.full([], PLAN.width << 30, tl.float32)  # Both operands are below 2¹⁵.
        else:
            bound = tl.max(tl.abs(product), 0)[None, :]
        delta_scale = compute_scale(bound, PLAN)
        delta = tl.where(z[layer - 1] > 0, scale_and_cast(product, delta_scale, PLAN), 0.0)
        scale = scale * delta_scale
    if PLAN.depth > 2:
        scale = tl.trans(scale)
    return matmul(tl.trans(delta), matrices[0], PLAN) * (scale * compute_scale(amax[0], PLAN))
