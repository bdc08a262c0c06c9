"""The agent loop: plan on a memory snapshot, execute the first action, record the transition."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import Any

from rvs_fast.rafa.model import CallLimitError, Context, Model
from rvs_fast.rafa.planner import plan
from rvs_fast.rafa.results import Interaction, Result
from rvs_fast.rafa.task import Memory, Step, Task


def solve(
    task: Task,
    model: Model,
    *,
    on_step: Callable[[Interaction], Any] | None = None,
    **overrides: Any,
) -> Result:
    """Run trials of one task until it is solved or a budget is exhausted.

    Args:
        task: The task. It is closed before this function returns.
        model: The model that the planner queries.
        on_step: Callback invoked after each executed action.
        **overrides: Fields of `Settings` that replace the task's own.

    Returns:
        The outcome, the executed actions and the call counts.

    Raises:
        ValueError: If an override is unknown or invalid.
        ServerError: If the chat server fails.
    """
    agent = _Agent(model, Context(task, task.settings.replace(**overrides)), on_step)
    with closing(task):
        try:
            outcome = "solved" if agent.run_trials() else "unsolved"
        except CallLimitError:
            outcome = "out of calls"
    statistics = agent.context.statistics
    return Result(
        task.name,
        outcome,
        agent.trial_count,
        statistics.call_count,
        statistics.failure_counts.total(),
        agent.interactions,
        agent.reflections,
        dict(statistics.failure_counts),
        agent.last_search_failed,
    )


class _Agent:
    def __init__(
        self, model: Model, context: Context, on_step: Callable[[Interaction], Any] | None
    ) -> None:
        self.model, self.context, self.on_step = model, context, on_step
        self.trial_count = 0
        self.last_search_failed = False
        self.steps: list[Step] = []
        self.reflections: list[str] = []
        self.interactions: list[Interaction] = []

    def run_trials(self) -> bool:
        while True:
            self.trial_count += 1
            start_index = len(self.steps)
            won = self.run_trial()
            if won or self.trial_count == self.context.settings.trials:
                return won
            if reflection := self.model.generate_reflection(self.context, self.steps[start_index:]):
                self.reflections.append(reflection)
            self.refresh_memory()

    def run_trial(self) -> bool:
        state = self.context.task.reset()
        failure_counts = self.context.statistics.failure_counts
        for _ in range(self.context.settings.steps):
            if state.is_terminal:
                break
            previous_failure_count = failure_counts.total()
            path = plan(self.model, self.context, state)
            has_new_failures = failure_counts.total() > previous_failure_count
            self.last_search_failed = has_new_failures and not path.actions
            if not path.actions:
                self.refresh_memory()  # Clears the cache, so that the next search can differ.
                continue
            action = path.actions[0]
            outcome = self.context.task.step(action)
            self.steps.append(Step(state, action, outcome))
            interaction = Interaction(self.trial_count, action, outcome.feedback, outcome.rejected)
            self.interactions.append(interaction)
            if self.on_step:
                self.on_step(interaction)
            if outcome.rejected or outcome.state.text != path.states[1].text:
                self.refresh_memory()
            state = outcome.state
        return state.won

    def refresh_memory(self) -> None:
        memory = Memory(tuple(self.steps), tuple(self.reflections))
        self.context = replace(self.context, memory=memory, cache={})
