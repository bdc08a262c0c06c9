"""The Game of 24, with an oracle that rejects any move after which 24 is unreachable."""

import random
import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations_with_replacement, islice

from rvs_fast.rafa.arithmetic import (
    TARGET,
    Numbers,
    format_numbers,
    is_solvable,
    parse_move,
    parse_numbers,
)
from rvs_fast.rafa.settings import Settings
from rvs_fast.rafa.task import Memory, Outcome, State, Task
from rvs_fast.validation import check_count

_SOLVABLE_PUZZLE_COUNT = 1362
_VERDICT_VALUES = {"sure": 20.0, "likely": 1.0, "impossible": 0.001}


class Game24(Task):
    """One Game of 24 puzzle.

    Args:
        numbers: Four integers from 1 to 999, as a sequence or a string such as `"4 5 6 10"`.

    Raises:
        ValueError: If `numbers` is malformed or the puzzle has no solution.
    """

    rules = (
        "You are playing the Game of 24. The state is a list of numbers. An action replaces two of "
        "them by their sum, difference, product or quotient, and is written like 9 - 2 = 7 or "
        "5 / 1/2 = 10. Write fractions like 7/3. You win when the only number left is 24."
    )
    settings = Settings(proposals=10, beam=2, depth=3, discount=1.0)
    prediction_question = (
        "Take out the two numbers that the action uses, and put in its result. Reply with the "
        "numbers that are left, separated by spaces, and nothing else."
    )
    value_question = (
        "Can these numbers make 24, using each exactly once? Try a few ways briefly, then end with "
        "one word: sure, likely or impossible."
    )
    votes = 3

    def __init__(self, numbers: Sequence[int] | str) -> None:
        text = numbers if isinstance(numbers, str) else format_numbers(numbers)
        self.initial_numbers = self.numbers = parsed = parse_numbers(text)
        if len(parsed) != 4 or not all(n.denominator == 1 and 0 < n < 1000 for n in parsed):
            raise ValueError(f"numbers must be four integers from 1 to 999, not {text[:50]!r}.")
        self.name = format_numbers(self.initial_numbers)
        if not is_solvable(self.initial_numbers):
            raise ValueError(f"{self.name} cannot make 24, so every move would be rejected.")

    @classmethod
    def sample(cls, count: int, seed: int = 0) -> list["Game24"]:
        """Sample distinct solvable puzzles with numbers from 1 to 13.

        Args:
            count: Number of puzzles, at most 1,362.
            seed: Random seed. For one seed, a smaller sample is a prefix of a larger one.

        Returns:
            The puzzles.

        Raises:
            ValueError: If `count` is out of range.
        """
        check_count(count, "count")
        if count > _SOLVABLE_PUZZLE_COUNT:
            raise ValueError(
                f"count={count:,} exceeds the {_SOLVABLE_PUZZLE_COUNT:,} solvable puzzles."
            )
        candidates = list(combinations_with_replacement(map(Fraction, range(1, 14)), 4))
        random.Random(seed).shuffle(candidates)
        puzzles = islice(filter(is_solvable, candidates), count)
        return [cls(format_numbers(numbers)) for numbers in puzzles]

    def reset(self) -> State:
        """Restore the four initial numbers.

        Returns:
            The initial state.
        """
        self.numbers = self.initial_numbers
        return build_state(self.numbers)

    def step(self, action: str) -> Outcome:
        """Apply one move, unless it is illegal, is miscalculated or leaves 24 unreachable.

        Args:
            action: An equation such as `9 - 2 = 7`.

        Returns:
            The next state, or a rejection with its reason and the unchanged state.
        """
        move = parse_move(action)
        if move is None or not move.is_legal(self.numbers):
            reason = "It is not a legal move with these numbers."
        elif not move.is_correct():
            reason = "It is miscalculated."
        elif not is_solvable(next_numbers := move.apply_to(self.numbers)):
            reason = "It leaves 24 unreachable."
        else:
            self.numbers = next_numbers
            return Outcome(build_state(next_numbers), f"It leaves {format_numbers(next_numbers)}.")
        return Outcome(build_state(self.numbers), reason, rejected=True)

    def recall(self, memory: Memory) -> list[str]:
        """Label each executed move as sure or impossible.

        Args:
            memory: The current snapshot.

        Returns:
            One prompt line per step, then the last 3 reflections.
        """
        return [
            f"From {step.state.text}, {step.action} is "
            f"{'impossible' if step.outcome.rejected else 'sure'}. {step.outcome.feedback}"
            for step in memory.steps
        ] + list(memory.reflections[-3:])

    def read_action(self, state: State, line: str) -> str | None:
        """Parse a proposed move. Its legality is checked by `step`.

        Args:
            state: Unused.
            line: One line of the reply.

        Returns:
            The normalized equation, or None if the line has none.
        """
        move = parse_move(line)
        return str(move) if move else None

    def read_state(self, state: State, action: str, reply: str) -> State | None:
        """Parse the predicted numbers from the reply's last line.

        Args:
            state: The state before the move.
            action: Unused.
            reply: The reply to `prediction_question`.

        Returns:
            The predicted state, or None unless it has one number fewer than `state`.
        """
        last_line = reply.rpartition("\n")[2]
        numbers = parse_numbers(last_line.rpartition(":")[2].strip(" .*`[]"))
        return build_state(numbers) if len(numbers) == len(state.text.split()) - 1 else None

    def read_value(self, reply: str) -> float | None:
        """Parse the reply's last verdict that is not negated.

        Args:
            reply: The reply to `value_question`.

        Returns:
            20 for sure, 1 for likely, 0.001 for impossible, or None if there is no verdict.
        """
        verdicts = re.findall(rf"(?<!not )\b({'|'.join(_VERDICT_VALUES)})\b", reply.lower())
        return _VERDICT_VALUES[verdicts[-1]] if verdicts else None


def build_state(numbers: Numbers) -> State:
    """Convert numbers to a state.

    Args:
        numbers: The remaining numbers.

    Returns:
        The state, which is terminal if one number remains.
    """
    won = numbers == (TARGET,)
    return State(format_numbers(numbers), won=won, lost=len(numbers) == 1 and not won)
