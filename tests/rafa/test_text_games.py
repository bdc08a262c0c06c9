import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from chat_server import get_prompt_section, get_prompt_type

from rvs_fast import rafa
from rvs_fast.cli.main import main

pytestmark = pytest.mark.slow


def load_walkthrough(game):
    return json.loads(game.path.with_suffix(".json").read_text())["metadata"]["walkthrough"]


def test_walkthrough_wins_before_and_after_reset(games_directory):
    games = rafa.TextGame.find(games_directory)
    assert len({game.name for game in games}) == 2
    for game in games * 2:
        initial_state = game.reset()
        outcomes = [game.step(command) for command in load_walkthrough(game)]
        assert [outcome.state.won for outcome in outcomes] == [False, False, True]
        assert load_walkthrough(game)[0] in initial_state.actions
        assert "$$" not in initial_state.text
        assert outcomes[0].state.text.startswith(
            f"{initial_state.text}\n> {load_walkthrough(game)[0]}\n"
        )
        assert ">" not in outcomes[0].feedback


def test_only_admissible_commands_reach_the_interpreter(games_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with closing(rafa.TextGame(games_directory / "game1.z8")) as game:
        initial_state = game.reset()
        for command in "save", "script", "look\nsave", "":
            outcome = game.step(command)
            assert (outcome.rejected, outcome.state) == (True, initial_state)
    assert not list(tmp_path.iterdir())


def test_reflection_enables_win_in_second_trial(games_directory, server, tmp_path):
    commands = load_walkthrough(rafa.TextGame(games_directory / "game1.z8"))

    def respond(prompt):
        prompt_type = get_prompt_type(prompt)
        if prompt_type == "reflect":
            return "Stop looking about."
        transcript = get_prompt_section(prompt, "State")
        executed = [line[2:] for line in transcript.split("\n") if line[:2] == "> "]
        match_count = sum(a == b for a, b in zip(executed, commands, strict=False))
        if prompt_type == "propose":
            next_commands = commands[match_count:][:1] if "Stop looking" in prompt else []
            return "\n".join(["look", *next_commands])
        return "Something happens." if prompt_type == "predict" else f"{100 * match_count // 3}%"

    server.respond = respond
    arguments = ["--games", str(games_directory / "game1.z8"), "--steps", "4"]
    arguments += ["--out", str(tmp_path)]
    assert main(["rafa", *arguments, "--base-url", server.url, "--model", "mock"]) == 0
    (result,) = rafa.load_results(tmp_path).results
    assert (result.solved, result.trials, result.failures) == (True, 2, 0)
    assert [interaction.action for interaction in result.interactions] == ["look"] * 4 + commands
    assert commands[0] in get_prompt_section(server.prompts[0], "Admissible actions")


@pytest.mark.parametrize(
    ("suffix", "corrupt_content", "cause"),
    [
        (".z8", lambda content: content[:5000], "corrupt"),
        (".z8", lambda content: content[:100] + bytes(999) + content[1099:], "corrupt"),
        (".z8", lambda content: b"", "corrupt"),
        (".json", lambda content: b"{}", "cannot load"),
        (".json", None, r"requires game1\.json"),
    ],
)
def test_corrupt_game_raises(games_directory, tmp_path, suffix, corrupt_content, cause):
    shutil.copytree(games_directory, tmp_path, dirs_exist_ok=True)
    file = tmp_path / f"game1{suffix}"
    if corrupt_content:
        file.write_bytes(corrupt_content(file.read_bytes()))
    else:
        file.unlink()
    with pytest.raises(ValueError, match=cause):
        rafa.TextGame(tmp_path / "game1.z8").reset()


def test_scripted_model_raises_on_text_game(games_directory):
    with pytest.raises(ValueError, match="only the Game of 24"):
        rafa.solve(rafa.TextGame(games_directory / "game1.z8"), rafa.ScriptedModel())


def test_alfworld_game_accepts_admissible_command():
    data_directory = Path(os.environ.get("ALFWORLD_DATA", "~/.cache/alfworld")).expanduser()
    if not (game_path := next(data_directory.rglob("*.tw-pddl"), None)):
        pytest.skip("requires ALFWorld's games, from alfworld-download")
    with closing(rafa.TextGame(game_path)) as game:
        initial_state = game.reset()
        outcome = game.step(initial_state.actions[0])
    assert outcome.feedback
    assert not outcome.rejected
    assert not any("_bar_" in action for action in initial_state.actions)  # Marks a raw name.
