"""Runs the GPU code path on a CPU, through Triton's interpreter."""

import os
import threading
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from rvs_fast.ops import gpu


@contextmanager
def emulate_gpu(capability=90):
    """Make the package treat the CPU as a GPU of this compute capability."""
    with (
        patch.object(gpu, "DEVICE_TYPE", "cpu"),
        patch.object(gpu, "get_compute_capability", lambda device: capability),
    ):
        yield


@contextmanager
def interpret_kernels():
    """Emulate a GPU: Triton's interpreter runs the kernels, and CPU graphs replace CUDA graphs.

    Like a CUDA graph, a CPU graph freezes Python values and tensor addresses.
    """
    if os.environ.get("TRITON_INTERPRET") != "1":
        raise ValueError("Set TRITON_INTERPRET=1 in the environment before Triton is imported.")
    from triton.runtime import interpreter

    patch_tensor = interpreter._patch_lang_tensor
    run_grid, launch_lock = interpreter.GridExecutor.__call__, threading.Lock()

    def run_grid_with_lock(*arguments, **options):
        """The interpreter patches Triton globally during a launch, so launches must not overlap."""
        with launch_lock:
            return run_grid(*arguments, **options)

    def patch_tensor_with_index(tensor, scope):
        """Triton 3.6 calls int() on a one-element array, which NumPy 2.4 and later reject."""
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: self.handle.data.item())

    def create_dot(self, a, b, accumulator, precision, *rest):
        """As on tensor cores, TF32 drops 13 bits, and rounding is independent of the row index."""
        left, right = a.data, b.data
        if precision.name == "TF32" and left.dtype == np.float32:
            left, right = ((x.view(np.int32) & -(1 << 13)).view(np.float32) for x in (left, right))
        exact = left.astype(np.float64) @ right.astype(np.float64) + accumulator.data
        return interpreter.TensorHandle(exact.astype(np.float32), accumulator.dtype.scalar)

    with (
        patch.object(interpreter, "_patch_lang_tensor", patch_tensor_with_index),
        patch.object(interpreter.InterpreterBuilder, "create_dot", create_dot),
        patch.object(interpreter.GridExecutor, "__call__", run_grid_with_lock),
        np.errstate(all="ignore"),
        emulate_gpu(),
    ):
        yield
