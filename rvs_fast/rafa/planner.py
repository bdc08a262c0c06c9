"""Beam search over a model's predictions, without stepping the environment."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from rvs_fast.rafa.model import Context, Model
from rvs_fast.rafa.task import State

# Replaces a failed prediction. It is terminal, so it has value 0 and is not expanded.
_UNKNOWN_STATE = State("", lost=True)


@dataclass(frozen=True)
class SearchPath:
    """A sequence of actions and their predicted states.

    Args:
        actions: The actions, in execution order.
        states: The initial state, then the prediction after each action.
        values: Discounted state values, deepest first, so that shallower ones only break ties.
    """

    actions: tuple[str, ...]
    states: tuple[State, ...]
    values: tuple[float, ...] = ()

    @property
    def final_state(self) -> State:
        """The last element of `states`."""
        return self.states[-1]


def plan(model: Model, context: Context, initial_state: State) -> SearchPath:
    """Run one beam search.

    Args:
        model: Proposes actions, predicts states and estimates values.
        context: The task, the search settings and the memory snapshot.
        initial_state: The root of the search.

    Returns:
        The first path predicted to win, otherwise the path with the highest value. Its `actions`
        is empty if the model proposed none.

    Raises:
        CallLimitError: If the search would exceed `context.settings.max_calls`.
    """
    beam = [SearchPath((), (initial_state,))]
    with ThreadPoolExecutor(model.concurrency) as pool:
        map_calls = pool.map if model.concurrency > 1 else map
        for _ in range(context.settings.depth):
            frontier = [path for path in beam if not path.final_state.is_terminal]
            children = _expand_paths(model, context, frontier, map_calls)
            if not children:
                break
            if winning_paths := [path for path in children if path.final_state.won]:
                return winning_paths[0]
            parents = {path.actions[:-1] for path in children}
            leaves = [path for path in beam if path.actions not in parents]
            paths = [*map_calls(partial(_score_path, model, context), children), *leaves]
            beam = sorted(paths, key=lambda path: path.values, reverse=True)
            del beam[context.settings.beam :]
    return beam[0]


def _expand_paths(
    model: Model, context: Context, paths: list[SearchPath], map_calls: Callable
) -> list[SearchPath]:
    """Extend each path by each proposed action, keeping the first path to each final state."""
    states = [path.final_state for path in paths]
    proposals = map_calls(partial(model.propose_actions, context), states)
    edges = [
        (path, action)
        for path, actions in zip(paths, proposals, strict=True)
        for action in actions[: context.settings.proposals]
    ]
    predictions = map_calls(
        lambda edge: model.predict_state(context, edge[0].final_state, edge[1]), edges
    )
    children: dict[State, SearchPath] = {}
    for (path, action), prediction in zip(edges, predictions, strict=True):
        state = prediction or _UNKNOWN_STATE
        child = SearchPath((*path.actions, action), (*path.states, state), path.values)
        children.setdefault(state, child)
    return list(children.values())


def _score_path(model: Model, context: Context, path: SearchPath) -> SearchPath:
    value = 0.0 if path.final_state.lost else model.estimate_value(context, path.final_state)
    discounted_value = value * context.settings.discount ** len(path.values)
    return SearchPath(path.actions, path.states, (discounted_value, *path.values))
