"""Compiles an op's kernels ahead of time, without a GPU, and reports their resource usage.

Run as a subprocess, because Triton cannot compile while its interpreter is enabled. Each line of
stdin is the JSON arguments of `compile_case`, and each line of stdout is the result or a traceback.
Arguments go through Triton's own binder, so the alignment hints are those of a real launch.
"""

import contextlib
import io
import json
import re
import sys
import traceback
from functools import partial
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from rvs_fast.algorithms import get_algorithm_class
from rvs_fast.ops import EnergyHead, gpu, native
from rvs_fast.ops.adam import ClippedAdam
from rvs_fast.ops.triton import tiles
from tests.support.triton_interpreter import emulate_gpu

reports_by_hash = {}


class MockDriver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return self.capability  # Triton keeps one cache per device.

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def compile_case(op, dim, width, depth, large_batch, capability, precision):
    """Return a report on each distinct kernel that `op`, an op or an algorithm, would launch."""
    reports = []

    def compile_kernel(kernel, grid, *arguments, **options):
        with contextlib.redirect_stdout(io.StringIO()) as ptxas_log:
            compiled = kernel.warmup(*arguments, grid=grid, **options)
        if compiled.hash not in reports_by_hash:
            reports_by_hash[compiled.hash] = build_report(compiled, ptxas_log.getvalue())
        if reports_by_hash[compiled.hash] not in reports:
            reports.append(reports_by_hash[compiled.hash])

    triton.runtime.driver.set_active(MockDriver(capability))
    head, context = EnergyHead(dim, width, depth), torch.zeros(3, depth, width)
    inputs = head.first, head.hidden, head.readout, context, torch.zeros(3, 5, dim)
    with (
        patch.object(triton.JITFunction, "__getitem__", lambda *key: partial(compile_kernel, *key)),
        patch.object(tiles, "LARGE_BATCH_THRESHOLD", 0 if large_batch else sys.maxsize),
        emulate_gpu(capability),
        gpu.precision(precision),
    ):
        if op == "langevin":
            schedule, seed, tilt_and_bounds = torch.ones(2, 2), torch.tensor(0), torch.ones(3, dim)
            native.langevin(*inputs, schedule, seed, *[tilt_and_bounds] * 3, None, 1.0, False)
        elif op == "infonce":
            native.infonce(*inputs, True)
        else:
            train_and_act(op, dim, width)
    return reports


def build_report(compiled, ptxas_log):
    return dict(
        name=compiled.name,
        shared_bytes=compiled.metadata.shared,
        registers=int(re.search(r"Used (\d+) registers", ptxas_log)[1]),
        spill_bytes=int(re.search(r"(\d+) bytes spill stores", ptxas_log)[1]),
        mma_instructions=sorted(set(re.findall(r"\b(wgmma|mma)\.\w*sync", compiled.asm["ptx"]))),
    )


def train_and_act(algorithm, dim, width):
    """Reach every kernel of an algorithm. No kernel runs, so only the shapes are meaningful."""
    model = get_algorithm_class(algorithm)(
        17, dim - 1, action_bounds=(-1, 1), width=width, backend="triton"
    )
    optimizer = ClippedAdam([list(model.parameters())], 1.0, "triton")
    model.preprocessor.is_calibrated = True
    observations, actions = torch.zeros(256, 17), torch.zeros(256, dim - 1)
    # Index outputs, which no kernel fills here, must be in range.
    with patch.object(torch.Tensor, "new_empty", torch.Tensor.new_zeros):
        model(observations, actions, torch.zeros(256)).backward()
    optimizer.step()
    model.act(observations[0])


if __name__ == "__main__":
    triton.knobs.nvidia.dump_ptxas_log = triton.knobs.compilation.always_compile = True
    for line in sys.stdin:
        try:
            response = compile_case(*json.loads(line))
        except Exception:  # The remaining cases still need a response.
            response = traceback.format_exc()
        print(json.dumps(response), flush=True)
