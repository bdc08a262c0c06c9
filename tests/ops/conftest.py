import functools
from typing import NamedTuple

import cross_builds
import pytest
import torch

from rvs_fast.ops import cpu, gpu
from tests.support import triton_forms


class BackendUnderTest(NamedTuple):
    """The value of `backend=`, and the device that its tensors must be on."""

    backend: str
    device: str = "cpu"


CROSS_BUILDS = [("haswell", "avx2"), ("nehalem", "portable"), ("arm", "neon")] + [
    (build, isa) for build in ("sanitized", "clang") for isa in cpu.INSTRUCTION_SETS
]
CPU_BUILDS = [pytest.param((None, isa), id=isa) for isa in cpu.INSTRUCTION_SETS] + [
    pytest.param(pair, id="-".join(pair), marks=pytest.mark.slow) for pair in CROSS_BUILDS
]


@pytest.fixture(params=CPU_BUILDS)
def cpu_kernels(request, monkeypatch):
    """Each instruction set in turn; among the slow checks, also emulated and sanitized builds."""
    yield from use_cpu_build(*request.param, monkeypatch)


def use_cpu_build(build, isa, monkeypatch):
    if build:
        cross_builds.get_runner_command(build)
        monkeypatch.setattr(
            cpu, "run_kernel", functools.partial(cross_builds.run_kernel, build, isa)
        )
    with cpu.force(isa=None if build else isa):
        yield BackendUnderTest("cpu")


TRITON_FORMS = [pytest.param(("triton", form), id=f"triton-{form}") for form in triton_forms.FORMS]


@pytest.fixture(params=CPU_BUILDS + TRITON_FORMS)
def kernels(request, monkeypatch):
    """Every back end, with float32 matmuls, so that all meet the same tolerances."""
    build, variant = request.param
    if build != "triton":
        yield from use_cpu_build(build, variant, monkeypatch)
        return
    device = request.getfixturevalue("triton_device")
    if variant == "resident" and device == "cuda":
        pytest.skip("a GPU never selects the resident form with float32 matmuls")
    triton_forms.force_form(variant, device, monkeypatch)
    with gpu.precision("fp32"):
        yield BackendUnderTest("triton", device)


@pytest.fixture(params=[*CPU_BUILDS, pytest.param(("triton", None), id="triton")])
def small_kernels(request, monkeypatch):
    """Every back end, for the ops that have one form. Tensors are made on its device."""
    if request.param[0] != "triton":
        yield from use_cpu_build(*request.param, monkeypatch)
        return
    device = request.getfixturevalue("triton_device")
    with torch.device(device):
        yield BackendUnderTest("triton", device)


@pytest.fixture(autouse=True)
def poison_outputs(monkeypatch):
    """Fill new tensors with NaN or −1, so that an element that no kernel writes fails its test."""
    allocate = torch.Tensor.new_empty

    def new_empty(self, *args, **options):
        tensor = allocate(self, *args, **options)
        return tensor.fill_(torch.nan if tensor.is_floating_point() else -1)

    monkeypatch.setattr(torch.Tensor, "new_empty", new_empty)
