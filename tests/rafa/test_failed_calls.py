"""Truncated replies, refused prompts, list-valued content, and the rerun of failed tasks."""

import itertools
import json

import pytest
from chat_server import (
    get_prompt_section,
    get_prompt_type,
    make_completion,
    make_error_response,
    respond_optimally,
)

from rvs_fast import rafa
from rvs_fast.cli.main import main

PUZZLE = "4 5 6 10"
REASONING = "<think>\nTry this:\n4 * 6 = 24\nNo, that leaves 5 and 10 unused. Instead"


def run_puzzles(output_directory, model, puzzles=(PUZZLE,), **overrides):
    tasks = map(rafa.Game24, puzzles)
    return rafa.run(tasks, model, out=output_directory, progress=False, **overrides)


@pytest.mark.parametrize(
    ("content", "finish_reason"),
    [
        (REASONING, "length"),
        (REASONING, None),
        (REASONING, "stop"),
        (f"<think>First attempt.</think>\n{REASONING}", "stop"),
        # Some chat templates put the opening tag in the prompt.
        (REASONING.removeprefix("<think>"), "length"),
        ("4 * 5 = 2", "length"),
        ("4 * 5 = 2", "model_length"),
        ("4 * 5 = 2", "content_filter"),
        ([{"type": "text", "text": "4 * 5 = 2"}], "length"),
    ],
)
def test_truncated_reply_is_not_parsed_as_an_action(server, content, finish_reason):
    server.respond = lambda prompt: make_completion(content, finish_reason)
    result = rafa.solve(rafa.Game24(PUZZLE), server.make_model(), steps=2)
    assert result.interactions == []
    assert (result.calls, result.failures) == (2, 2)


def test_truncated_reply_is_not_parsed_as_a_value(server):
    def respond(prompt):
        if get_prompt_type(prompt) == "propose":
            return "4 * 6 = 24\n4 * 5 = 20"
        if get_prompt_type(prompt) == "predict":
            return respond_optimally(prompt)
        if get_prompt_section(prompt, "State") == "5 10 24":
            return make_completion("To be sure I check each pair, and", "length")
        return "likely"

    server.respond = respond
    result = rafa.solve(rafa.Game24(PUZZLE), server.make_model(), steps=1, depth=1)
    assert [interaction.action for interaction in result.interactions] == ["4 * 5 = 20"]
    assert result.failures == 3


@pytest.mark.parametrize("has_reasoning", [False, True])
def test_text_parts_of_list_valued_content_are_joined(server, has_reasoning):
    def respond(prompt):
        reply = respond_optimally(prompt)
        parts = [{"type": "text", "text": text} for text in (reply[:-3], reply[-3:])]
        reasoning = [
            {"type": "thinking", "thinking": [{"type": "text", "text": "\n9 + 9 = 18\n"}]},
            {"type": "reasoning", "text": "\n9 + 9 = 18\n"},
        ]
        return reasoning + parts if has_reasoning else parts

    server.respond = respond
    result = rafa.solve(rafa.Game24(PUZZLE), server.make_model())
    assert (result.solved, len(result.interactions), result.failures) == (True, 3, 0)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (make_completion(REASONING, "length"), "finish_reason='length'"),
        (make_completion(None, "stop"), "unparsable reply"),
    ],
)
def test_task_whose_calls_all_fail_is_rerun(server, tmp_path, reply, cause):
    server.respond = lambda prompt: reply
    first_results = run_puzzles(tmp_path, server.make_model())
    server.respond = respond_optimally
    assert run_puzzles(tmp_path, server.make_model()).solved == 1
    assert rafa.load_results(tmp_path).solved == 1
    assert (first_results.results[0].calls, first_results.results[0].failures) == (20, 20)
    assert " failed |" in str(first_results)
    assert f"{cause} (20)" in str(first_results)


@pytest.mark.parametrize(
    "is_truncated",
    [
        lambda prompt: get_prompt_type(prompt) == "value",
        lambda prompt: (
            "What you have learned" in prompt and len(get_prompt_section(prompt, "State")) < 8
        ),
    ],
    ids=["every value call", "only the last search"],
)
def test_task_that_is_unsolved_after_some_failed_calls_is_rerun(server, tmp_path, is_truncated):
    def respond(prompt):
        if is_truncated(prompt):
            return make_completion("", "length")
        if get_prompt_type(prompt) == "propose" and "What you have learned" not in prompt:
            return "4 * 6 = 24"
        return respond_optimally(prompt)

    server.respond = respond
    (result,) = run_puzzles(tmp_path, server.make_model(), steps=3, depth=1).results
    assert not result.solved
    assert 0 < result.failures < result.calls
    server.respond = respond_optimally
    assert run_puzzles(tmp_path, server.make_model(), steps=3, depth=1).solved == 1


def test_unsolved_task_with_one_failed_call_is_not_rerun(server, tmp_path):
    call_indices = itertools.count()
    server.respond = lambda prompt: "" if next(call_indices) == 4 else respond_optimally(prompt)
    results = run_puzzles(tmp_path, server.make_model(), steps=1, depth=1)
    assert (results.solved, results.results[0].failures) == (0, 1)
    server.requests.clear()
    assert run_puzzles(tmp_path, server.make_model(), steps=1, depth=1) == results
    assert server.requests == []


def test_failed_task_in_a_record_without_the_optional_keys_is_rerun(server, tmp_path):
    server.respond = lambda prompt: ""
    run_puzzles(tmp_path, server.make_model())
    (path,) = tmp_path.glob("tasks/*.json")
    result = dict(task=PUZZLE, outcome="unsolved", trials=1, calls=20, failures=20)
    result |= dict(interactions=[], reflections=[])
    path.write_text(json.dumps({"setup": json.loads(path.read_text())["setup"], "result": result}))
    server.respond = respond_optimally
    assert run_puzzles(tmp_path, server.make_model()).solved == 1


def test_command_reports_failed_tasks_and_reruns_them_with_more_tokens(server, tmp_path, capsys):
    def respond(prompt):
        if server.requests[-1]["max_tokens"] < 4096:
            return make_completion(REASONING, "length")
        return respond_optimally(prompt)

    server.respond = respond
    command = ["rafa", "--numbers", PUZZLE, "--out", str(tmp_path), "--base-url", server.url]
    assert main([*command, "--model", "mock"]) == 1
    assert "--max-tokens" in capsys.readouterr().err
    assert main([*command, "--model", "other"]) == 1
    assert "model='mock', not 'other'" in capsys.readouterr().err
    assert main([*command, "--model", "mock", "--max-tokens", "4096"]) == 0
    results = rafa.load_results(tmp_path)
    assert (results.solved, results.setup["request"]) == (1, {"max_tokens": 4096})
    assert main([*command, "--model", "mock"]) == 1
    assert "request={'max_tokens': 4096}" in capsys.readouterr().err


@pytest.mark.parametrize(("status", "concurrency"), [(400, 1), (422, 4)])
def test_persistent_refusals_stop_the_run_and_keep_finished_tasks(
    server, tmp_path, status, concurrency
):
    def respond(prompt):
        if any("3 3 8 8" in earlier_prompt for earlier_prompt in server.prompts):
            return make_error_response(status, "credit exhausted")
        return respond_optimally(prompt)

    server.respond = respond
    puzzles = [PUZZLE, "3 3 8 8", "1 2 3 4"]
    with pytest.raises(rafa.ServerError, match=f"{status}: 'credit exhausted'"):
        run_puzzles(tmp_path, server.make_model(concurrency), puzzles)
    assert [result.task for result in rafa.load_results(tmp_path).results] == [PUZZLE]
    server.respond = respond_optimally
    assert run_puzzles(tmp_path, server.make_model(concurrency), puzzles).solved == 3


def test_refusals_of_one_task_do_not_stop_the_other_tasks(server, tmp_path):
    server.respond = lambda prompt: (
        make_error_response(400) if "3 3 8 8" in prompt else respond_optimally(prompt)
    )
    puzzles = [PUZZLE, "3 3 8 8", "1 2 3 4"]
    results = run_puzzles(tmp_path, server.make_model(), puzzles)
    assert [result.solved for result in results.results] == [True, False, True]
    server.respond = respond_optimally
    assert run_puzzles(tmp_path, server.make_model(), puzzles).solved == 3
    assert "status 400 (20)" in str(results)


def test_rerun_of_a_refused_task_does_not_block_new_tasks(server, tmp_path):
    def respond(prompt):
        return make_error_response(400) if "3 3 8 8" in prompt else respond_optimally(prompt)

    server.respond = respond
    run_puzzles(tmp_path, server.make_model(), [PUZZLE, "3 3 8 8"], steps=3)
    results = run_puzzles(tmp_path, server.make_model(), [PUZZLE, "3 3 8 8", "1 2 3 4"], steps=3)
    assert [result.solved for result in results.results] == [True, False, True]
