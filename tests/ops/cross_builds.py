"""Builds of the kernels that run in a subprocess: for other CPUs, compilers and sanitizers."""

import functools
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).resolve().parents[2]
ARM_OPTIONS = (
    "-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_EXE_LINKER_FLAGS=-static"
)
SANITIZE = "-DCMAKE_CXX_FLAGS=-fsanitize=address,undefined -fno-sanitize-recover=all"
NO_OPENMP = "-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON"

# Compiler, CMake options, and the emulator's command line.
BUILDS = {
    "haswell": ("g++", [], ["qemu-x86_64", "-cpu", "Haswell"]),
    "nehalem": ("g++", [], ["qemu-x86_64", "-cpu", "Nehalem"]),
    "arm": ("aarch64-linux-gnu-g++", [*ARM_OPTIONS.split(), NO_OPENMP], ["qemu-aarch64"]),
    "sanitized": ("g++", [SANITIZE, "-DCMAKE_CXX_FLAGS_RELEASE=-O1"], []),
    "clang": ("clang++", [NO_OPENMP], []),
}


def get_runner_command(build):
    """Return the command that starts the runner, compiling it on first use."""
    compiler, options, emulator = BUILDS[build]
    for program in ("cmake", compiler, *emulator[:1]):
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")
    return [*emulator, Path(_compile_runner(compiler, *options).name) / "runner"]


@functools.cache
def _compile_runner(compiler, *options):
    directory = tempfile.TemporaryDirectory()
    base_options = [
        "-DRVS_FAST_RUNNER=ON",
        "-DCMAKE_BUILD_TYPE=Release",
        "-S",
        ROOT,
        "-B",
        directory.name,
    ]
    subprocess.run(
        ["cmake", *base_options, f"-DCMAKE_CXX_COMPILER={compiler}", *options], check=True
    )
    subprocess.run(["cmake", "--build", directory.name, "-j2"], check=True)
    return directory


def run_kernel(build, isa, kernel, **fields):
    """Replace `cpu.run_kernel`, passing the fields through files."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        arrays = {
            key: value.detach().numpy() for key, value in fields.items() if torch.is_tensor(value)
        }
        for field, value in fields.items():
            if field in arrays:
                (directory / field).write_bytes(arrays[field].tobytes())
            elif value is not None:  # std::ifstream parses neither "inf" nor "True".
                (directory / field).write_text(str(min(value, 1e300) + 0))
        arguments = [kernel, isa, str(torch.get_num_threads()), directory]
        result = subprocess.run(
            [*get_runner_command(build), *arguments], capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        for field, array in arrays.items():
            array.reshape(-1).view("u1").data[:] = (directory / field).read_bytes()
    return result.stdout == "1"
