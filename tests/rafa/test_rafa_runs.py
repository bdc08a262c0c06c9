"""Saving and resuming runs, and the `rafa` command."""

import subprocess
import sys

import pytest
from chat_server import API_KEY, make_error_response, respond_optimally

from rvs_fast import rafa
from rvs_fast.cli.main import main


def run_puzzles(output_directory, puzzle_count=3, model=None, **overrides):
    model = model or rafa.ScriptedModel()
    return rafa.run(
        rafa.Game24.sample(puzzle_count), model, out=output_directory, progress=False, **overrides
    )


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_resumed_run_matches_uninterrupted_run(tmp_path):
    class InterruptingModel(rafa.ScriptedModel):
        def estimate_value(self, context, state):
            if context.task.name == rafa.Game24.sample(3)[2].name:
                raise KeyboardInterrupt
            return super().estimate_value(context, state)

    with pytest.raises(KeyboardInterrupt):
        run_puzzles(tmp_path / "interrupted", model=InterruptingModel())
    assert len(rafa.load_results(tmp_path / "interrupted").results) == 2
    assert "of 2." in (tmp_path / "interrupted/results.md").read_text()
    (tmp_path / "interrupted/tasks/.0123456789abcdef.1a2b3c4d.draft.json").write_text("{")
    expected = run_puzzles(tmp_path / "expected")
    assert run_puzzles(tmp_path / "interrupted") == expected
    assert (tmp_path / "interrupted/results.md").read_text() == f"{expected}\n"
    assert "Model: scripted (not a language model)" in str(expected)


@pytest.mark.parametrize(
    ("override", "cause"),
    [({"beam": 1}, "beam=2, not 1"), ({"model": rafa.ScriptedModel(seed=1)}, "seed=0, not 1")],
)
def test_resume_with_different_setup_raises_and_keeps_files(tmp_path, override, cause):
    run_puzzles(tmp_path, 1)
    expected_files = read_files(tmp_path)
    with pytest.raises(ValueError, match=cause):
        run_puzzles(tmp_path, 2, **override)
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize(("name", "value"), [("rules", "Use no division."), ("votes", 1)])
def test_resume_refuses_a_task_whose_prompts_changed(tmp_path, name, value):
    run_puzzles(tmp_path, 1)
    expected_files = read_files(tmp_path)
    (task,) = rafa.Game24.sample(1)
    setattr(task, name, value)
    with pytest.raises(ValueError, match=f"{name}=.*, not {value!r}"):
        rafa.run([task], rafa.ScriptedModel(), out=tmp_path, progress=False)
    assert read_files(tmp_path) == expected_files


@pytest.mark.parametrize("puzzles", [["4 5 6 10"], ["1 2 3 4", "4 5 6 10"]])
def test_table_keeps_the_rows_of_tasks_from_earlier_runs(tmp_path, puzzles):
    for names in ["3 3 8 8", "4 5 6 10"], puzzles:
        tasks = map(rafa.Game24, names)
        results = rafa.run(tasks, rafa.ScriptedModel(), out=tmp_path, progress=False)
    assert [result.task for result in results.results] == puzzles
    table = (tmp_path / "results.md").read_text()
    assert all(f"| {name} " in table for name in ["3 3 8 8", *puzzles])


@pytest.mark.parametrize("content", [b"# Notes\n", b"| Task | Score |\n", b"\xff\xfe"])
def test_unrelated_results_file_is_not_overwritten(tmp_path, content):
    (tmp_path / "results.md").write_bytes(content)
    with pytest.raises(ValueError, match=r"results\.md is not a RAFA results table"):
        run_puzzles(tmp_path, 1)
    assert (tmp_path / "results.md").read_bytes() == content


def test_unrelated_json_file_is_ignored(tmp_path):
    (tmp_path / "tasks").mkdir()
    (tmp_path / "tasks/definitions.json").write_text("[]")
    assert run_puzzles(tmp_path, 1) == rafa.load_results(tmp_path)
    assert (tmp_path / "tasks/definitions.json").read_text() == "[]"


def test_corrupt_record_error_names_the_file(tmp_path):
    run_puzzles(tmp_path, 1)
    (record,) = tmp_path.glob("tasks/*")
    record.write_text("[]")
    with pytest.raises(ValueError, match=record.name):
        run_puzzles(tmp_path, 1)


def test_concurrent_runs_cannot_share_an_output_directory(tmp_path):
    class NestedRunModel(rafa.ScriptedModel):
        def propose_actions(self, context, state):
            run_puzzles(tmp_path)

    with pytest.raises(ValueError, match="Another run"):
        run_puzzles(tmp_path, model=NestedRunModel())


def test_empty_tasks_duplicate_names_and_missing_results_raise(tmp_path):
    with pytest.raises(ValueError, match="no tasks"):
        rafa.run([], rafa.ScriptedModel(), out=tmp_path)
    with pytest.raises(ValueError, match="2 tasks are named '1 2 3 4'"):
        rafa.run(map(rafa.Game24, ["1 2 3 4", "4 3 2 1"]), rafa.ScriptedModel(), out=tmp_path)
    with pytest.raises(FileNotFoundError, match="no results"):
        rafa.load_results(tmp_path)


def test_task_names_and_model_output_are_escaped(tmp_path, server, capsys):
    unsafe_text = "\x1b[2J|<img src=x>"

    class EchoTask(rafa.Task):
        name, rules = f"../../{unsafe_text}\n", "Say anything."

        def reset(self):
            return rafa.State("start")

        def step(self, action):
            return rafa.Outcome(rafa.State(action, won=True), action)

    server.respond = lambda prompt: unsafe_text
    results = rafa.run([EchoTask()], server.make_model(), out=tmp_path)
    assert results == rafa.load_results(tmp_path)
    assert results.results[0].interactions[0].action == unsafe_text
    assert r"| ../../?\[2J\|\<img src=x>? |  solved |" in str(results)
    assert b"\x1b" not in b"".join(read_files(tmp_path).values())
    assert "\x1b[2J" not in capsys.readouterr().err


def test_command_keeps_results_after_server_error_and_resumes(
    tmp_path, server, capsys, monkeypatch
):
    monkeypatch.setenv("MY_KEY", API_KEY)
    command = ["rafa", "--numbers", "4 5 6 10", "3 3 8 8", "--out", str(tmp_path), "--retries", "0"]
    command += ["--base-url", server.url, "--model", "mock", "--api-key-env", "MY_KEY"]
    server.respond = lambda prompt: (
        make_error_response(500, API_KEY) if "3 3 8 8" in prompt else respond_optimally(prompt)
    )
    assert main(command) == 1
    first_output = capsys.readouterr()
    assert "status 500" in first_output.err
    assert "Run the command again to resume" in first_output.err
    assert [result.task for result in rafa.load_results(tmp_path).results] == ["4 5 6 10"]

    server.respond = respond_optimally
    server.requests.clear()
    assert main(command) == 0
    resumed_output = capsys.readouterr()
    assert "Solved 2 of 2. Model: mock." in resumed_output.out
    assert "2/2" in resumed_output.err
    assert not any("4 5 6 10" in prompt for prompt in server.prompts)
    assert server.headers[-1]["Authorization"] == f"Bearer {API_KEY}"
    assert API_KEY not in str([first_output, resumed_output, read_files(tmp_path)])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--puzzles", "1"], "--base-url and --model"),
        (["--puzzles", "1", "--scripted", "--model", "m"], "either"),
        (["--numbers", "1 1 1 1", "--scripted"], "cannot make 24"),
        (["--games", "missing", "--scripted"], "no game file or directory"),
        (
            ["--puzzles", "1", "--base-url", "URL", "--model", "m", "--api-key", API_KEY],
            "must name",
        ),
    ],
)
def test_command_reports_invalid_arguments(tmp_path, capsys, arguments, cause):
    assert main(["rafa", *arguments, "--out", str(tmp_path / "run")]) == 1
    message = capsys.readouterr().err
    assert cause in message
    assert API_KEY not in message
    assert not (tmp_path / "run").exists()


def test_scripted_command_imports_no_large_dependency(tmp_path):
    script = (
        "import sys, rvs_fast; from rvs_fast.cli.main import main; "
        "assert 'rvs_fast.rafa' not in sys.modules; rvs_fast.rafa.Game24; main(); "
        "assert not {'torch', 'numpy', 'openai', 'textworld'} & sys.modules.keys()"
    )
    arguments = ["rafa", "--scripted", "--puzzles", "2", "--out", tmp_path]
    assert b"Solved 2 of 2" in subprocess.check_output([sys.executable, "-c", script, *arguments])
