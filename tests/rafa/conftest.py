import subprocess
import sys
import threading
from pathlib import Path

import pytest
from chat_server import ChatServer


@pytest.fixture(autouse=True)
def _disable_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server():
    pytest.importorskip("openai")
    with ChatServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.stop_event.set()
        server.shutdown()


@pytest.fixture(scope="session")
def games_directory(tmp_path_factory):
    """A directory with two generated TextWorld games."""
    pytest.importorskip("textworld")
    directory = tmp_path_factory.mktemp("games")
    command = [Path(sys.executable).with_name("tw-make"), "custom", "--world-size", "3"]
    command += ["--nb-objects", "6", "--quest-length", "3"]
    for seed in "12":
        output_path = directory / f"game{seed}.z8"
        subprocess.run([*command, "--seed", seed, "--output", output_path], check=True)
    return directory
