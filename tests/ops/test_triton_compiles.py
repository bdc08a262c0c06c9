"""Shared memory and register spills of every tile configuration; the compiler limits neither."""

import itertools
import json
import os
import subprocess
import sys

import pytest

from rvs_fast.ops import gpu
from rvs_fast.ops.triton import tiles

CAPABILITIES = list(tiles.SHARED_MEMORY_BYTES)
# Per thread. With about 250 registers in use, a spill of this size stays in L1 and costs little.
MAX_SPILL_BYTES = 384
PLANNERS = dict(langevin=tiles.plan_langevin, infonce=tiles.plan_infonce)


@pytest.fixture(scope="module")
def compile_case(tmp_path_factory, pytestconfig):
    """Calls `triton_compiler.compile_case` in a subprocess that the module's tests share."""
    pytest.importorskip("triton")
    cache_directory = str(tmp_path_factory.mktemp("triton"))
    environment = os.environ | dict(TRITON_INTERPRET="0", TRITON_CACHE_DIR=cache_directory)
    command = [sys.executable, "-m", "tests.support.triton_compiler"]
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, env=environment, **pipes) as compiler:

        def request_reports(*case):
            print(json.dumps(case), file=compiler.stdin, flush=True)
            response = json.loads(compiler.stdout.readline())
            assert isinstance(response, list), response
            return response

        yield request_reports


def assert_within_limits(reports, capability, max_spill_bytes):
    assert reports
    for report in reports:
        assert report["shared_bytes"] <= tiles.SHARED_MEMORY_BYTES[capability], report
        assert report["spill_bytes"] <= max_spill_bytes, report


def list_tile_cases():
    """Return the largest head for each tile configuration."""
    heads = itertools.product([15, 31, 63, 128], [63, 128, 255, 256, 512, 1023], [1, 2, 3, 4, 8])
    largest_cases = {}
    for head, op, large_batch, capability, precision in itertools.product(
        heads, PLANNERS, [False, True], CAPABILITIES, gpu.PRECISIONS
    ):
        plan = PLANNERS[op](head, large_batch, capability, precision)
        key = (plan.form, plan.precision, plan.rows, plan.layer_rows, plan.block_size, plan.warps)
        largest_cases[op, capability, *key] = (op, *head, large_batch, capability, precision)
    return list(largest_cases.values())


@pytest.mark.parametrize(
    ("dim", "width", "depth", "large_batch", "expected_kernel"),
    [
        (7, 128, 2, False, "resident_langevin_kernel"),
        (7, 256, 2, False, "resident_langevin_kernel"),
        (7, 128, 2, True, "resident_langevin_kernel"),
        (7, 512, 8, False, "_layer_kernel"),
        (7, 512, 8, True, "_layer_kernel"),
    ],
)
def test_sm90_langevin_uses_wgmma_without_spills(
    compile_case, dim, width, depth, large_batch, expected_kernel
):
    reports = compile_case("langevin", dim, width, depth, large_batch, 90, "fp16")
    assert_within_limits(reports, 90, 0)
    assert reports[-1]["name"] == expected_kernel
    assert "wgmma" in reports[-1]["mma_instructions"]


@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize("op", ["langevin", "infonce"])
def test_default_head_has_no_spills(compile_case, op, capability):
    assert_within_limits(compile_case(op, 7, 128, 2, False, capability, "fp16"), capability, 0)


@pytest.mark.slow
@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize("algorithm", ["irvs", "rbc"])
def test_algorithm_kernels_have_no_spills(compile_case, algorithm, capability):
    reports = compile_case(algorithm, 7, 128, 2, False, capability, "fp16")
    assert_within_limits(reports, capability, 0)


@pytest.mark.parametrize("capability", CAPABILITIES)
@pytest.mark.parametrize(
    "head", [(29, 256, 2), pytest.param((29, 330, 3), marks=pytest.mark.slow)], ids=str
)
def test_wide_heads_are_within_limits(compile_case, head, capability):
    reports = compile_case("langevin", *head, False, capability, "fp16")
    assert_within_limits(reports, capability, MAX_SPILL_BYTES)


@pytest.mark.slow
@pytest.mark.parametrize("case", list_tile_cases(), ids=str)
def test_every_tile_configuration_is_within_limits(compile_case, case):
    # float32 matmuls, which are only for verification, hold whole operands in registers.
    *_, capability, precision = case
    max_spill_bytes = 4096 if precision == "fp32" else MAX_SPILL_BYTES
    assert_within_limits(compile_case(*case), capability, max_spill_bytes)


def test_unlisted_gpu_gets_the_tiles_of_sm86():
    for planner, width in itertools.product(PLANNERS.values(), [128, 256, 1024]):
        sizes = (7, width, 2)
        assert planner(sizes, False, 120, "fp16") == planner(sizes, False, 86, "fp16")
