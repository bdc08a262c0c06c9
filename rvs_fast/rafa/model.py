"""The interface between the planner and a model."""

import threading
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from rvs_fast.rafa.settings import Settings
from rvs_fast.rafa.task import Memory, State, Step, Task


class CallLimitError(Exception):
    """A task has reached `Settings.max_calls`."""


@dataclass
class CallStatistics:
    """Model call counters of one task.

    Args:
        call_count: Number of calls started.
        failure_counts: Number of failed calls, by cause.
        lock: Guards both counters.
    """

    call_count: int = 0
    failure_counts: Counter[str] = field(default_factory=Counter)
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(frozen=True)
class Context:
    """The inputs that all model calls share until the memory snapshot is refreshed.

    Args:
        task: The task being solved.
        settings: The task's settings, with overrides applied.
        memory: The memory snapshot.
        statistics: Call counters, shared by all contexts of the task.
        cache: Parsed replies, valid only for this `memory`.
    """

    task: Task
    settings: Settings
    memory: Memory = field(default_factory=Memory)
    statistics: CallStatistics = field(default_factory=CallStatistics)
    cache: dict[Hashable, Any] = field(default_factory=dict)

    def record_call(self) -> int:
        """Count one model call. A model must do this before each call.

        Returns:
            The number of calls so far, including this one.

        Raises:
            CallLimitError: If `settings.max_calls` calls have already been made.
        """
        with self.statistics.lock:
            if self.statistics.call_count >= self.settings.max_calls:
                raise CallLimitError
            self.statistics.call_count += 1
            return self.statistics.call_count

    def record_failure(self, cause: str) -> None:
        """Count one call that gave no usable reply.

        Args:
            cause: Short description, printed below the results table.
        """
        with self.statistics.lock:
            self.statistics.failure_counts[cause] += 1


class Model(Protocol):
    """The four queries of the agent. Each can propagate `CallLimitError` from `record_call`.

    Attributes:
        concurrency: Maximum number of simultaneous queries.
        run_config: JSON-serializable values that must match on resume, with the name under "model".
    """

    concurrency: int
    run_config: dict[str, Any]

    def propose_actions(self, context: Context, state: State) -> Sequence[str]:
        """Propose actions to expand.

        Args:
            context: The task and the memory snapshot.
            state: The state to act in.

        Returns:
            Candidate actions, best first. Empty if there are none.
        """

    def predict_state(self, context: Context, state: State, action: str) -> State | None:
        """Predict a transition.

        Args:
            context: The task and the memory snapshot.
            state: The state before the action.
            action: A proposed action.

        Returns:
            The next state, or None if the call failed.
        """

    def estimate_value(self, context: Context, state: State) -> float:
        """Estimate a state's value.

        Args:
            context: The task and the memory snapshot.
            state: A predicted, non-terminal state.

        Returns:
            A non-negative value; higher is better.
        """

    def generate_reflection(self, context: Context, trial: Sequence[Step]) -> str | None:
        """Analyze an unsuccessful trial.

        Args:
            context: The task and the memory snapshot.
            trial: The trial's transitions.

        Returns:
            Text to add to the memory, or None.
        """
