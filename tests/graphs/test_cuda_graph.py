"""Stream ownership and failure recovery, on a mock of torch 2.11's CUDA graph API.

The mock has the faults that the code works around: resetting a graph frees its stream's cuBLAS
workspace, and an invalidated capture leaves the generator, allocator and stream unrestored.
"""

import itertools
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch

from rvs_fast import graphs
from rvs_fast.graphs import cuda_graph

DEVICE = torch.device("cuda", 0)


class MockCuda:
    def __init__(self):
        self.stream_handles, self.pool_handles = itertools.count(1), itertools.count(1)
        self.stream_flags, self.workspaces, self.recording_pools = [], {}, set()
        self.current_stream, self.sync_debug_mode = 0, 0
        self.is_generator_capturing = self.is_capture_invalid = False

    def create_stream(self, handle, flags):
        handle._obj.value = next(self.stream_handles)
        self.stream_flags.append(flags)
        return 0

    def create_graph(self):
        graph = SimpleNamespace(stream=None)

        def replay():
            assert self.workspaces.get(graph.stream) is graph.workspace, "freed workspace"

        graph.replay, graph.reset = replay, lambda: self.workspaces.pop(graph.stream, None)
        return graph

    @contextmanager
    def use_stream(self, stream):
        previous, self.current_stream = self.current_stream, stream
        try:
            yield
        finally:
            self.current_stream = previous

    @contextmanager
    def capture(self, graph, pool, stream, capture_error_mode):
        previous, self.current_stream = self.current_stream, stream
        self.is_generator_capturing, self.is_capture_invalid = True, False
        self.recording_pools.add(pool)
        graph.stream, graph.workspace = stream, self.workspaces.setdefault(stream, object())
        try:
            yield
        finally:
            if self.is_capture_invalid:
                raise RuntimeError("operation failed due to a previous error during capture")
            self.recording_pools.remove(pool)
            self.is_generator_capturing, self.current_stream = False, previous

    def end_allocation(self, device_index, pool):
        if pool not in self.recording_pools:
            raise RuntimeError("not currently recording to mempool_id")
        self.recording_pools.remove(pool)


@pytest.fixture
def cuda(monkeypatch):
    mock = MockCuda()
    api = SimpleNamespace(
        CUDAGraph=mock.create_graph,
        ExternalStream=lambda handle, device: handle,
        device=nullcontext,
        graph=mock.capture,
        graph_pool_handle=lambda: next(mock.pool_handles),
        stream=mock.use_stream,
        synchronize=lambda device: None,
        get_sync_debug_mode=lambda: mock.sync_debug_mode,
        set_sync_debug_mode=lambda mode: setattr(mock, "sync_debug_mode", mode),
    )
    private_api = SimpleNamespace(_cuda_endAllocateToPool=mock.end_allocation)
    mock_torch = SimpleNamespace(cuda=api, _C=private_api, zeros=lambda size, device: None)
    driver = SimpleNamespace(cuStreamCreate=mock.create_stream)
    monkeypatch.setattr(cuda_graph, "torch", mock_torch)
    monkeypatch.setattr(cuda_graph.ctypes, "CDLL", lambda name: driver)
    monkeypatch.setattr(cuda_graph, "_idle_streams", defaultdict(list))
    return mock


@pytest.mark.parametrize("cache_size", [1, 8, 40])
def test_destroying_a_graph_keeps_the_workspaces_of_live_graphs(cuda, cache_size):
    training_replay, acting_replays = graphs.capture(lambda: "loss", DEVICE), []
    for index in range(100):
        acting_replays = [*acting_replays, graphs.capture(lambda i=index: i, DEVICE)][-cache_size:]
        assert training_replay() == "loss"
        assert [replay() for replay in acting_replays][-1] == index
    # Streams are reused, and all are non-blocking.
    assert cuda.stream_flags == [1] * (cache_size + 2)


@pytest.mark.parametrize("is_invalidated", [True, False], ids=["invalidated", "python-error"])
def test_failed_capture_leaves_torch_usable(cuda, is_invalidated):
    def function():
        # A synchronization on another thread invalidates a capture without raising in this one.
        cuda.is_capture_invalid = is_invalidated
        if not is_invalidated:
            raise RuntimeError("error during capture")

    live_replay = graphs.capture(lambda: "live", DEVICE)
    with pytest.raises(RuntimeError, match="during capture"):
        graphs.capture(function, DEVICE)
    assert not cuda.is_generator_capturing
    assert (cuda.recording_pools, cuda.current_stream) == (set(), 0)
    assert (live_replay(), graphs.capture(lambda: "new", DEVICE)()) == ("live", "new")


def test_warm_up_detects_synchronization_inside_an_operator(cuda):
    def function():
        if cuda.sync_debug_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")

    with pytest.raises(graphs.CaptureError, match="synchronizing CUDA operation"):
        graphs.warm_up(function, DEVICE)
    assert cuda.sync_debug_mode == 0
