"""Creating the environment that a policy is evaluated in."""

import math
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np

from rvs_fast.data.action_space import ActionSpace
from rvs_fast.evaluation.wrappers import apply_wrappers
from rvs_fast.policy.base import Policy
from rvs_fast.policy.spaces import EnvMetadata
from rvs_fast.tasks.registry import check_registered, make_registered
from rvs_fast.validation import OptionError

Environment = str | Callable[[], gym.Env]


def build_env_factory(
    metadata: EnvMetadata, env: Environment | None, max_episode_steps: int | None = None
) -> Callable[[], gym.Env]:
    """Resolve `env` to a function that creates environments.

    Args:
        metadata: The dataset's environment. Its arguments, time limit and wrappers apply only if
            `env` is None or its id.
        env: A Gymnasium id, a function that creates an environment, or None for the dataset's.
        max_episode_steps: Overrides the time limit. If `env` is a function, it can only shorten it.

    Returns:
        A function with no arguments.

    Raises:
        ValueError: If `env` has another type, or is None and `metadata` has no registered id.
    """
    if callable(env):
        make_env = env
        if max_episode_steps is None:
            return make_env
        return lambda: gym.wrappers.TimeLimit(make_env(), max_episode_steps)
    if env is None:
        if metadata.env_id is None:
            raise OptionError("The dataset named no environment. Pass `env`, such as Pendulum-v1.")
        # An id from a file is only looked up: in the form "module:id" it would import code.
        check_registered(metadata.env_id)
        env = metadata.env_id
    if not isinstance(env, str):
        raise ValueError(
            f"Pass an environment's id, or a function that makes one, not a {type(env).__name__}."
        )
    if env != metadata.env_id:
        return partial(make_registered, env, max_episode_steps=max_episode_steps)
    settings = {name: value for name, value in metadata.env_kwargs.items() if name != "render_mode"}
    settings["max_episode_steps"] = max_episode_steps or metadata.max_episode_steps
    wrapper_specs = settings.pop("additional_wrappers", ())
    return lambda: apply_wrappers(make_registered(env, **settings), wrapper_specs)


def validate_action_space(model: Policy, env: gym.Env) -> None:
    """Raise ValueError unless `env` accepts the actions of `model`."""
    space = model.spaces.action_space
    if not _accepts_actions(env.action_space, space):
        detail = f"counts {space.counts} and starts {space.starts}" if space.counts else space.dtype
        raise ValueError(
            f"The environment's actions are {env.action_space}, but the policy's are {space.kind} "
            f"with shape {space.shape} and {detail}. Check the environment, or train on a dataset "
            "loaded with action_space=env.action_space."
        )


def _accepts_actions(env_space: gym.Space, policy_space: ActionSpace) -> bool:
    if env_space.shape is None or math.prod(env_space.shape) != math.prod(policy_space.shape):
        return False
    if policy_space.dtype == "float32" and not np.issubdtype(env_space.dtype, np.floating):
        return False
    if isinstance(env_space, gym.spaces.Box):
        return policy_space.kind != "Discrete"
    if not policy_space.counts:  # An integer Box.
        return not isinstance(env_space, gym.spaces.Discrete)
    expected = ActionSpace.from_gymnasium(env_space)
    # A space inferred from a dataset starts at 0, and lacks the highest values if they never occur.
    ranges = zip(
        policy_space.starts, policy_space.counts, expected.starts, expected.counts, strict=True
    )
    return all(
        min(env_start, 0) <= start and start + count <= env_start + env_count
        for start, count, env_start, env_count in ranges
    )
