"""CUDA graph capture: one dedicated stream for each live graph, and recovery from failure.

In some torch releases, destroying a graph frees the cuBLAS workspace of its capture stream
(pytorch#193402), which any other graph captured on that stream still reads. `torch.cuda.Stream()`
cycles through a process-wide pool of 32, so capture streams come from the CUDA driver instead.
"""

import ctypes
import gc
import threading
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from rvs_fast.graphs.guards import CaptureError
from rvs_fast.ops import gpu

# A blocking stream would make any use of the default stream during a capture an error.
_CU_STREAM_NON_BLOCKING = 1

capture_lock = threading.RLock()
_idle_streams: defaultdict[torch.device, list[torch.cuda.Stream]] = defaultdict(list)
# After a failed capture, torch 2.11's pinned-memory allocator keeps a pointer to the graph object.
_failed_graphs: list[torch.cuda.CUDAGraph] = []


def get_capture_blocker(device: torch.device) -> str | None:
    """Return why no capture may start on `device` at this moment, or None if one may."""
    if gpu.is_gpu(device) and (thread := find_concurrent_thread()):
        return f"thread {thread.name!r} is running, and its CUDA calls could fail during a capture"
    return None


def warm_up(function: Callable[[], object], device: torch.device) -> None:
    """Run `function` before a CUDA capture, which is cheaper to avoid than to recover from.

    Args:
        function: The function to capture. It runs twice on a GPU, first to compile and check its
            kernels, and not at all on a CPU.
        device: The device that it runs on.

    Raises:
        CaptureError: If `function` synchronizes with the host or copies from pageable host memory.
    """
    if not gpu.is_gpu(device):
        return
    guard = forbid_synchronization() if device.type == "cuda" else nullcontext()
    with capture_lock:
        function()
        with guard, _HostSyncDetector() as detector:
            function()
    if detector.hazards:
        raise CaptureError(detector.hazards[0])


def capture(function: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    """Capture the kernels that `function` launches, without running them.

    Args:
        function: The function to capture. The caller keeps alive every tensor that it reads.
        device: The CUDA device that it runs on.

    Returns:
        A function that replays the graph and returns the result of `function`, refilled in place.

    Raises:
        Exception: Whatever `function` or the capture raised. Eager execution remains possible.
    """
    with capture_lock, torch.cuda.device(device), _disable_garbage_collection():
        idle_streams = _idle_streams[device]
        stream = idle_streams.pop() if idle_streams else _create_stream(device)
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        try:
            result = _record_graph(graph, function, stream, pool)
        except BaseException:
            _recover_from_failure(graph, stream, pool, device)
            idle_streams.append(stream)
            raise

    def replay() -> Any:
        graph.replay()
        return result

    weakref.finalize(replay, _release_stream, graph, stream, idle_streams).atexit = False
    return replay


def find_concurrent_thread() -> threading.Thread | None:
    """Return another running application thread, or None.

    During a capture, `torch.cuda.synchronize` on another thread raises there and invalidates the
    capture, as does a CUDA random draw on torch 2.11. Daemon threads are ignored: progress bars,
    loggers and notebook kernels always have some.
    """
    current = threading.current_thread()
    others = (thread for thread in threading.enumerate() if thread is not current)
    return next((thread for thread in others if not thread.daemon and thread.is_alive()), None)


@contextmanager
def forbid_synchronization() -> Iterator[None]:
    """Raise `CaptureError` if an operator waits for the GPU, even inside ATen's own code."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # torch warns that the mode is a prototype.
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        raise CaptureError(f"the warm-up failed with synchronization disabled: {error}") from error
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)


def _create_stream(device: torch.device) -> torch.cuda.Stream:
    torch.cuda.synchronize(device)  # Binds the device's primary context to this thread.
    handle = ctypes.c_void_p()
    driver = ctypes.CDLL("libcuda.so.1")
    if status := driver.cuStreamCreate(ctypes.byref(handle), _CU_STREAM_NON_BLOCKING):
        raise CaptureError(f"cuStreamCreate returned error code {status}")
    return torch.cuda.ExternalStream(handle.value, device)


def _record_graph(
    graph: torch.cuda.CUDAGraph, function: Callable[[], Any], stream: torch.cuda.Stream, pool: Any
) -> Any:
    # The outer context restores the caller's stream, which `torch.cuda.graph` omits on some
    # errors. "thread_local" lets other threads allocate memory during the capture.
    with (
        torch.cuda.stream(stream),
        torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"),
    ):
        return function()


def _recover_from_failure(
    graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream, pool: Any, device: torch.device
) -> None:
    """Take the allocator and the default generator out of capture mode, as torch 2.11 does not."""
    graph.reset()
    _failed_graphs.append(graph)
    with suppress(RuntimeError):  # Raised if torch has already ended the allocation.
        torch._C._cuda_endAllocateToPool(device.index, pool)
    # Only the end of a successful capture clears the generator's flag.
    trivial_graph = torch.cuda.CUDAGraph()
    _record_graph(trivial_graph, lambda: torch.zeros(1, device=device), stream, None)
    trivial_graph.reset()


def _release_stream(
    graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream, idle_streams: list[torch.cuda.Stream]
) -> None:
    graph.reset()  # Frees the stream's workspace before another graph can use the stream.
    idle_streams.append(stream)


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Destroying an old graph on the capturing thread would invalidate the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _HostSyncDetector(TorchDispatchMode):
    """Collects the operators that would synchronize with the host during a capture."""

    def __init__(self) -> None:
        super().__init__()
        self.hazards: list[str] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        if op is torch.ops.aten.lift_fresh.default:
            self.hazards.append(f"{op} creates a tensor from host memory")
        elif _synchronizes_with_host(op, args, result):
            self.hazards.append(f"{op} synchronizes the host with the GPU")
        return result


def _synchronizes_with_host(op: Any, args: tuple[Any, ...], result: Any) -> bool:
    aten = torch.ops.aten
    if op.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
        # A mask has a data-dependent size. A non-scalar index is first copied to the device.
        return any(
            index.dtype == torch.bool or (index.ndim and index.device != result.device)
            for index in args[1]
            if index is not None
        )
    if op.overloadpacket in (aten._to_copy, aten.copy_):
        return any(isinstance(arg, Tensor) and arg.device != result.device for arg in args)
    return torch.Tag.data_dependent_output in op.tags or torch.Tag.dynamic_output_shape in op.tags
