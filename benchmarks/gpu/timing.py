"""Times every case with one tool: `python -m benchmarks.gpu.timing TOOL RECORDS`.

Every tool is timed on the host's clock, from the call until the result is ready, with float16
matmuls and a precomputed context, and including noise generation.
"""

import contextlib
import copy
import itertools
import statistics
import sys
import time
import traceback
from functools import partial

import torch

from benchmarks import workloads
from benchmarks.gpu import cases
from benchmarks.gpu.records import append_record
from rvs_fast import graphs, ops
from rvs_fast.training.batches import BatchSampler
from rvs_fast.training.graphed_step import GraphedStep
from tests.support.triton_interpreter import interpret_kernels

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if HAS_GPU else "cpu")
LEARNING_RATE = 1e-3
WARMUP_CALLS = 5  # These compile the kernels and capture the graphs.
BASELINE_BUILDERS = dict(chain="build_langevin", step="build_irvs_step", act="build_irvs_act")


def build_inputs(case):
    """Return the positional arguments of a baseline's builder for `case.workload`."""
    if case.workload == "chain":
        case = case if HAS_GPU else case._replace(**cases.DRY_RUN_CHAIN_SIZES)
        spec = workloads.HeadSpec(width=case.width, depth=case.depth, trained=False)
        state_count = case.chain_count // cases.CHAINS_PER_STATE
        inputs = spec.build_inputs(state_count, cases.CHAINS_PER_STATE)
        schedule = ops.schedule(case.step_count, (1.0, 0.1))
        return [copy.deepcopy(value).to(DEVICE) for value in (*inputs, schedule)]
    model = workloads.get_model(trained=False, **({} if HAS_GPU else cases.DRY_RUN_MODEL_OPTIONS))
    model, data = copy.deepcopy(model).to(DEVICE), workloads.get_dataset()
    if case.workload == "act":
        return model, data.observations[:1].copy()
    return model, data, cases.BATCH_SIZE if HAS_GPU else 4, LEARNING_RATE


def capture_graph(function):
    """Return a function that replays `function` as a CUDA graph; without a GPU, `function`."""
    if not HAS_GPU:
        return function
    for _ in range(3):
        function()
    replay = graphs.capture(function, DEVICE)
    replay.inputs = function  # A graph holds no reference to the tensors that it reads.
    return replay


def build_package_variants(case):
    """Yield the name and the function of each variant of `case` in this package."""
    inputs = build_inputs(case)
    if case.workload == "chain":
        run_chain = partial(ops.langevin, *inputs, backend="triton")
        yield "rvs_fast", capture_graph(run_chain)
        yield "rvs_fast without a graph", run_chain
        return
    model = inputs[0]
    model.backend = "triton"
    if case.workload == "act":
        yield "rvs_fast", partial(model.act, inputs[1])
        return
    _, data, batch_size, learning_rate = inputs
    step = GraphedStep(model, BatchSampler(model, data, batch_size).sample, learning_rate, 10**4)
    step_indices = itertools.count()
    yield "rvs_fast", lambda: step(next(step_indices))


def build_torch_variants(case):
    """Yield the compiled PyTorch baseline and, except for the largest cases, the eager one."""
    from benchmarks.baselines import torch_baseline

    torch.compiler.reset()
    builder = getattr(torch_baseline, BASELINE_BUILDERS[case.workload])
    build = partial(builder, *build_inputs(case), dtype="float16")
    if case.workload == "act":
        yield "torch.compile", build(compiled=True, capture=capture_graph)
    else:
        yield "torch.compile", capture_graph(build(compiled=True))
    if case.target_speedup > 1:
        yield "torch eager", build(compiled=False)


def build_jax_variants(case, loops_in_graph=False):
    """Yield the JAX baseline. `loops_in_graph` is set if XLA_FLAGS puts loops in CUDA graphs."""
    import jax

    from benchmarks.baselines import jax_baseline

    if HAS_GPU and jax.default_backend() != "gpu":
        raise RuntimeError(f"JAX's default backend is {jax.default_backend()!r}, not 'gpu'.")
    # By default XLA drives a loop from the host, so only unrolled steps share a CUDA graph.
    unroll = 1 if loops_in_graph else 20 if case.depth == 2 else 4
    name = "JAX, loop in its graph" if loops_in_graph else f"JAX, unrolled by {unroll}"
    builder = getattr(jax_baseline, BASELINE_BUILDERS[case.workload])
    yield name, builder(*build_inputs(case), dtype="float16", unroll=unroll)


def measure_quartiles_ms(function):
    """Return the quartiles of the latency in milliseconds, over half a second after warm-up."""
    times, start_time = [], None
    while len(times) < 10 or (time.perf_counter() - start_time < 0.5 and len(times) < 2000):
        call_time = time.perf_counter()
        function()
        if HAS_GPU:
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - call_time))
        if len(times) <= WARMUP_CALLS:
            start_time = time.perf_counter()
    return statistics.quantiles(times[WARMUP_CALLS:])


TOOLS = {
    "rvs_fast": build_package_variants,
    "torch": build_torch_variants,
    "jax": build_jax_variants,
    "jax-while": partial(build_jax_variants, loops_in_graph=True),
}


def main(tool, records_path):
    """Append the timings of `tool` to `records_path`, and return the exit status."""
    has_failed = False
    with interpret_kernels() if tool == "rvs_fast" and not HAS_GPU else contextlib.nullcontext():
        for name, case in cases.CASES.items():
            try:
                for variant, function in TOOLS[tool](case):
                    low, median, high = measure_quartiles_ms(function)
                    timing = dict(case=name, tool=variant, ms=median, quartiles=[low, high])
                    append_record(records_path, "timings", **timing)
            except Exception:  # Continue with the remaining cases.
                traceback.print_exc()
                has_failed = True
    return has_failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
