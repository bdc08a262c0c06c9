"""End-to-end tests against SmolLM2-135M-Instruct in llama.cpp. They do not require a solution."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
from chat_server import API_KEY

from rvs_fast import rafa

pytestmark = pytest.mark.slow


def is_server_ready(port):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    executable, weights_directory = shutil.which("llama-server"), os.environ.get("RVS_FAST_SMOLLM2")
    if not executable or not weights_directory:
        pytest.skip("requires llama-server, and SmolLM2-135M-Instruct in $RVS_FAST_SMOLLM2")
    pytest.importorskip("openai")
    pytest.importorskip("gguf")
    from smollm2_gguf import convert_to_gguf

    directory = tmp_path_factory.mktemp("llama")
    model_path, log_path = directory / "model.gguf", directory / "log"
    convert_to_gguf(Path(weights_directory), model_path)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    command = [executable, "--model", model_path, "--host", "127.0.0.1", "--port", str(port)]
    command += ["--api-key", API_KEY, "--threads", "1", "--parallel", "2", "--ctx-size", "4096"]
    with log_path.open("w") as output:
        # No --seed, because a repeated prompt would then get the same unparsable reply.
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        for _ in range(1200):
            if is_server_ready(port) or process.poll() is not None:
                break
            time.sleep(0.1)
        assert process.poll() is None, log_path.read_text(errors="replace")
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()
        model_path.unlink()


@pytest.fixture
def chat(url):
    return rafa.Chat(url, "SmolLM2-135M-Instruct", api_key=API_KEY, max_tokens=256)


def test_reply_is_correct_and_context_overflow_raises_call_error(chat):
    assert "Paris" in chat.request_completion("Be brief.", "What is the capital of France?", 0)
    with pytest.raises(rafa.CallError, match="status 400"):
        chat.request_completion("Be brief.", "word " * 5000, 0)


def test_invalid_api_key_raises_server_error(url):
    with pytest.raises(rafa.ServerError, match="401: it refused the API key"):
        rafa.Chat(url, "any", api_key="wrong").request_completion("Be brief.", "Hello", 0)


def test_three_puzzles_finish_within_max_calls(chat, tmp_path):
    results = rafa.run(
        rafa.Game24.sample(3), rafa.LanguageModel(chat, 2), out=tmp_path, max_calls=20
    )
    print(results)
    assert len(rafa.load_results(tmp_path).results) == 3
    assert all(0 < result.calls <= 20 for result in results.results)
    assert any(result.failures < result.calls for result in results.results)


def test_text_game_finishes_within_max_calls(chat, games_directory):
    game = rafa.TextGame(games_directory / "game1.z8")
    result = rafa.solve(game, rafa.LanguageModel(chat, 2), max_calls=8)
    print(result)
    assert 0 < result.calls <= 8
