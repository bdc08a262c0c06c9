"""Batched evaluation. The set of episodes is fixed in advance, so short ones are not favored."""

import inspect
import math
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from rvs_fast.data.observations import flatten_observation
from rvs_fast.evaluation.environments import Environment, build_env_factory, validate_action_space
from rvs_fast.policy.base import Policy
from rvs_fast.policy.history import push_history
from rvs_fast.validation import check_count, check_optional_counts

# The first seed of episodes that are used for model selection, disjoint from those of `evaluate`.
SELECTION_SEED = 2**30


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        returns: Undiscounted returns `[episodes]`, in the order of the episodes' seeds.
        lengths: Episode lengths `[episodes]`, in steps.
        reference_scores: The returns of a random and an expert policy, if the dataset has them.
    """

    returns: np.ndarray
    lengths: np.ndarray
    reference_scores: tuple[float, float] | None = None

    @property
    def mean(self) -> float:
        """The mean return."""
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        """The standard error of the mean return; NaN for one episode."""
        return compute_standard_error(self.returns)

    @property
    def score(self) -> float | None:
        """The normalized mean return (0 is random, 100 is expert), or None without references."""
        if self.reference_scores is None:
            return None
        return normalize_score(self.mean, self.reference_scores)

    def __str__(self) -> str:
        text = f"return {self.mean:.1f}"
        if len(self.returns) > 1:
            text += f" ± {self.standard_error:.1f} over {len(self.returns)} episodes"
        if self.reference_scores is not None:
            random, expert = self.reference_scores
            text += f", score {self.score:.1f} (0 is {random:g}, 100 is {expert:g})"
        return text


def compute_standard_error(values: ArrayLike) -> float:
    """Compute the standard error of the mean of all elements; NaN for fewer than two."""
    array = np.asarray(values)
    return float(array.std(ddof=1) / math.sqrt(array.size)) if array.size > 1 else math.nan


def normalize_score(value: float, reference_scores: tuple[float, float]) -> float:
    """Map a return linearly so that `reference_scores`, (random, expert), become 0 and 100."""
    random, expert = reference_scores
    return 100 * (value - random) / (expert - random)


def evaluate(
    model: Policy,
    env: Environment | None = None,
    *,
    episodes: int = 20,
    seed: int = 0,
    num_envs: int = 32,
    max_episode_steps: int | None = None,
    sample: bool = False,
    **act_kwargs: Any,
) -> Evaluation:
    """Run complete episodes, the i-th from `reset(seed=seed + i)`.

    Args:
        model: The policy.
        env: A Gymnasium id, a function that creates an environment, or None for the dataset's.
        episodes: The number of episodes.
        seed: The first episode's seed.
        num_envs: The number of environments that share one batched `act`. It does not change
            the result.
        max_episode_steps: Overrides the time limit. If `env` is a function, it can only shorten it.
        sample: Sample actions, from a random stream per episode, instead of acting greedily.
        **act_kwargs: Passed to `act`, such as `eta`.

    Returns:
        Each episode's return and length.

    Raises:
        ValueError: If an argument is invalid, or the environment does not match the policy.
    """
    check_count(episodes, "episodes")
    check_count(num_envs, "num_envs")
    check_optional_counts(max_episode_steps=max_episode_steps)
    seed = check_count(seed, "seed", minimum=0)
    _validate_act_kwargs(model, act_kwargs)
    make_env = build_env_factory(model.task, env, max_episode_steps)
    with ExitStack() as stack:
        envs = [stack.enter_context(closing(make_env())) for _ in range(min(num_envs, episodes))]
        if len({id(each.unwrapped) for each in envs}) < len(envs):
            raise ValueError("The function must make a new environment each call, or num_envs=1.")
        validate_action_space(model, envs[0])
        rollouts = [EpisodeRollout(model, each, seed + index) for index, each in enumerate(envs)]
        active = dict(enumerate(rollouts))
        # One row per environment throughout, so that a single captured graph serves every call.
        # A row that needs no action keeps its last valid observation.
        batch = [episode.observation.copy() for episode in rollouts]
        while active:
            unplanned = {index: each for index, each in active.items() if not each.pending_actions}
            if sample:
                for episode in unplanned.values():
                    episode.pending_actions.extend(episode.sample_plan(act_kwargs))
            elif unplanned:
                for index, episode in unplanned.items():
                    batch[index] = episode.observation.copy()
                plans = model.plan(np.stack(batch), **act_kwargs)
                for index, episode in unplanned.items():
                    episode.pending_actions.extend(plans[index])
            for index, episode in list(active.items()):
                episode.step(episode.pending_actions.popleft())
                if episode.done and len(rollouts) < episodes:
                    active[index] = EpisodeRollout(model, episode.env, seed + len(rollouts))
                    rollouts.append(active[index])
                elif episode.done:
                    del active[index]
    is_dataset_env = env is None or env == model.task.env_id
    return Evaluation(
        np.array([each.episode_return for each in rollouts]),
        np.array([each.length for each in rollouts]),
        model.task.reference_scores if is_dataset_env else None,
    )


def check_environment(model: Policy, env: Environment | None, **act_kwargs: Any) -> None:
    """Take one step in `env`, so that a mismatch raises ValueError before training starts."""
    evaluate(model, env, episodes=1, max_episode_steps=1, **act_kwargs)


def _validate_act_kwargs(model: Policy, act_kwargs: dict[str, Any]) -> None:
    accepted: set[str] = set()
    # Each method passes the keywords that it does not name to the next, after its inputs.
    methods = (
        (model.plan, 1),
        (model.act, 1),
        (model.compute_encoded_actions, 3),
        (model.compute_actions, 3),
    )
    for method, input_count in methods:
        parameters = list(inspect.signature(method).parameters.values())
        accepted |= {
            each.name for each in parameters[input_count:] if each.kind != each.VAR_KEYWORD
        }
        if all(each.kind != each.VAR_KEYWORD for each in parameters):
            if unknown := sorted(act_kwargs.keys() - accepted):
                evaluate_parameters = inspect.signature(evaluate).parameters.values()
                accepted |= {
                    each.name for each in evaluate_parameters if each.kind == each.KEYWORD_ONLY
                }
                raise ValueError(
                    f"Unknown keyword {unknown[0]!r}: neither evaluate nor "
                    f"{type(model).__name__}.act takes it. "
                    f"Choose from {', '.join(sorted(accepted))}."
                )
            return


class EpisodeRollout:
    """One episode in progress. Constructing it resets the environment.

    Args:
        model: The policy, whose spaces determine the layout of `observation`.
        env: The environment.
        seed: Seeds the reset and `sample_plan`.

    Attributes:
        observation: The policy's next input, flattened and with its history.
        done: Whether the episode has terminated or been truncated.
    """

    def __init__(self, model: Policy, env: gym.Env, seed: int) -> None:
        self.model, self.env = model, env
        self.episode_return, self.length, self.done = 0.0, 0, False
        self.pending_actions: deque[Any] = deque()  # Discarded when the episode ends.
        self.generator = np.random.default_rng([seed, 1])
        self.action_shape = env.action_space.shape
        self.observation: np.ndarray = self._update_observation(env.reset(seed=seed)[0], None)

    def sample_plan(self, act_kwargs: dict[str, Any]) -> Any:
        """Sample the actions `[steps, …]` to execute before the next decision."""
        seed = int(self.generator.integers(2**62))
        return self.model.plan(self.observation[None], sample=True, seed=seed, **act_kwargs)[0]

    def step(self, action: Any) -> tuple[float, bool]:
        """Apply `action`. Returns the reward, and whether the episode terminated."""
        action = action.reshape(self.action_shape) if self.action_shape else action.item()
        observation, reward, terminated, truncated, _ = self.env.step(action)
        self.episode_return += float(reward)
        self.length += 1
        self.done = bool(terminated or truncated)
        self.observation = self._update_observation(observation, (self.observation,))
        return float(reward), bool(terminated)

    def _update_observation(self, observation: Any, state: tuple[np.ndarray] | None) -> np.ndarray:
        spaces = self.model.spaces
        newest = np.atleast_1d(flatten_observation(observation, self.model.task.observation_layout))
        if newest.shape != spaces.obs_shape:
            raise ValueError(
                f"The environment's observations have shape {list(newest.shape)}, but the policy "
                f"was trained on {list(spaces.obs_shape)}. Check the environment and the dataset."
            )
        return newest if spaces.history == 1 else push_history(state, newest, None, spaces)
