"""A policy's observation and action spaces, and the metadata of its environment."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from rvs_fast.data.action_space import ActionSpace
from rvs_fast.data.actions import validate_action_bounds
from rvs_fast.data.dataset import Dataset
from rvs_fast.data.observations import Layout
from rvs_fast.validation import check_count


@dataclass(frozen=True)
class Spaces:
    """A policy's observation and action spaces, as JSON-serializable values.

    Attributes:
        obs_shape: The shape of one flattened observation.
        action_dim: The length of an encoded continuous action, or None.
        num_actions: The number of encoded discrete actions, or None.
        action_bounds: `[low, high]`, each a list of `action_dim` numbers, or None.
        history: The number of most recent observations that the policy sees.
        action_space: The environment's action space, which `act` returns members of.
    """

    obs_shape: tuple[int, ...]
    action_dim: int | None
    num_actions: int | None
    action_bounds: Any
    history: int
    action_space: ActionSpace

    @classmethod
    def create(
        cls,
        obs_dim: Any,
        action_dim: int | None,
        num_actions: int | None,
        bounds: Any,
        history: int,
        action_space: Any = None,
    ) -> Self:
        """Validate the arguments of `Policy`'s constructor, and infer those that are omitted.

        Raises:
            ValueError: If a size is invalid, or the arguments contradict each other.
        """
        if isinstance(action_space, dict):
            action_space = ActionSpace.from_dict(action_space)
        elif not isinstance(action_space, ActionSpace | None):
            if bounds is None and hasattr(action_space, "low"):
                bounds = action_space.low.ravel(), action_space.high.ravel()
            action_space = ActionSpace.from_gymnasium(action_space)
        if action_space is not None:
            encoding = action_space.action_dim, action_space.num_actions
            if (action_dim, num_actions) not in (encoding, (None, None)):
                raise ValueError(
                    f"action_space needs (action_dim, num_actions) = {encoding}, not "
                    f"{action_dim, num_actions}. Omit both."
                )
            action_dim, num_actions = encoding
        shape = tuple(check_count(size, "obs_dim") for size in np.atleast_1d(obs_dim).tolist())
        if action_dim is not None and num_actions is None:
            action_dim = check_count(action_dim, "action_dim")
            action_space = action_space or ActionSpace.box([action_dim])
            if bounds is not None:
                bounds = [limit.tolist() for limit in validate_action_bounds(bounds, action_dim)]
        elif action_dim is not None or num_actions is None:
            raise ValueError("Give either action_dim, for continuous actions, or num_actions.")
        elif bounds is not None:
            raise ValueError("action_bounds does not apply to discrete actions.")
        else:
            num_actions = check_count(num_actions, "num_actions")
            action_space = action_space or ActionSpace.discrete(num_actions)
        history = check_count(history, "history")
        return cls(shape, action_dim, num_actions, bounds, history, action_space)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of the policy's input: `obs_shape`, after a history axis if there is one."""
        return self.obs_shape if self.history == 1 else (self.history, *self.obs_shape)

    @property
    def discrete(self) -> bool:
        """Whether actions are encoded as indices."""
        return self.num_actions is not None

    @property
    def action_size(self) -> int:
        """The length of an action as a network's input, where a discrete one is one-hot."""
        return self.action_dim or self.num_actions or 0


@dataclass(frozen=True)
class EnvMetadata:
    """What a dataset recorded about its environment. `Dataset` documents the attributes."""

    observation_layout: Layout | None = None
    env_id: str | None = None
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None
    reference_scores: tuple[float, float] | None = None

    @classmethod
    def from_dataset(cls, data: Dataset) -> Self:
        """Copy the metadata of `data`."""
        return cls(**{name: getattr(data, name) for name in cls.__dataclass_fields__})

    def override_environment(self, env_id: str | None, max_episode_steps: int | None) -> Self:
        """Apply the caller's overrides. A different `env_id` discards the settings and scores."""
        metadata = self
        if env_id is not None and self.env_id not in (None, env_id):
            metadata = type(self)(self.observation_layout)
        limit = max_episode_steps or metadata.max_episode_steps
        return replace(metadata, env_id=env_id or metadata.env_id, max_episode_steps=limit)
