"""A mock model for the Game of 24, with a configurable rate of incorrect values."""

import random
from collections.abc import Sequence

from rvs_fast.rafa.arithmetic import generate_legal_moves, is_solvable, parse_move, parse_numbers
from rvs_fast.rafa.game24 import Game24, build_state
from rvs_fast.rafa.model import Context
from rvs_fast.rafa.task import State, Step


class ScriptedModel:
    """Implements `Model` for `Game24` without a server.

    Args:
        seed: Seed of the proposals and of the set of incorrectly valued states.
        error_rate: Fraction of states, in [0, 1], whose value is always incorrect.

    Raises:
        ValueError: If `error_rate` is out of range.
    """

    concurrency = 1

    def __init__(self, seed: int = 0, error_rate: float = 0.3) -> None:
        if not 0 <= error_rate <= 1:
            raise ValueError(f"error_rate must be in [0, 1], not {error_rate}.")
        self.seed, self.error_rate = seed, error_rate
        name = "scripted (not a language model)"
        self.run_config = {"model": name, "seed": seed, "error_rate": error_rate}

    def propose_actions(self, context: Context, state: State) -> list[str]:
        """Sample legal moves with non-negative results.

        Args:
            context: The task and the memory snapshot.
            state: The state to act in.

        Returns:
            The sampled moves, excluding those that lead to a previously rejected state.

        Raises:
            ValueError: If the task is not a `Game24`.
        """
        if not isinstance(context.task, Game24):
            raise ValueError("The scripted model supports only the Game of 24.")
        # Seeded by the task and the call, so that a resumed run samples the same moves.
        generator = random.Random(f"{self.seed} {context.task.name} {context.record_call()}")
        numbers = parse_numbers(state.text)
        moves = [move for move in generate_legal_moves(numbers) if move.result >= 0]
        sampled = generator.sample(moves, min(len(moves), context.settings.proposals))
        rejected = {
            _compute_next_state(step.state, step.action)
            for step in context.memory.steps
            if step.outcome.rejected
        }
        return [
            str(move) for move in sampled if build_state(move.apply_to(numbers)) not in rejected
        ]

    def predict_state(self, context: Context, state: State, action: str) -> State | None:
        """Compute the exact next state.

        Args:
            context: Counts the call.
            state: The state before the move.
            action: A proposed move.

        Returns:
            The next state, or None if `action` is not an equation.
        """
        context.record_call()
        return _compute_next_state(state, action)

    def estimate_value(self, context: Context, state: State) -> float:
        """Evaluate solvability.

        Args:
            context: Counts the call.
            state: The state to evaluate.

        Returns:
            1 if `state` is solvable and 0 otherwise, inverted for `error_rate` of the states.
        """
        context.record_call()
        is_incorrect = random.Random(f"{self.seed} {state.text}").random() < self.error_rate
        return float(is_solvable(parse_numbers(state.text)) != is_incorrect)

    def generate_reflection(self, context: Context, trial: Sequence[Step]) -> None:
        """Generate no reflection.

        Args:
            context: Unused.
            trial: Unused.
        """


def _compute_next_state(state: State, action: str) -> State | None:
    move = parse_move(action)
    return build_state(move.apply_to(parse_numbers(state.text))) if move else None
