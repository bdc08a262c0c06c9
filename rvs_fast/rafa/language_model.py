"""A `Model` backed by a chat server. Replies are parsed with patterns and never evaluated."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from rvs_fast.rafa.chat import CallError, Chat
from rvs_fast.rafa.model import Context
from rvs_fast.rafa.task import State, Step
from rvs_fast.validation import check_count

PROPOSAL_TEMPERATURE, EVALUATION_TEMPERATURE = 0.7, 0.3
_LIST_MARKER = re.compile(r"^\s*(?:[-*•>]|\d{1,3}[.)])\s+")


class LanguageModel:
    """Implements `Model` by prompting a chat server. Each query can raise `ServerError`.

    Args:
        chat: The server's client.
        concurrency: Maximum number of simultaneous requests.

    Raises:
        ValueError: If `concurrency` is not a positive integer.
    """

    def __init__(self, chat: Chat, concurrency: int = 4) -> None:
        check_count(concurrency, "concurrency")
        self.chat, self.concurrency = chat, concurrency
        # The URL is excluded, so that a run can resume after the server's address changes.
        self.run_config = {"model": chat.model, "request": chat.request}

    def propose_actions(self, context: Context, state: State) -> list[str]:
        """Request a list of actions.

        Args:
            context: The task and the memory snapshot.
            state: The state to act in.

        Returns:
            The distinct parsed actions, excluding those already rejected in `state`.
        """

        def parse_actions(reply: str) -> list[str] | None:
            lines = (_LIST_MARKER.sub("", line).strip(' \t`*"') for line in reply.splitlines())
            actions = filter(None, (context.task.read_action(state, line) for line in lines))
            return list(dict.fromkeys(actions)) or None

        sections = [
            f"State:\n{state.text}",
            "Admissible actions:\n" + "\n".join(state.actions) if state.actions else "",
            f"List up to {context.settings.proposals} different actions for this state, the most "
            "promising first. Write one on each line, and nothing else.",
        ]
        actions = self._query_model(context, sections, parse_actions, PROPOSAL_TEMPERATURE)
        steps = context.memory.steps
        rejected = {step.action for step in steps if step.outcome.rejected and step.state == state}
        return [action for action in actions or [] if action not in rejected]

    def predict_state(self, context: Context, state: State, action: str) -> State | None:
        """Request the next state.

        Args:
            context: The task and the memory snapshot.
            state: The state before the action.
            action: A proposed action.

        Returns:
            The parsed state, or None if the call failed.
        """
        task = context.task
        sections = [f"State:\n{state.text}", f"Action:\n{action}", task.prediction_question]
        return self._query_model(context, sections, partial(task.read_state, state, action))

    def estimate_value(self, context: Context, state: State) -> float:
        """Request `context.task.votes` value estimates.

        Args:
            context: The task and the memory snapshot.
            state: The state to evaluate.

        Returns:
            The sum of the estimates. A failed call contributes 0.
        """
        sections = [f"State:\n{state.text}", context.task.value_question]
        return sum(
            self._query_model(context, sections, context.task.read_value, vote_index=index) or 0.0
            for index in range(context.task.votes)
        )

    def generate_reflection(self, context: Context, trial: Sequence[Step]) -> str | None:
        """Request an analysis of an unsuccessful trial.

        Args:
            context: The task and the memory snapshot.
            trial: The trial's transitions.

        Returns:
            The reply, or None if `trial` is empty or the call failed.
        """
        if not trial:
            return None
        sections = [
            "Actions taken:\n" + "\n".join(step.action for step in trial),
            f"Last state:\n{trial[-1].outcome.state.text}",
            "This attempt failed, and the next starts afresh. In at most three sentences, say what "
            "went wrong and what to do instead.",
        ]
        return self._query_model(context, sections, lambda reply: reply or None)

    def _query_model[Answer](
        self,
        context: Context,
        sections: list[str],
        parse_reply: Callable[[str], Answer | None],
        temperature: float = EVALUATION_TEMPERATURE,
        vote_index: int = 0,
    ) -> Answer | None:
        cache_key = (*sections, vote_index)
        if context.cache.get(cache_key) is None:
            lines = context.task.recall(context.memory)
            memory = "What you have learned so far:\n" + "\n".join(lines) if lines else ""
            # The sections that change least come first, to use the server's prefix cache.
            prompt = "\n\n".join(filter(None, [memory, *sections]))
            context.record_call()
            try:
                reply = self.chat.request_completion(context.task.rules, prompt, temperature)
            except CallError as error:
                context.record_failure(str(error))
                return None
            # The answer follows the last closed <think> block and excludes any unclosed one.
            answer = reply.rpartition("</think>")[2].partition("<think>")[0].strip()
            context.cache[cache_key] = parse_reply(answer)
            if context.cache[cache_key] is None:
                context.record_failure("unparsable reply")
        return context.cache[cache_key]
