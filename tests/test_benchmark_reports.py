"""The commands that read benchmark results files."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

TITLE = "IRvS: act, batch 1"
BASELINE_SECONDS = {"JAX fp32": [0.008] * 4, "JAX bf16": [0.004] * 4}


def write_results(path, seconds, title=TITLE, baseline_seconds=BASELINE_SECONDS):
    row = dict(title=title, work=[1, "actions"], seconds=seconds, megabytes=1.0)
    row |= dict(peers=baseline_seconds, peers_megabytes=dict.fromkeys(baseline_seconds, 3.0))
    path.write_text(json.dumps({"benchmarks": [{"extra_info": {"rows": [row]}}]}))
    return path


def run_module(name, *arguments):
    command = [sys.executable, "-m", f"benchmarks.{name}", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def parse_table(markdown):
    header, _, *rows = markdown.splitlines()
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in (header, *rows)]


def test_report_prints_a_table_and_saves_a_plot(tmp_path):
    results_path = write_results(tmp_path / "results.json", [0.001] * 4)
    output = run_module("report", results_path, "--plot", tmp_path / "speed.png").stdout
    _, row = parse_table(output)
    assert row == [TITLE, "1", "8", "4", "4.0x", "8.0x", "1,000 actions", "1.0 / 3.0"]
    assert (tmp_path / "speed.png").read_bytes().startswith(b"\x89PNG")


def test_summary_merges_results_with_different_baselines(tmp_path):
    paths = [
        write_results(tmp_path / "a.json", [0.001], "A, AVX2", {"eager": [0.006], "JAX": [0.003]}),
        write_results(tmp_path / "b.json", [0.002], "B", {"eager": [0.004]}),
        write_results(tmp_path / "c.json", [0.005], "C", {}),
    ]
    assert parse_table(run_module("report", "--summary", *paths).stdout) == [
        ["Benchmark", "rvs_fast", "eager", "JAX", "Speedup"],
        ["A", "1", "6", "3", "3.0x"],
        ["B", "2", "4", "–", "2.0x"],
        ["C", "5", "–", "–", "–"],
    ]


@pytest.mark.parametrize(
    ("seconds_after", "is_regression"),
    [([0.00105] * 4, False), ([0.0015] * 4, True), ([0.0007, 0.0015, 0.0015, 0.003], False)],
    ids=["within-minimum-tolerance", "consistent-slowdown", "noisy-slowdown"],
)
def test_regressions_fails_only_beyond_the_noise(tmp_path, seconds_after, is_regression):
    before_path = write_results(tmp_path / "before.json", [0.001] * 4)
    after_path = write_results(tmp_path / "after.json", seconds_after)
    process = run_module("regressions", before_path, after_path)
    assert (process.returncode, "REGRESSED" in process.stdout) == (is_regression, is_regression)
