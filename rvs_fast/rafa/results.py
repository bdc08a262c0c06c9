"""Task results and their Markdown table. Field names are keys in the saved records."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from rvs_fast.experiments.tables import format_markdown_table

TABLE_COLUMNS = ("Task", "Outcome", "Trials", "Actions", "Rejected", "Calls", "Failed calls")
# With either built-in task's settings, this is exceeded if all proposal, all prediction or all
# value calls fail.
_MAX_FAILURE_FRACTION = 1 / 3


@dataclass(frozen=True)
class Interaction:
    """One executed action.

    Args:
        trial: The trial's number, starting at 1.
        action: The action.
        feedback: The environment's message about the action.
        rejected: Whether the environment refused the action.
    """

    trial: int
    action: str
    feedback: str
    rejected: bool


@dataclass(frozen=True)
class Result:
    """The result of one task.

    Args:
        task: The task's name.
        outcome: "solved", "unsolved" or "out of calls".
        trials: Number of trials started.
        calls: Number of model calls, excluding retries.
        failures: Number of calls that were refused, truncated or unparsable.
        interactions: The executed actions of all trials, in order.
        reflections: The model's analyses of unsuccessful trials.
        failure_counts: `failures`, by cause.
        last_search_failed: Whether the last completed search had a failed call and no action.
    """

    task: str
    outcome: str
    trials: int
    calls: int
    failures: int
    interactions: list[Interaction]
    reflections: list[str]
    failure_counts: dict[str, int] = field(default_factory=dict)
    last_search_failed: bool = False

    @property
    def solved(self) -> bool:
        """Whether a trial ended in a winning state."""
        return self.outcome == "solved"

    @property
    def failed(self) -> bool:
        """Whether failed calls invalidate an unsolved result. `run` reruns such a task."""
        exceeds_failure_limit = self.failures > _MAX_FAILURE_FRACTION * self.calls
        return not self.solved and (exceeds_failure_limit or self.last_search_failed)


@dataclass(frozen=True)
class Results:
    """The results of a run. `str` formats them as a Markdown table that contains no model output.

    Args:
        setup: The model's `run_config` and the fields of `Settings`.
        results: One result per task.
    """

    setup: dict[str, Any]
    results: list[Result]

    @property
    def solved(self) -> int:
        """The number of solved tasks."""
        return sum(result.solved for result in self.results)

    def __str__(self) -> str:
        rows = []
        for result in self.results:
            rejected_count = sum(interaction.rejected for interaction in result.interactions)
            outcome = "failed" if result.failed else result.outcome
            cells = result.task, outcome, result.trials, len(result.interactions), rejected_count
            rows.append([_escape_text(cell) for cell in (*cells, result.calls, result.failures)])
        table = format_markdown_table(TABLE_COLUMNS, rows)
        model = _escape_text(self.setup["model"])
        summary = f"Solved {self.solved} of {len(self.results)}. Model: {model}."
        counts = sum((Counter(result.failure_counts) for result in self.results), Counter[str]())
        if causes := [f"{_escape_text(cause)} ({count})" for cause, count in counts.most_common()]:
            summary += f" Failed calls: {', '.join(causes)}."
        return f"{table}\n\n{summary}"


def _escape_text(value: object) -> str:
    """Replace control characters and escape Markdown syntax."""
    printable = "".join(char if char.isprintable() else "?" for char in str(value))
    return re.sub(r"[\\|<\[`]", r"\\\g<0>", printable)
