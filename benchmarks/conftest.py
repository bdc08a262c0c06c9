"""Options and fixtures of the speed benchmarks."""

import os
import subprocess
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import pytest

from benchmarks import report
from benchmarks.cases import BenchmarkCase, SubprocessCase

# Each library reads these on import, so this file imports torch and JAX only inside functions.
AVX2_ENVIRONMENT = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
_RESULTS_KEY, _MISSING_BASELINES_KEY = pytest.StashKey[list](), pytest.StashKey[dict]()


def pytest_addoption(parser):
    parser.addoption("--wide", action="store_true", help="also run more shapes and larger files")
    parser.addoption("--avx2", action="store_true", help="limit all libraries to AVX2, no bfloat16")


def pytest_configure(config):
    config.addinivalue_line("markers", "wide: runs only with --wide")
    config.addinivalue_line("markers", "headline: in the first table of docs/performance.md")
    if config.getoption("avx2"):
        os.environ.update(AVX2_ENVIRONMENT)
        from rvs_fast.ops import cpu

        stack = ExitStack()
        stack.enter_context(cpu.force(isa="avx2"))
        config.add_cleanup(stack.close)


def pytest_collection_modifyitems(config, items):
    if not config.getoption("wide"):
        items[:] = [item for item in items if not item.get_closest_marker("wide")]


def pytest_terminal_summary(terminalreporter, config):
    if results := config.stash.get(_RESULTS_KEY, []):
        terminalreporter.section("medians of interleaved repetitions")
        terminalreporter.line(report.format_tables(results))
    for name, instructions in config.stash.get(_MISSING_BASELINES_KEY, {}).items():
        terminalreporter.line(f"Missing baseline: {name}; {instructions}.")


@pytest.fixture(scope="session")
def missing_baselines(pytestconfig):
    """Installation instructions, by name, for each baseline that could not run."""
    return pytestconfig.stash.setdefault(_MISSING_BASELINES_KEY, {})


@pytest.fixture
def build_baselines(pytestconfig, missing_baselines):
    """`build_baselines(builder_name, *inputs)` returns the PyTorch and JAX callables, by name.

    `builder_name` names a function that both `torch_baseline` and `jax_baseline` define.
    """
    import torch

    from benchmarks.baselines import torch_baseline

    dtypes = {"fp32": "float32"} | ({} if pytestconfig.getoption("avx2") else {"bf16": "bfloat16"})

    def build(builder_name, *inputs):
        torch.compiler.reset()
        build_torch = partial(getattr(torch_baseline, builder_name), *inputs)
        baselines = {"eager": build_torch(compiled=False, dtype="float32")}
        for label, dtype in dtypes.items():
            baselines[f"compiled {label}"] = build_torch(compiled=True, dtype=dtype)
        if not find_spec("jax"):
            missing_baselines["JAX"] = "install the extra 'bench'"
            return baselines
        from benchmarks.baselines import jax_baseline

        for label, dtype in dtypes.items():
            baselines[f"JAX {label}"] = getattr(jax_baseline, builder_name)(*inputs, dtype=dtype)
        return baselines

    # One function is compiled for several shapes and dtypes, which exceeds the default limit.
    with torch.compiler.config.patch(recompile_limit=64):
        yield build


@pytest.fixture(scope="module")
def build_d3rlpy_baseline(request, tmp_path_factory, missing_baselines):
    """`build_d3rlpy_baseline(algorithm, operation)` returns {name: case}, or {} without d3rlpy."""
    from benchmarks import workloads
    from benchmarks.baselines.d3rlpy_dataset import write_dataset

    if not (python := os.environ.get("RVS_FAST_D3RLPY_PYTHON")):
        missing_baselines["d3rlpy"] = "set RVS_FAST_D3RLPY_PYTHON to the Python of its environment"
        yield lambda algorithm, operation: {}
        return
    dataset_path = tmp_path_factory.mktemp("d3rlpy") / "dataset.npz"
    write_dataset(workloads.get_dataset(), dataset_path)
    script_path = Path(__file__).parent / "baselines" / "d3rlpy_worker.py"
    command = [python, script_path, dataset_path, str(request.module.BATCH_SIZE)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as worker:
        yield lambda algorithm, operation: {
            f"d3rlpy {algorithm}": SubprocessCase(worker, operation)
        }


@pytest.fixture
def run_comparison(benchmark, pytestconfig):
    """A function that times the package against baselines and records the results."""

    def run(variants, baselines, work, repetitions=7):
        """Interleave the repetitions of all cases, so that drift in machine speed affects each.

        Args:
            variants: The package's callables or `BenchmarkCase`s, by result title.
            baselines: The baselines' callables or `BenchmarkCase`s, by name.
            work: `(count, unit)` of the items that one operation processes, for the throughput.
            repetitions: The number of timings of each case.
        """
        variants, baselines = _convert_to_cases(variants), _convert_to_cases(baselines)
        first_case, *other_cases = cases = [*variants.values(), *baselines.values()]
        for case in cases:
            case.warm_up()

        def run_other_cases():
            for case in other_cases:
                case.prepare_repetition()
                case.run_repetition()
            first_case.prepare_repetition()

        benchmark.group = "one repetition of many calls; see the table of speedups"
        benchmark.pedantic(first_case.run_repetition, setup=run_other_cases, rounds=repetitions)
        baseline_seconds = {name: case.seconds for name, case in baselines.items()}
        baseline_megabytes = {
            name: case.measure_peak_megabytes() for name, case in baselines.items()
        }
        title_suffix = report.AVX2_SUFFIX if pytestconfig.getoption("avx2") else ""
        results = [
            report.BenchmarkResult(
                title + title_suffix,
                work,
                case.seconds,
                case.measure_peak_megabytes(),
                baseline_seconds,
                baseline_megabytes,
            )
            for title, case in variants.items()
        ]
        benchmark.extra_info["rows"] = [result.to_json() for result in results]
        pytestconfig.stash.setdefault(_RESULTS_KEY, []).extend(results)

    return run


def _convert_to_cases(functions):
    return {
        name: function if isinstance(function, BenchmarkCase) else BenchmarkCase(function)
        for name, function in functions.items()
    }
