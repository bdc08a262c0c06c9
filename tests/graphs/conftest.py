from unittest.mock import Mock

import pytest

from rvs_fast import graphs


@pytest.fixture
def captured_devices(monkeypatch):
    """A list that receives the device of each successful capture."""
    devices, capture = [], graphs.capture

    def record_capture(function, device, *constants):
        replay = capture(function, device, *constants)
        devices.append(device)
        return replay

    monkeypatch.setattr(graphs, "capture", record_capture)
    return devices


@pytest.fixture
def mock_capture(monkeypatch):
    """Wraps `graphs.capture`, and records failed attempts too."""
    monkeypatch.setattr(graphs, "capture", Mock(wraps=graphs.capture))
    return graphs.capture
