"""Selects the kernel form and tile sizes, as pure functions of the problem size and the GPU."""

from dataclasses import dataclass, replace

# The shared memory available to one program, by compute capability.
SHARED_MEMORY_BYTES = {80: 163 * 1024, 86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024}
# From this many points, tiles of twice the usual size still occupy every multiprocessor.
LARGE_BATCH_THRESHOLD = 8192
# The resident InfoNCE kernel holds whole states in one tile of this many points.
MAX_RESIDENT_POINTS = 16
# Above this, rereading the weights in every program costs more than one launch per layer.
_MAX_STREAMED_WEIGHTS = 2**19

HeadSizes = tuple[int, int, int]


@dataclass(frozen=True)
class Plan:
    """The compile-time configuration of a kernel that evaluates an energy head.

    Attributes:
        form: "resident" takes one launch and keeps the weights on chip. "streamed" takes one launch
            and rereads them through L2. "layered" takes one launch per layer and direction.
        precision: The format of matmul operands, one of `gpu.PRECISIONS`.
        dim: Coordinates per point.
        width: Hidden units per layer.
        depth: Number of layers.
        block_size: Hidden units per tile.
        is_hopper: Whether the GPU is sm_90, which has warp-group matmul instructions.
        rows: Points per program.
        layer_rows: Points per program in a hidden layer's own launch; a multiple of `rows`.
        warps: Triton's `num_warps`.
        stages: Triton's `num_stages`.
    """

    form: str
    precision: str
    dim: int
    width: int
    depth: int
    block_size: int
    is_hopper: bool
    rows: int = 16
    layer_rows: int = 16
    warps: int = 8
    stages: int = 3

    @property
    def padded_dim(self) -> int:
        """`dim`, padded to a power of two and to the 16 that tensor cores require."""
        return _round_up_to_power_of_2(self.dim, 16)

    @property
    def noise_dim(self) -> int:
        """`dim`, padded to a power of two and to the 4 numbers that Philox returns."""
        return _round_up_to_power_of_2(self.dim, 4)

    @property
    def block_count(self) -> int:
        """Tiles per layer."""
        return -(-self.width // self.block_size)

    @property
    def padded_width(self) -> int:
        """`width`, padded to whole tiles."""
        return self.block_count * self.block_size

    def pad_rows(self, total_points: int) -> int:
        """Round `total_points` up to a multiple of `layer_rows`."""
        return -(-total_points // self.layer_rows) * self.layer_rows


def is_large_batch(total_points: int, shared_noise: bool = False) -> bool:
    """Return whether a batch of `total_points` gets the larger tiles.

    With `shared_noise` it never does: a state's result must then be bitwise equal in any batch.
    """
    # `shared_noise` is tested first, so that torch.export adds no guard on the batch size.
    return not shared_noise and total_points >= LARGE_BATCH_THRESHOLD


def plan_langevin(sizes: HeadSizes, large_batch: bool, capability: int, precision: str) -> Plan:
    """Select the Langevin kernel and its tiles.

    Args:
        sizes: The head's `(dim, width, depth)`.
        large_batch: The result of `is_large_batch`.
        capability: The GPU's compute capability, such as 90.
        precision: One of `gpu.PRECISIONS`.

    Returns:
        A resident plan if the head fits on chip, and otherwise a streamed or layered one.
    """
    plan = _plan_streamed(sizes, large_batch, capability, precision)
    resident = replace(_make_resident(plan), warps=8 if plan.width > 64 else 4)
    if not _fits_on_chip(resident, capability):
        return plan
    doubled = replace(resident, rows=32, layer_rows=32)
    return doubled if large_batch and _fits_on_chip(doubled, capability) else resident


def plan_infonce(
    sizes: HeadSizes, large_batch: bool, capability: int, precision: str, point_count: int = 1
) -> Plan:
    """Select the InfoNCE kernel, as `plan_langevin` does, for `point_count` points per state."""
    # Weight gradients sum over points, which is incompatible with float16's per-point scales.
    precision = "fp32" if precision == "fp32" else "tf32"
    plan = _plan_streamed(sizes, large_batch, capability, precision)
    is_small = plan.dim <= 32 and plan.width <= 128 and plan.depth <= 2
    fits = is_small and point_count <= MAX_RESIDENT_POINTS and plan.is_hopper
    return _make_resident(plan) if fits and precision == "tf32" and not large_batch else plan


def _plan_streamed(sizes: HeadSizes, large_batch: bool, capability: int, precision: str) -> Plan:
    """Return a streamed plan, or a layered one for a large batch or a large head."""
    dim, width, depth = sizes
    has_large_shared_memory = _get_shared_memory_bytes(capability) >= SHARED_MEMORY_BYTES[80]
    large_tiles = precision == "fp16" and has_large_shared_memory
    block_size = 128 if large_tiles and width > 64 else 32 if precision == "fp32" else 64
    plan = Plan("streamed", precision, *sizes, block_size, is_hopper=capability == 90)
    if depth == 1 or not (large_batch or (depth - 1) * width**2 > _MAX_STREAMED_WEIGHTS):
        return plan
    rows = 32 if large_batch and dim <= 32 else 16
    layer_rows = 128 if large_batch and large_tiles and plan.is_hopper else 64
    return replace(plan, form="layered", rows=rows, layer_rows=layer_rows)


def _make_resident(plan: Plan) -> Plan:
    block_size = _round_up_to_power_of_2(plan.width, 64)  # A warp-group matmul has 64 rows.
    return replace(plan, form="resident", rows=16, layer_rows=16, block_size=block_size, stages=1)


def _fits_on_chip(plan: Plan, capability: int) -> bool:
    # Registers hold every layer's context and ReLU mask, and each warp's copy of the chains.
    max_depth, max_dim = (4, 64 if plan.is_hopper else 32) if plan.rows == 16 else (2, 16)
    if plan.depth > max_depth or plan.padded_dim > max_dim or plan.block_size > 256:
        return False
    weight_bytes = 2 * plan.block_size * ((plan.depth - 1) * plan.block_size + plan.padded_dim)
    operand_bytes = plan.block_size * (4 * plan.rows + 2 * plan.padded_dim * plan.is_hopper)
    available_bytes = _get_shared_memory_bytes(capability)
    return plan.precision == "fp16" and weight_bytes + operand_bytes <= available_bytes


def _get_shared_memory_bytes(capability: int) -> int:
    return SHARED_MEMORY_BYTES.get(capability, min(SHARED_MEMORY_BYTES.values()))


def _round_up_to_power_of_2(size: int, minimum: int) -> int:
    return max(minimum, 1 << (size - 1).bit_length())
