"""Episodes as flat arrays with one row per step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rvs_fast.data.action_space import ActionSpace
from rvs_fast.data.actions import encode_actions
from rvs_fast.data.array_checks import (
    check_finite,
    convert_to_episode_flags,
    convert_to_step_column,
    gather_rows,
)
from rvs_fast.data.autoreset import remove_reset_rows
from rvs_fast.data.endings import Ending, assume_endings, infer_endings
from rvs_fast.data.episodes import split_episodes
from rvs_fast.data.labels import return_labels
from rvs_fast.data.observations import Layout, convert_observations, infer_layout, validate_layout
from rvs_fast.data.reward_outliers import clip_rewards, compute_reward_range
from rvs_fast.data.steps import Steps, convert_steps
from rvs_fast.validation import OptionError, check_count, check_optional_counts

STEP_FIELDS = ("observations", "actions", "rewards", "returns")
EPISODE_FIELDS = ("provisional_endings", "final_observations", "has_final_observation")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Episodes in their recorded units, created by `from_arrays` or `load_dataset`.

    Attributes:
        observations: `[steps, *shape]`.
        actions: Floats `[steps, action_dim]`, or int64 `[steps]` if discrete.
        rewards: `[steps]`, as recorded.
        returns: The return labels G, float32 `[steps]`.
        episode_ends: Exclusive end indices, int64 `[episodes]`.
        provisional_endings: `Ending` codes, int8 `[episodes]`. An unknown cause stays unresolved
            until the dataset has rewards.
        final_observations: The observation after each episode's last step, `[episodes, *shape]`.
        has_final_observation: bool `[episodes]`; False where that row is a placeholder.
        action_space: Decodes `actions` to the environment's form.
        num_actions: The number of discrete actions, or None if they are continuous or absent.
        action_bounds: `(low, high)` of continuous actions, float32 `[action_dim]` each.
        observation_layout: The order in which Dict or Tuple observations were flattened.
        env_id: The Gymnasium id of the environment.
        env_kwargs: Its keyword arguments.
        max_episode_steps: The time limit.
        reference_scores: The returns of a random policy and of an expert.
        columns: For a table, the column names of each role.
        name: The name used in messages.
        reward_range: The range of `clipped_rewards`, or None if no reward is clipped.
        reset_row_count: The number of autoreset rows that were removed.
    """

    observations: np.ndarray
    actions: np.ndarray | None
    rewards: np.ndarray | None
    returns: np.ndarray | None
    episode_ends: np.ndarray
    provisional_endings: np.ndarray
    final_observations: np.ndarray | None
    has_final_observation: np.ndarray
    action_space: ActionSpace | None
    num_actions: int | None
    action_bounds: tuple[np.ndarray, np.ndarray] | None
    observation_layout: Layout | None
    env_id: str | None
    env_kwargs: dict[str, Any]
    max_episode_steps: int | None
    reference_scores: tuple[float, float] | None
    columns: dict[str, list[str]]
    name: str
    reward_range: tuple[float, float] | None = None
    reset_row_count: int = 0

    @classmethod
    def from_arrays(
        cls,
        observations: Any,
        actions: ArrayLike | None = None,
        rewards: ArrayLike | None = None,
        terminations: ArrayLike | None = None,
        truncations: ArrayLike | None = None,
        *,
        dones: ArrayLike | None = None,
        episode_ends: ArrayLike | None = None,
        max_episode_steps: int | None = None,
        split_on: str | None = None,
        ambiguous_endings: str | None = None,
        autoreset: str | None = None,
        reward_outliers: str | None = None,
        next_observations: Any = None,
        final_observations: Any = None,
        has_final_observation: ArrayLike | None = None,
        action_space: Any = None,
        discrete: bool | None = None,
        num_actions: int | None = None,
        action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
        label: str | None = None,
        discount: float | None = None,
        observation_layout: Layout | None = None,
        env_id: str | None = None,
        env_kwargs: Mapping[str, Any] | None = None,
        reference_scores: tuple[float, float] | None = None,
        columns: dict[str, list[str]] | None = None,
        name: str = "arrays",
    ) -> Self:
        """Create a dataset from arrays, lists or tensors, sharing their memory where possible.

        Args:
            observations: `[steps, *shape]`, or a dict or tuple of vectors to concatenate.
            actions: `[steps, *shape]`, as the environment takes them.
            rewards: `[steps]`.
            terminations: `[steps]`, set on an episode's last step if the task ended.
            truncations: Likewise, for a time limit.
            dones: Likewise, for either cause.
            episode_ends: Exclusive end indices. The flags then give only the cause, and may have
                one row per episode.
            max_episode_steps: The time limit. It splits data with no ends and no truncations.
            split_on: "either" flag, or "truncations" where a termination only marks success.
            ambiguous_endings: "terminated" or "truncated": how episodes ended where neither a
                flag nor the data shows it.
            autoreset: "next_step" removes the reset rows of a Gymnasium vector environment, and
                "none" keeps every row. By default they are detected, unless `final_observations`
                is given.
            reward_outliers: "keep" trusts every reward, and "clip" treats isolated, extreme ones as
                corrupt. By default a negative one is limited, and a positive one is an error.
            next_observations: One row per step. Supplies `final_observations` and boundaries.
            final_observations: The observation after each episode's last step.
            has_final_observation: One flag per episode, False where that row is a placeholder.
            action_space: A Gymnasium space or an `ActionSpace`. By default it is inferred.
            discrete: Whether actions are discrete. By default it is inferred.
            num_actions: The number of discrete actions.
            action_bounds: `(low, high)` of continuous actions.
            label: See `return_labels`.
            discount: See `return_labels`.
            observation_layout: The order of Dict or Tuple parts. Defaults to their own order.
            env_id: The Gymnasium id of the environment to evaluate in.
            env_kwargs: Its keyword arguments.
            reference_scores: The returns of a random policy and of an expert.
            columns: For a table, the column names of each role.
            name: The name used in messages.

        Returns:
            The dataset, with return labels if it has rewards.

        Raises:
            ValueError: If the data is invalid, or ambiguous in a way that changes the policy.
        """
        check_optional_counts(max_episode_steps=max_episode_steps, num_actions=num_actions)
        layout = observation_layout or infer_layout(observations)
        validate_layout(layout)
        flags = terminations, truncations, dones
        steps = Steps(observations, actions, rewards, next_observations, *flags)
        steps, ends = convert_steps(steps, layout, episode_ends)
        row_count = len(steps.observations)
        if final_observations is None or autoreset is not None:
            steps, ends = remove_reset_rows(steps, ends, autoreset)
        ends, endings = split_episodes(steps, ends, max_episode_steps, split_on)
        for field in "observations", "actions", "rewards":
            check_finite(getattr(steps, field), field, ends)

        is_terminated = assume_endings(endings) == Ending.TERMINATED
        reward_range = compute_reward_range(steps.rewards, ends, is_terminated, reward_outliers)
        clipped_rewards = clip_rewards(steps.rewards, reward_range)
        endings = infer_endings(
            steps.observations, clipped_rewards, ends, endings, max_episode_steps, ambiguous_endings
        )
        finals, has_final = _convert_final_observations(
            final_observations, has_final_observation, steps, ends, layout
        )
        encoded, space, bounds = encode_actions(
            steps.actions, action_space, discrete, num_actions, action_bounds
        )
        data = cls(
            observations=steps.observations,
            actions=encoded,
            rewards=steps.rewards,
            returns=None,
            episode_ends=ends,
            provisional_endings=endings,
            final_observations=finals,
            has_final_observation=has_final,
            action_space=space,
            num_actions=None if space is None else space.num_actions,
            action_bounds=bounds,
            observation_layout=layout,
            env_id=env_id,
            env_kwargs=dict(env_kwargs or {}),
            max_episode_steps=None if max_episode_steps is None else int(max_episode_steps),
            reference_scores=reference_scores,
            columns=columns or {},
            name=name,
            reward_range=reward_range,
            reset_row_count=row_count - len(steps.observations),
        )
        if rewards is None and label is None and discount is None:
            return data
        return data.relabel(label=label, discount=discount)

    def __len__(self) -> int:
        return len(self.observations)

    def __getitem__(self, rows: Any) -> tuple[Any, ...]:
        """Return `(observation, action, label)` at `rows`, omitting the fields that are None."""
        fields = (self.observations, self.actions, self.returns)
        return tuple([field[rows] for field in fields if field is not None])

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {self.num_episodes} episodes, {len(self)} steps)"

    @property
    def num_episodes(self) -> int:
        """The number of episodes."""
        return len(self.episode_ends)

    @property
    def episode_lengths(self) -> np.ndarray:
        """The number of steps in each episode, int64 `[episodes]`."""
        return np.diff(self.episode_ends, prepend=0)

    @property
    def episode_starts(self) -> np.ndarray:
        """The first row of each episode, int64 `[episodes]`."""
        return np.append(0, self.episode_ends[:-1])

    @property
    def episode_returns(self) -> np.ndarray | None:
        """Undiscounted sums of `rewards`, float64 `[episodes]`."""
        if self.rewards is None:
            return None
        return np.add.reduceat(self.rewards, self.episode_starts, dtype=np.float64)

    @property
    def clipped_rewards(self) -> np.ndarray | None:
        """The rewards that labels and values use: `rewards`, clipped to `reward_range`."""
        return clip_rewards(self.rewards, self.reward_range)

    @cached_property
    def endings(self) -> np.ndarray:
        """`Ending` codes with no provisional one, int8 `[episodes]`."""
        return assume_endings(self.provisional_endings)

    @property
    def terminated(self) -> np.ndarray:
        """Whether the task ended, so that no reward can follow; bool `[episodes]`."""
        return self.endings == Ending.TERMINATED

    @property
    def timed_out(self) -> np.ndarray:
        """Whether the episode reached its time limit, bool `[episodes]`."""
        return self.endings == Ending.TIME_LIMIT

    @property
    def cut_off(self) -> np.ndarray:
        """Whether the recording stopped before the episode ended, bool `[episodes]`."""
        return self.endings == Ending.CUT_OFF

    def relabel(
        self,
        *,
        label: str | None = None,
        discount: float | None = None,
        returns: ArrayLike | None = None,
    ) -> Self:
        """Replace the return labels.

        Args:
            label: See `return_labels`. Defaults to "discounted".
            discount: See `return_labels`.
            returns: Your own labels, `[steps]`, in place of `label` and `discount`.

        Returns:
            A dataset that shares every other array with this one.

        Raises:
            ValueError: If an argument is invalid, or there are neither `returns` nor rewards.
        """
        if returns is not None:
            if label is not None or discount is not None:
                raise ValueError("Give either returns, or label and discount to compute them.")
            column = convert_to_step_column(returns, "returns", self.episode_ends)
            return replace(self, returns=column.astype(np.float32, copy=False))
        if (rewards := self.clipped_rewards) is None:
            raise OptionError(
                "This dataset has no rewards, so `label` and `discount` do not apply."
            )
        labels = return_labels(
            rewards,
            self.episode_ends,
            terminated=self.terminated,
            cut_off=self.cut_off,
            label="discounted" if label is None else label,
            discount=discount,
        )
        return replace(self, returns=labels)

    def select(self, episode_indices: ArrayLike) -> Self:
        """Copy a subset of the episodes, with the labels that they have.

        Args:
            episode_indices: Indices in the order to keep, or a bool `[episodes]` mask.

        Returns:
            A new dataset.

        Raises:
            ValueError: If no episode is selected, or an index is out of range.
        """
        try:
            episodes = np.arange(self.num_episodes)[np.asarray(episode_indices)].reshape(-1)
        except IndexError:
            episodes = np.arange(0)
        if not episodes.size:
            raise ValueError(
                f"Select at least one of the {self.num_episodes} episodes, by index from 0 or "
                f"with a mask of that length; got {episode_indices!r}."
            )
        lengths = self.episode_lengths[episodes]
        ends = np.cumsum(lengths)
        rows = np.repeat(self.episode_ends[episodes] - ends, lengths) + np.arange(ends[-1])
        arrays = {
            name: array[rows if name in STEP_FIELDS else episodes]
            for name in STEP_FIELDS + EPISODE_FIELDS
            if (array := getattr(self, name)) is not None
        }
        return replace(self, episode_ends=ends, **arrays)

    def split(self, held_out_fraction: float, seed: int = 0) -> tuple[Self, Self]:
        """Partition the episodes at random.

        Args:
            held_out_fraction: The fraction of episodes to hold out, between 0 and 1.
            seed: Seeds the partition.

        Returns:
            `(train, held_out)`, each with at least one episode.

        Raises:
            ValueError: If the fraction is out of range, or there is only one episode.
        """
        if not 0 < held_out_fraction < 1:
            raise ValueError(f"held_out_fraction must be between 0 and 1, not {held_out_fraction}.")
        if self.num_episodes < 2:
            raise ValueError("One episode cannot be split. A held-out set requires at least two.")
        count = np.clip(round(held_out_fraction * self.num_episodes), 1, self.num_episodes - 1)
        is_held_out = np.random.default_rng(seed).permutation(self.num_episodes) < count
        return self.select(~is_held_out), self.select(is_held_out)

    def history_rows(self, rows: ArrayLike, history: int) -> np.ndarray:
        """Compute the row indices of each step's observation history.

        Args:
            rows: The newest row of each window, `[*batch]`.
            history: The window length.

        Returns:
            int64 `[*batch, history]`, oldest first. An episode's first row pads on the left.

        Raises:
            IndexError: If a row is out of range.
        """
        check_count(history, "history")
        newest = np.asarray(rows, np.int64)[..., None]
        if newest.size and not -len(self) <= newest.min() <= newest.max() < len(self):
            raise IndexError(f"rows must lie within the {len(self)} steps.")
        newest = newest % len(self)
        episodes = np.searchsorted(self.episode_ends, newest, side="right")
        first_rows = np.where(episodes > 0, self.episode_ends[episodes - 1], 0)
        return np.maximum(newest + np.arange(1 - history, 1), first_rows)

    def with_history(self, history: int) -> "HistoryView":
        """Return a view for a `DataLoader`, whose observations are `[history, *shape]`."""
        return HistoryView(self, check_count(history, "history"))


@dataclass(frozen=True)
class HistoryView:
    """The items of `data`, with each observation replaced by the last `history` observations."""

    data: Dataset
    history: int

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, rows: Any) -> tuple[Any, ...]:
        windows = self.data.observations[self.data.history_rows(rows, self.history)]
        return (windows, *self.data[rows][1:])


def _convert_final_observations(
    values: Any, flags: ArrayLike | None, steps: Steps, ends: np.ndarray, layout: Layout | None
) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the `final_observations` and `has_final_observation` fields."""
    if values is None and steps.next_observations is not None:
        values = gather_rows(steps.next_observations, ends - 1)
    has_final = np.full(len(ends), values is not None)
    if flags is not None:
        has_final &= convert_to_episode_flags(flags, "has_final_observation", ends)
    if values is None:
        return None, has_final
    finals = convert_observations(values, layout, "final_observations")
    if finals.shape != (expected_shape := (len(ends), *steps.observations.shape[1:])):
        raise ValueError(
            f"final_observations has shape {finals.shape}, but needs {expected_shape}: one "
            "observation per episode."
        )
    check_finite(finals, "final_observations", np.arange(1, len(ends) + 1))
    return finals, has_final
