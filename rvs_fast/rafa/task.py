"""The task interface: a text environment, its prompts, and the parsers of model replies."""

import re
from abc import abstractmethod
from dataclasses import dataclass
from typing import Protocol

from rvs_fast.rafa.settings import Settings


@dataclass(frozen=True)
class State:
    """An observed or predicted state of a task.

    Args:
        text: Everything that the model needs to select an action.
        actions: The admissible actions, or empty if they are unknown.
        won: Whether the state is terminal and solves the task.
        lost: Whether the state is terminal and does not solve the task.
    """

    text: str
    actions: tuple[str, ...] = ()
    won: bool = False
    lost: bool = False

    @property
    def is_terminal(self) -> bool:
        """Whether the trial ends in this state."""
        return self.won or self.lost


@dataclass(frozen=True)
class Outcome:
    """The environment's response to one action.

    Args:
        state: The next state.
        feedback: The environment's message about the action.
        rejected: Whether the action was refused, as it would be again in the same state.
    """

    state: State
    feedback: str = ""
    rejected: bool = False


@dataclass(frozen=True)
class Step:
    """One executed transition.

    Args:
        state: The state before the action.
        action: The executed action.
        outcome: The environment's response.
    """

    state: State
    action: str
    outcome: Outcome


@dataclass(frozen=True)
class Memory:
    """An immutable snapshot of the agent's experience in one task.

    Args:
        steps: The transitions of all trials, oldest first.
        reflections: The model's analyses of unsuccessful trials, oldest first.
    """

    steps: tuple[Step, ...] = ()
    reflections: tuple[str, ...] = ()


class Task(Protocol):
    """A text environment. A subclass must define `name`, `rules`, `reset` and `step`.

    The `read_*` methods parse model replies, and are called from several threads.

    Attributes:
        name: Identifier that is unique within a run.
        rules: System prompt of every call.
        settings: Default search parameters and budgets.
        prediction_question: Prompt that requests the next state.
        value_question: Prompt that requests a state's value.
        votes: Number of replies that are summed to give a state's value.
    """

    name: str
    rules: str
    settings: Settings = Settings()
    prediction_question: str = "Describe the state after this action, and write nothing else."
    value_question: str = (
        "Split the goal into sub-goals. What share of them is met in this state? "
        "Be brief, and end with a percentage such as 50%."
    )
    votes: int = 1

    @abstractmethod
    def reset(self) -> State:
        """Start a trial.

        Returns:
            The initial state.
        """

    @abstractmethod
    def step(self, action: str) -> Outcome:
        """Execute one action.

        Args:
            action: An action as returned by `read_action`.

        Returns:
            The next state and the feedback.
        """

    def close(self) -> None:
        """Release the resources that `reset` acquired."""
        return

    def recall(self, memory: Memory) -> list[str]:
        """Format the memory for inclusion in every prompt.

        Args:
            memory: The current snapshot.

        Returns:
            Prompt lines: by default the last 20 steps and the last 3 reflections.
        """
        steps = [
            f"In {step.state.text!r}, {step.action!r} "
            + ("was rejected. " if step.outcome.rejected else f"gave {step.outcome.state.text!r}. ")
            + step.outcome.feedback
            for step in memory.steps[-20:]
        ]
        return [*steps, *memory.reflections[-3:]]

    def read_action(self, state: State, line: str) -> str | None:
        """Parse one proposed action.

        Args:
            state: The state for which the action was proposed.
            line: One line of the reply, without its list marker.

        Returns:
            The action, or None if the line is unparsable or not in a non-empty `state.actions`.
        """
        if not state.actions:
            return line or None
        normalized = line.casefold().rstrip(".")
        return next((a for a in state.actions if a.casefold().rstrip(".") == normalized), None)

    def read_state(self, state: State, action: str, reply: str) -> State | None:
        """Parse a predicted next state.

        Args:
            state: The state before the action.
            action: The action whose result was predicted.
            reply: The reply to `prediction_question`.

        Returns:
            The predicted state, or None if the reply is unparsable.
        """
        return State(reply) if reply else None

    def read_value(self, reply: str) -> float | None:
        """Parse a value estimate.

        Args:
            reply: The reply to `value_question`.

        Returns:
            The value (by default the last percentage, scaled to [0, 1]), or None if unparsable.
        """
        matches = re.findall(r"(?<![\d.-])(\d{1,3}(?:\.\d{1,9})?) ?%", reply)
        return float(matches[-1]) / 100 if matches and float(matches[-1]) <= 100 else None
