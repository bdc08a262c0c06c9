"""Print each large kernel's fraction of the machine's float32 peak. Both are best-of-many times."""

import os
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import workloads
from benchmarks.workloads import HeadSpec
from rvs_fast import ops
from rvs_fast.experiments.tables import format_markdown_table

STATE_COUNT, CHAINS_PER_STATE, STEP_COUNT, REPETITIONS = 256, 8, 100, 10


class Kernel(NamedTuple):
    """A kernel call, with its multiply-add (FMA) counts."""

    function: Callable[[], object]
    required_fmas: float | None  # The minimum for the kernel's algorithm, where that is known.
    dense_fmas: float  # As dense matrix multiplications.


def build_incremental_chain(spec, precision):
    """Build a chain on a two-layer head, counting the weight rows that its algorithm must read."""
    head, context, init = spec.build_inputs(STATE_COUNT, CHAINS_PER_STATE)
    schedule, row_count, previous_mask = ops.schedule(STEP_COUNT, (1.0, 0.1)), 0.0, None
    for step in range(STEP_COUNT):
        points = ops.langevin(head, context[:32], init[:32], schedule[:step], seed=0).points
        first_layer = points @ head.first.T + context[:32, None, 0]
        top_mask = first_layer.relu() @ head.hidden[0].T + context[:32, None, 1] > 0
        # One row for each first-layer unit that differs from the majority of its state's chains,
        # and one for each top-layer unit that switched since the previous step.
        active_fraction = (first_layer > 0).float().mean(1)
        row_count += torch.minimum(active_fraction, 1 - active_fraction).sum(1).mean().item()
        if previous_mask is not None:
            row_count += (top_mask != previous_mask).sum(2).float().mean().item()
        previous_mask = top_mask
    fmas_per_row = STATE_COUNT * CHAINS_PER_STATE * STEP_COUNT * spec.width
    return Kernel(
        partial(ops.langevin, head, context, init, schedule, precision=precision),
        fmas_per_row * (3 * spec.dim + row_count / STEP_COUNT),
        fmas_per_row * 2 * (spec.dim + spec.width),
    )


def build_dense_chain(spec):
    """Build a 20-step chain, each step of which is a forward and a backward pass."""
    inputs = spec.build_inputs(STATE_COUNT, CHAINS_PER_STATE)
    function = partial(ops.langevin, *inputs, ops.schedule(20, (1.0, 0.1)))
    pass_count = 2 * 20 * STATE_COUNT * CHAINS_PER_STATE
    return Kernel(function, None, pass_count * _count_forward_fmas(spec))


def build_infonce(spec):
    """Build InfoNCE with its gradients, which cost three forward passes per point."""
    head, context, points = spec.build_inputs(STATE_COUNT, 1 + CHAINS_PER_STATE)
    function = partial(ops.infonce, head, context, points[:, 0], points[:, 1:])
    pass_count = 3 * STATE_COUNT * (1 + CHAINS_PER_STATE)
    return Kernel(function, None, pass_count * _count_forward_fmas(spec))


def build_encoder():
    """Build the forward pass of IRvS's observation encoder."""
    network = workloads.get_model().conditioner
    observations = torch.randn(STATE_COUNT, workloads.OBSERVATION_DIM)
    fmas = STATE_COUNT * sum(weight.numel() for weight in network.parameters() if weight.ndim == 2)
    return Kernel(partial(network, observations, "cpu"), fmas, fmas)


def _count_forward_fmas(spec):
    return spec.width * (spec.dim + (spec.depth - 1) * spec.width)


def main():
    kernels = {
        f"Chain, {spec}, {precision}": build_incremental_chain(spec, precision)
        for spec in (HeadSpec(), HeadSpec(width=256))
        for precision in ("float32", "int16")
    }
    deep_spec = HeadSpec(dim=5, width=100, depth=4)
    kernels[f"Chain, {deep_spec}, float32"] = build_dense_chain(deep_spec)
    kernels[f"InfoNCE, {HeadSpec()}, float32"] = build_infonce(HeadSpec())
    kernels["Encoder, forward, float32"] = build_encoder()

    peak_fma_rate, seconds = 0.0, dict.fromkeys(kernels, float("inf"))
    with tempfile.TemporaryDirectory() as directory:
        executable, source = Path(directory, "peak"), Path(__file__).with_suffix(".cpp")
        flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
        subprocess.run(["c++", *flags, source, "-o", executable], check=True)
        environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        for _ in range(REPETITIONS):
            output = subprocess.check_output(executable, env=environment)
            peak_fma_rate = max(peak_fma_rate, float(output.split()[0]))
            for title, kernel in kernels.items():
                timings = timeit.repeat(kernel.function, number=1, repeat=5)
                seconds[title] = min(seconds[title], *timings)

    def format_row(title, kernel):
        peak_fmas = seconds[title] * peak_fma_rate
        counts = kernel.required_fmas, kernel.dense_fmas
        return [title, *("" if fmas is None else f"{fmas / peak_fmas:.0%}" for fmas in counts)]

    print(f"Peak: {2 * peak_fma_rate / 1e9:.0f} GFLOP/s on {torch.get_num_threads()} threads\n")
    header = ["Kernel", "Required operations", "As dense matmuls"]
    print(format_markdown_table(header, [format_row(*item) for item in kernels.items()]))


if __name__ == "__main__":
    main()
