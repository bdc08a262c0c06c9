"""The evaluation metrics that a run logs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from rvs_fast.data.dataset import Dataset
from rvs_fast.evaluation.action_error import compute_action_error
from rvs_fast.policy.base import Policy
from rvs_fast.policy.online_policy import OnlinePolicy
from rvs_fast.training.history import Metrics
from rvs_fast.validation import OptionError

if TYPE_CHECKING:
    from rvs_fast.evaluation.environments import Environment

Evaluator = Callable[[], Metrics]


def build_evaluator(
    model: Policy,
    training_data: Dataset,
    held_out_data: Dataset | None,
    env: "Environment | None",
    eval_every: int | None,
    episodes: int,
) -> Evaluator | None:
    """Build the function that computes `fit`'s evaluation metrics, or None if there are none."""
    evaluators = [] if env is None else [build_env_evaluator(model, env, episodes)]
    is_online = isinstance(model, OnlinePolicy)
    if held_out_data is not None:
        if is_online:
            name = type(model).__name__
            raise OptionError(f"`held_out` does not apply to {name}, which learns actions online.")
        evaluators.append(lambda: {"action_error": compute_action_error(model, held_out_data)})
    if evaluators:
        return lambda: {name: value for each in evaluators for name, value in each().items()}
    if eval_every is None or is_online:
        return None
    return lambda: {"training_action_error": compute_action_error(model, training_data)}


def build_env_evaluator(
    model: Policy, env: "Environment | None", episodes: int, **probe_kwargs: Any
) -> Evaluator:
    """Validate `env`, passing `probe_kwargs` to `act`, and build the function that evaluates."""
    # Local, so that training without an environment does not import Gymnasium.
    from rvs_fast.evaluation.evaluate import SELECTION_SEED, check_environment, evaluate

    def compute_metrics() -> Metrics:
        result = evaluate(model, env, episodes=episodes, seed=SELECTION_SEED)
        return {"return": result.mean} | ({} if result.score is None else {"score": result.score})

    check_environment(model, env, **probe_kwargs)
    return compute_metrics
