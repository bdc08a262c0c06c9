"""TextWorld games as tasks. ALFWorld games use the same engine, but are untested."""

import json
import os
import re
import zlib
from pathlib import Path
from typing import Any

from rvs_fast.rafa.settings import Settings
from rvs_fast.rafa.task import Memory, Outcome, State, Task
from rvs_fast.validation import check_installed

_TEXTWORLD_SUFFIX, _ALFWORLD_SUFFIX = ".z8", ".tw-pddl"


class TextGame(Task):
    """One text game. The state is the trial's transcript, since the game is partially observable.

    Args:
        path: A TextWorld `.z8` file with its `.json` file, or an ALFWorld `.tw-pddl` file.

    Raises:
        ValueError: If the file is unsupported or corrupt, or its engine is not installed.
        OSError: If the file cannot be read.
    """

    rules = (
        "You are playing a text game. The state is its transcript, which starts with your goal. "
        "An action is one short command. Those already typed follow a > sign."
    )
    settings = Settings(trials=11)
    prediction_question = "Write the game's likely answer to this action, in one or two sentences."

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        if self.path.suffix not in (_TEXTWORLD_SUFFIX, _ALFWORLD_SUFFIX):
            raise ValueError(
                f"{path} is not a {_TEXTWORLD_SUFFIX} or {_ALFWORLD_SUFFIX} game file."
            )
        content = self.path.read_bytes()
        if self.path.suffix == _ALFWORLD_SUFFIX:
            check_installed("alfworld")
            title = self.path.parent.parent.name  # Every file is named game.tw-pddl.
        else:
            _validate_story_file(self.path, content)
            check_installed("textworld", "textworld")
            title = self.path.stem
        # The checksum prevents a modified file from reusing the saved result of its old version.
        self.name = f"{title}-{zlib.crc32(content):08x}"
        self._env: Any = None

    @classmethod
    def find(cls, *paths: str | os.PathLike[str]) -> list["TextGame"]:
        """Load the games at the given paths.

        Args:
            *paths: Game files, or directories to search recursively.

        Returns:
            One task per game, excluding games in directories that ALFWorld marks as unsolvable.

        Raises:
            FileNotFoundError: If a path does not exist.
            ValueError: If a directory contains no games or a game file is invalid.
        """
        files = []
        for path in map(Path, paths):
            if not path.exists():
                raise FileNotFoundError(f"There is no game file or directory at {path}.")
            matches = sorted(filter(_is_playable, path.rglob("*"))) if path.is_dir() else [path]
            if not matches:
                raise ValueError(
                    f"{path} contains no {_TEXTWORLD_SUFFIX} or {_ALFWORLD_SUFFIX} games."
                )
            files += matches
        return [cls(file) for file in files]

    def reset(self) -> State:
        """Start the interpreter if necessary, and restart the game.

        Returns:
            The objective, the initial description and the admissible commands.

        Raises:
            ValueError: If TextWorld cannot load the game.
        """
        self._env = self._env or self._open_env()
        game_state = self._env.reset()
        # TextWorld's initial feedback starts with an ASCII-art banner, so it is not used.
        description = game_state.description
        parts = [game_state.objective, description] if description else [game_state.feedback]
        return self._update_state("\n".join(map(_normalize_text, parts)), game_state)

    def step(self, action: str) -> Outcome:
        """Send an admissible command to the interpreter.

        Args:
            action: The command.

        Returns:
            The extended transcript, or a rejection if `action` is not admissible.
        """
        # The interpreter has built-in commands, some of which write files.
        if action not in self._state.actions:
            return Outcome(self._state, "That command is not admissible.", rejected=True)
        game_state, _, _ = self._env.step(action)
        feedback = _normalize_text(game_state.feedback)
        transcript = _extend_transcript(self._state, action, feedback)
        return Outcome(self._update_state(transcript, game_state), feedback)

    def close(self) -> None:
        """Stop the interpreter."""
        if self._env is not None:
            self._env.close()
            self._env = None

    def recall(self, memory: Memory) -> list[str]:
        """Select the reflections only, because the state already contains the trial's steps.

        Args:
            memory: The current snapshot.

        Returns:
            The last 3 reflections.
        """
        return list(memory.reflections[-3:])

    def read_state(self, state: State, action: str, reply: str) -> State | None:
        """Append the predicted feedback to the transcript.

        Args:
            state: The state before the command.
            action: The command.
            reply: The reply to `prediction_question`.

        Returns:
            The predicted state, or None if `reply` is empty.
        """
        return State(_extend_transcript(state, action, _normalize_text(reply))) if reply else None

    def _open_env(self) -> Any:
        import textworld

        requested_infos = dict.fromkeys(("admissible_commands", "won", "lost"), True)
        wrappers = []
        if self.path.suffix == _ALFWORLD_SUFFIX:
            from alfworld.agents.environment.alfred_tw_env import AlfredDemangler

            wrappers.append(AlfredDemangler)
        else:
            requested_infos |= {"objective": True, "description": True}
        try:
            return textworld.start(str(self.path), textworld.EnvInfos(**requested_infos), wrappers)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"TextWorld cannot load {self.path}: {error!r:.200}") from error

    def _update_state(self, transcript: str, game_state: Any) -> State:
        actions = tuple(game_state.admissible_commands)
        self._state = State(transcript, actions, bool(game_state.won), bool(game_state.lost))
        return self._state


def _extend_transcript(state: State, action: str, feedback: str) -> str:
    return f"{state.text}\n> {action}\n{feedback}"


def _normalize_text(text: str) -> str:
    """Remove the interpreter's prompt and status bar, and collapse whitespace."""
    return " ".join(re.split(r"\n>", text, maxsplit=1)[0].split())


def _is_playable(path: Path) -> bool:
    if path.suffix != _ALFWORLD_SUFFIX:
        return path.suffix == _TEXTWORLD_SUFFIX
    try:  # ALFWorld includes unsolvable games, marked with solvable=false.
        return json.loads(path.read_bytes()).get("solvable", True)
    except (ValueError, AttributeError) as error:
        raise ValueError(f"{path} is not an ALFWorld game.") from error


def _validate_story_file(path: Path, story: bytes) -> None:
    """Validate the header, because the C interpreter exits the process on a corrupt file."""
    length, checksum = 8 * int.from_bytes(story[26:28]), int.from_bytes(story[28:30])
    is_complete = story[:1] == b"\x08" and 64 < length <= len(story)
    if not is_complete or sum(story[64:length]) % 2**16 != checksum:
        raise ValueError(f"{path} is corrupt, or is not a Z-machine game.")
    if not path.with_suffix(".json").is_file():
        raise ValueError(f"{path} requires {path.stem}.json, from tw-make, in the same directory.")
