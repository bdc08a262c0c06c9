"""Launches the C++ kernels, and selects their instruction set and Langevin form."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from rvs_fast.ops.launch_hook import run_launch

# Imported after torch, so that both use torch's OpenMP runtime and share its threads.
import rvs_fast_kernels  # isort: skip

INSTRUCTION_SETS: tuple[str, ...] = tuple(rvs_fast_kernels.instruction_sets())  # Fastest first.
FORMS = ("auto", "incremental", "fixed-point", "dense")
_settings = {"isa": INSTRUCTION_SETS[0], "form": "auto"}

# OpenMP's threads do not survive a fork: a child that used more than one would deadlock.
os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@contextmanager
def force(isa: str | None = None, form: str | None = None) -> Iterator[None]:
    """Pin the instruction set or the Langevin form, process-wide, inside a `with` block.

    Args:
        isa: One of `INSTRUCTION_SETS`, or None to keep the current one.
        form: One of `FORMS`, or None to keep the current one. It applies to heads of depth 2 and
            overrides `precision`: "fixed-point" is int16, and the others are float32.

    Raises:
        ValueError: If `isa` or `form` is not available.
    """
    isa, form = isa or _settings["isa"], form or _settings["form"]
    if isa not in INSTRUCTION_SETS or form not in FORMS:
        raise ValueError(f"isa must be in {INSTRUCTION_SETS} and form in {FORMS}: {isa, form}.")
    previous_settings = dict(_settings)
    _settings.update(isa=isa, form=form)
    try:
        yield
    finally:
        _settings.update(previous_settings)


def run_kernel(kernel: str, **fields: Tensor | float | None) -> bool:
    """Run a kernel on its fields in csrc/kernels.h. Return False on a non-finite value."""
    launch = rvs_fast_kernels.Launch(kernel, _settings["isa"], torch.get_num_threads(), fields)
    return run_launch(launch, fields)


def get_settings() -> tuple[object, ...]:
    """Return the process-wide settings that a launch is bound to."""
    return _settings["isa"], _settings["form"], torch.get_num_threads()


def select_chain_form(
    context: torch.Size, init: torch.Size, steps: int, shared_noise: bool, allow_int16: bool
) -> str:
    """Select the Langevin form with the fewest estimated multiply-adds per chain.

    The estimate ignores the number of states, so that a state's samples are batch-invariant.

    Args:
        context: The shape [states, depth, width].
        init: The shape [states, chains, dim].
        steps: The number of Langevin steps.
        shared_noise: Whether all states draw the same noise.
        allow_int16: Whether the fixed-point form may be selected.

    Returns:
        "dense", "incremental" or "fixed-point".
    """
    (_, depth, width), (_, chains, dim) = context, init
    if depth != 2 or _settings["form"] != "auto":
        return _settings["form"] if depth == 2 else "dense"
    # Costs are in weight rows of `width` elements. Dense matmuls skip the units that are inactive
    # in a whole tile, and update the top layer incrementally.
    active = width * (0.75 if chains > 3 else 0.9)
    costs = {"dense": active + (steps + 1) * (3 * dim + active + width / 8)}
    setup_cost = width / 2 * (dim + 1) / min(max(chains, 1), 16) + width
    # About a sixth of the units need a row each step, and a row fetched alone costs double.
    step_cost = (steps + 1) * (3 * dim + width / 3)
    costs["incremental"] = setup_cost + step_cost
    # Quantization error grows with the head, and int16 gains little on a short chain or without
    # SIMD instructions. Shared noise is for deterministic inference, which must match an export.
    is_accurate = width <= 256 and width * dim <= 2048
    is_faster = steps >= 16 and _settings["isa"] != "portable"
    if allow_int16 and is_accurate and is_faster and not shared_noise:
        costs["fixed-point"] = setup_cost + 0.7 * step_cost
    return min(costs, key=costs.__getitem__)
