import os
import re

import pytest
import torch

from rvs_fast.graphs import cpu_graph
from tests.support.triton_interpreter import interpret_kernels

# Triton reads this variable on import, which torch.compile can trigger in any test.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# Limit each xdist worker, and its subprocesses, to one thread.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "slow_when_interpreted(pattern): `slow` if there is no GPU, so that Triton's interpreter "
        "runs the kernels. With a regular expression, only the parameter IDs that contain a match.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    if torch.cuda.is_available():
        return
    for item in items:
        marker = item.get_closest_marker("slow_when_interpreted")
        if marker and (not marker.args or re.search(marker.args[0], item.callspec.id)):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def threads():
    """`threads(n)` sets torch's thread count until the test ends."""
    previous_count = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(previous_count)


@pytest.fixture
def triton_device():
    """The device for Triton kernels: the GPU, or else the CPU under Triton's interpreter."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        yield "cuda"
    else:
        with interpret_kernels():
            yield "cpu"


@pytest.fixture
def captures(monkeypatch):
    """A list that receives each CPU graph that is captured."""
    replays, capture = [], cpu_graph.capture

    def record_capture(*arguments):
        replays.append(capture(*arguments))
        return replays[-1]

    monkeypatch.setattr(cpu_graph, "capture", record_capture)
    return replays
