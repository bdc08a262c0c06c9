"""Builds the C++ extension if necessary, tests and times the package, and writes one results file.

Each stage is a subprocess with its own timeout, so a crash or a hang loses only that stage.
Without a GPU, the stages run at small sizes as a dry run, whose timings are meaningless.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import torch

from benchmarks.gpu.records import append_record, compare_with_targets, read_records

ROOT = Path(__file__).resolve().parents[2]
HAS_GPU = torch.cuda.is_available()
TEST_KEYWORDS = "(triton or graphed or graph_fallback) and not compiles"
TEST_ARGUMENTS = ["tests/graphs", "tests/ops", "-k", TEST_KEYWORDS, "--tb=short"]
# The time remaining after the tests is divided in these ratios. Unused time goes to later tools.
TIME_WEIGHTS = {"rvs_fast": 3, "torch": 5, "jax": 4, "jax-while": 2}


class StageRunner:
    """Runs stages as subprocesses within a total `timeout`, with their logs in `directory`."""

    def __init__(self, directory, timeout):
        self.directory, self.deadline = directory, time.monotonic() + timeout
        self.records_path, self.build_directory = directory / "records", directory / "built"
        self.records_path.touch()
        paths = [ROOT, self.build_directory, os.environ.get("PYTHONPATH")]
        self.environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }

    def run_stages(self, time_fraction, stages):
        """Run stages concurrently, and record each one's outcome.

        Args:
            time_fraction: The fraction of the remaining time after which they are killed.
            stages: For each name, the arguments of `python -m` and extra environment variables.
        """
        start_time = time.monotonic()
        deadline = start_time + time_fraction * (self.deadline - start_time)
        processes = {name: self._start_process(name, *stage) for name, stage in stages.items()}
        for name, process in processes.items():
            try:
                exit_status = process.wait(max(0, deadline - time.monotonic()))
                outcome = "failed" if exit_status else "passed"
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                outcome = "timed out"
            log = (self.directory / name).read_text()[-20_000:]
            seconds = time.monotonic() - start_time
            result = dict(name=name, outcome=outcome, seconds=seconds, log=log)
            append_record(self.records_path, "stages", **result)
            print(f"{name}: {outcome} after {seconds:.0f} s", flush=True)
            if outcome != "passed":
                print(log[-2000:], flush=True)

    def _start_process(self, name, arguments, variables):
        with open(self.directory / name, "w") as log:
            return subprocess.Popen(
                [sys.executable, "-u", "-m", *map(str, arguments)],
                cwd=ROOT,
                env=self.environment | variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


def run_all_stages(runner):
    """Build, then run the tests and the learning check together, then time each tool alone."""
    if not find_spec("rvs_fast_kernels"):
        offline = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-requires-python"]
        build = ["pip", "install", *offline, "--target", runner.build_directory, ROOT]
        runner.run_stages(0.25, {"build": (build, {})})

    # Compilation dominates the tests' run time, and nothing is timed yet, so they share the GPU.
    shard_count = max(1, min(12, len(os.sched_getaffinity(0)) - 2))
    pytest = ["pytest", "-q", "-p", "benchmarks.gpu.shard", "-p", "no:cacheprovider"]
    one_thread = {"OMP_NUM_THREADS": "1"}
    checks = {
        f"tests {i + 1}": (pytest + TEST_ARGUMENTS, one_thread | {"SHARD": f"{i}/{shard_count}"})
        for i in range(shard_count)
    }
    checks["learning"] = (["benchmarks.gpu.learning", runner.records_path], one_thread)
    runner.run_stages(0.4, checks)

    xla_flags = os.environ.get("XLA_FLAGS", "") + " --xla_gpu_enable_command_buffer=+WHILE"
    variables = {
        "rvs_fast": {} if HAS_GPU else {"TRITON_INTERPRET": "1"},
        "jax-while": {"XLA_FLAGS": xla_flags.strip()},
    }
    remaining_weight = sum(TIME_WEIGHTS.values())
    for tool, weight in TIME_WEIGHTS.items():
        stage = (["benchmarks.gpu.timing", tool, runner.records_path], variables.get(tool, {}))
        runner.run_stages(weight / remaining_weight, {f"timing {tool}": stage})
        remaining_weight -= weight


def print_table(targets):
    """Print the rows of `compare_with_targets`."""
    columns = ("rvs_fast", "torch", "jax", "speedup", "target")
    print(f"\n{'Milliseconds':22}" + "".join(f"{name:>10}" for name in (*columns, "met")))
    for row in targets:
        cells = ("-" if row[name] is None else f"{row[name]:.3g}" for name in columns)
        met = {True: "yes", False: "no", None: "-"}[row["met"]]
        print(f"{row['case']:22}" + "".join(f"{cell:>10}" for cell in (*cells, met)))


def main():
    """Run the command, and return its exit status."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "runs" / "gpu.json")
    parser.add_argument("--seconds", type=float, default=460 if HAS_GPU else 1800)
    args = parser.parse_args()
    args.out.parent.mkdir(parents=True, exist_ok=True)
    machine = {name: version(name) for name in ("torch", "triton", "jax", "numpy")}
    machine["gpu"] = torch.cuda.get_device_name() if HAS_GPU else None

    with tempfile.TemporaryDirectory() as directory:
        runner = StageRunner(Path(directory), args.seconds)
        run_all_stages(runner)
        records = read_records(runner.records_path)
    targets = compare_with_targets(records["timings"]) if HAS_GPU else []
    results = dict(dry_run=not HAS_GPU, machine=machine, targets=targets, **records)
    args.out.write_text(json.dumps(results, indent=1) + "\n")
    if HAS_GPU:
        print_table(targets)
    else:
        print(f"Dry run without a GPU: {len(records['timings'])} timings, none of them meaningful.")
    print(f"Learning: {records['learning']}\nWrote {args.out}")
    return any(stage["outcome"] != "passed" for stage in records["stages"])


if __name__ == "__main__":
    sys.exit(main())
