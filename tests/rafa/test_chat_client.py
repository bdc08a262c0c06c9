"""The chat client against correct, unreachable, slow and malformed mock servers."""

import logging
import socket
import threading
import traceback

import pytest
from chat_server import (
    API_KEY,
    RawResponse,
    get_prompt_section,
    get_prompt_type,
    make_error_response,
    respond_optimally,
)

from rvs_fast import rafa

pytest.importorskip("openai")


def request_reply(chat):
    return chat.request_completion("rules", "question", 0.5)


def solve_puzzle(model, **overrides):
    return rafa.solve(rafa.Game24("4 5 6 10"), model, **overrides)


def test_optimal_model_solves_in_three_moves_without_duplicate_queries(server):
    result = solve_puzzle(server.make_model(concurrency=4))
    assert (result.solved, len(result.interactions), result.failures) == (True, 3, 0)
    assert result.calls == len(server.requests)
    query_counts = {
        (get_prompt_type(prompt), server.prompts.count(prompt)) for prompt in server.prompts
    }
    assert query_counts == {("propose", 1), ("predict", 1), ("value", 3)}


def test_feedback_is_in_every_prompt_type_and_rejected_move_is_not_repeated(server):
    def repeat_rejected_move(prompt):
        if (
            get_prompt_type(prompt) == "propose"
            and get_prompt_section(prompt, "State") == "4 5 6 10"
        ):
            return "4 * 6 = 24" + ("\n4 * 5 = 20" if "unreachable" in prompt else "")
        return "sure" if get_prompt_type(prompt) == "value" else respond_optimally(prompt)

    server.respond = repeat_rejected_move
    result = solve_puzzle(server.make_model(), depth=1, steps=2)
    assert [(i.action, i.rejected) for i in result.interactions] == [
        ("4 * 6 = 24", True),
        ("4 * 5 = 20", False),
    ]
    prompt_types = {
        get_prompt_type(prompt) for prompt in server.prompts if "4 * 6 = 24 is impossible" in prompt
    }
    assert prompt_types == {"propose", "predict", "value"}


def test_custom_task_requires_only_name_rules_reset_and_step(server):
    class Door(rafa.Task):
        name, rules = "door", "Open the door."

        def reset(self):
            return rafa.State("It is shut.", actions=("push", "pull"))

        def step(self, action):
            if action == "pull":
                return rafa.Outcome(rafa.State("It is open.", won=True))
            return rafa.Outcome(self.reset(), "It has a handle.", rejected=True)

    replies = {"propose": "<think>\npull\n</think>- kick\n- Push.\n- `pull`", "value": "50%"}
    server.respond = lambda prompt: replies.get(get_prompt_type(prompt), "It is open.")
    result = rafa.solve(Door(), server.make_model())
    assert [interaction.action for interaction in result.interactions] == ["push", "pull"]
    assert result.solved
    assert "'push' was rejected. It has a handle." in server.prompts[-1]
    assert server.requests[0]["messages"][0] == {"role": "system", "content": Door.rules}


def test_calls_at_one_depth_run_concurrently(server):
    barrier = threading.Barrier(2, timeout=30)

    def respond_in_pairs(prompt):
        if get_prompt_type(prompt) != "propose":
            barrier.wait()
        return respond_optimally(prompt)

    server.respond = respond_in_pairs
    result = solve_puzzle(server.make_model(concurrency=2), depth=1, steps=1)
    assert (result.calls, barrier.broken) == (1 + 2 + 2 * 3, False)


def test_concurrent_calls_do_not_exceed_max_calls(server):
    result = solve_puzzle(server.make_model(concurrency=8), max_calls=6)
    assert (result.outcome, result.calls, len(server.requests)) == ("out of calls", 6, 6)


def test_request_fields_can_be_added_and_removed(server):
    server.respond = str.upper
    assert request_reply(server.make_chat(request={"max_tokens": None, "top_p": 0.9})) == "QUESTION"
    del server.requests[0]["messages"]
    assert server.requests == [{"model": "mock", "temperature": 0.5, "top_p": 0.9}]


def test_connection_error_names_the_url():
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}/v1"
        with pytest.raises(rafa.ServerError, match=f"{url} cannot be reached.*refused"):
            solve_puzzle(rafa.LanguageModel(rafa.Chat(url, "mock", retries=0)))


@pytest.mark.parametrize("delay_mode", ["no_headers", "no_body", "slow_body"])
def test_slow_server_times_out(server, delay_mode):
    def generate_body():
        while not server.stop_event.wait(0.01):
            yield b" " if delay_mode == "slow_body" else b""

    server.respond = lambda prompt: (
        server.stop_event.wait() if delay_mode == "no_headers" else RawResponse(generate_body())
    )
    with pytest.raises(rafa.ServerError, match=r"timeout of 0\.2 s"):
        request_reply(server.make_chat(timeout=0.2))


def test_statuses_429_and_503_are_retried(server):
    replies = iter(
        [
            make_error_response(429),
            make_error_response(503),
            "at last",
            make_error_response(503),
            make_error_response(503, "still"),
        ]
    )
    server.respond = lambda prompt: next(replies)
    assert request_reply(server.make_chat(retries=2)) == "at last"
    with pytest.raises(rafa.ServerError, match="503: 'still'"):
        request_reply(server.make_chat(retries=1))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (RawResponse(b"<html>\x1b[2J\xff"), "chat completion: '<html>"),
        (RawResponse(b'{"choices": []}'), "chat completion"),
        (RawResponse(b'{"choices": [{"message": 1}]}'), "chat completion"),
        (RawResponse(b"[" * 100_000), "chat completion"),
        (RawResponse(b" " * 2**21), "exceeds"),
        (RawResponse(b"{", headers=(("Content-Length", "99"),)), "is incomplete"),
        (RawResponse(b"", 307, (("Location", "/elsewhere"),)), "307"),
        (make_error_response(404, "no such \x1b[2J model"), "404: 'no such"),
        (make_error_response(400, "unknown field"), "400: 'unknown field'"),
    ],
)
def test_invalid_response_raises_short_printable_error(server, reply, cause):
    server.respond = lambda prompt: reply
    with pytest.raises(rafa.ServerError, match=cause) as error_info:
        request_reply(server.make_chat())
    assert str(error_info.value).isprintable()
    assert len(str(error_info.value)) < 500
    assert len(server.requests) == 1


@pytest.mark.parametrize("reply", ["Colourless ideas sleep.", "", None, [1], "\ud800 \x00 1/0"])
def test_unparsable_reply_counts_as_failure_and_executes_no_action(server, reply):
    server.respond = lambda prompt: reply
    result = solve_puzzle(server.make_model(), steps=3)
    assert (result.outcome, result.calls, result.failures) == ("unsolved", 3, 3)
    assert result.interactions == []


def test_reply_is_not_evaluated_as_code(server, tmp_path):
    code = f"__import__('pathlib').Path('{tmp_path}/ran').touch()"
    server.respond = lambda prompt: f"{code}\n4 * 5 = 20 {code}\n4 + 5 = {code}"
    result = solve_puzzle(server.make_model(), steps=1)
    assert [interaction.action for interaction in result.interactions] == ["4 * 5 = 20"]
    assert not (tmp_path / "ran").exists()


def test_refused_prompt_counts_as_failure(server):
    server.respond = lambda prompt: (
        make_error_response(400)
        if get_prompt_type(prompt) == "value"
        else respond_optimally(prompt)
    )
    result = solve_puzzle(server.make_model(), depth=1, steps=1)
    assert (result.calls, result.failures, len(result.interactions)) == (9, 6, 1)


@pytest.mark.parametrize("key", [None, API_KEY])
def test_only_explicit_api_key_is_sent(server, monkeypatch, key):
    for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
        monkeypatch.setenv(f"OPENAI_{name}", "from-environment")
    monkeypatch.setenv(
        "OPENAI_CUSTOM_HEADERS", "authorization: from-environment\nX-Api-Key: from-environment"
    )
    server.respond = str.upper
    request_reply(server.make_chat(api_key=key))
    assert "from-environment" not in str(server.headers[0])
    assert server.headers[0]["Authorization"] == (key and f"Bearer {key}")


@pytest.mark.parametrize(
    "reply",
    [
        make_error_response(401, f"{API_KEY[:12]}***"),
        make_error_response(500, API_KEY),
        make_error_response(500, "." * 288 + API_KEY),
        RawResponse(API_KEY.encode()),
    ],
)
def test_echoed_api_key_is_absent_from_errors_and_logs(server, caplog, reply):
    caplog.set_level(logging.DEBUG)
    server.respond = lambda prompt: reply
    with pytest.raises(rafa.ServerError) as error_info:
        request_reply(server.make_chat(api_key=API_KEY))
    assert caplog.text
    assert API_KEY[:12] not in "".join(traceback.format_exception(error_info.value)) + caplog.text


def test_api_key_in_reply_is_redacted(server):
    server.respond = lambda prompt: f"say {API_KEY}"
    assert request_reply(server.make_chat(api_key=API_KEY)) == "say [key]"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"base_url": "127.0.0.1:1"}, "must be an HTTP"),
        ({"base_url": None}, "must be an HTTP"),
        ({"base_url": "http://127.0.0.1:port"}, "must be an HTTP"),
        ({"base_url": f"http://me:{API_KEY}@127.0.0.1:1"}, "no password"),
        ({"base_url": f"http://127.0.0.1:1/v1?key={API_KEY}"}, "no password"),
        ({"api_key": f"{API_KEY}\n"}, "line break"),
        ({"model": ""}, "model"),
        ({"timeout": float("nan")}, "timeout"),
        ({"retries": -1}, "retries"),
        ({"request": [1]}, "request"),
    ],
)
def test_invalid_option_raises_without_quoting_api_key(server, options, cause):
    with pytest.raises(ValueError, match=cause) as error_info:
        rafa.Chat(**{"base_url": server.url, "model": "mock"} | options)
    assert API_KEY not in str(error_info.value)
