"""A ring buffer of transitions that tracks episode boundaries."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rvs_fast.data.dataset import Dataset
from rvs_fast.data.transitions import (
    count_remaining_steps,
    gather_future_observations,
    sum_discounted_rewards,
)


class ReplayBuffer:
    """Transitions in the environment's units, stored in tensors that a captured step can read.

    Args:
        fields: A tensor `[capacity, …]` for each field. "remaining_steps" counts the stored steps
            of a row's episode, from that row on.
        added_count: The number of steps added so far, including overwritten ones.
    """

    def __init__(self, fields: dict[str, Tensor], added_count: int) -> None:
        self.fields, self.added_count = fields, added_count
        self.capacity, self.episode_length = len(fields["remaining_steps"]), 0
        # A tensor, so that a replayed graph sees it grow.
        self.size = fields["remaining_steps"].new_full((), min(added_count, self.capacity))

    @classmethod
    def allocate(cls, capacity: int, observation: Any, action: Any, device: torch.device) -> Self:
        """Create an empty buffer with the shapes and dtypes of one `observation` and `action`."""
        examples = dict(observations=observation, actions=action, next_observations=observation)
        examples |= dict(rewards=np.float32(0), terminations=np.float32(0), remaining_steps=0)
        rows = {name: torch.tensor(example, device=device) for name, example in examples.items()}
        return cls({name: row.new_zeros(capacity, *row.shape) for name, row in rows.items()}, 0)

    @classmethod
    def from_states(cls, data: Dataset) -> Self:
        """Create a full buffer of the observations of `data`, with no actions or rewards."""
        fields = dict(observations=data.observations, remaining_steps=count_remaining_steps(data))
        fields["next_observations"] = gather_future_observations(data)
        return cls({name: torch.tensor(field) for name, field in fields.items()}, len(data))

    def add(self, ends_episode: bool, **transition: Any) -> None:
        """Overwrite the oldest step, so that every stored step's successors remain stored."""
        index, remaining_steps = self.added_count % self.capacity, self.fields["remaining_steps"]
        for name, value in transition.items():
            self.fields[name][index] = torch.as_tensor(value)
        episode_start = index - min(self.episode_length, self.capacity - 1)
        remaining_steps[max(episode_start, 0) : index] += 1
        if episode_start < 0:  # The episode wraps around.
            remaining_steps[episode_start:] += 1
        remaining_steps[index] = 1
        self.added_count += 1
        self.episode_length = 0 if ends_episode else self.episode_length + 1
        self.size.fill_(min(self.added_count, self.capacity))

    def sample_indices(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        """Sample row indices `[count]` uniformly, with replacement."""
        integers = torch.randint(2**62, (count,), generator=generator, device=self.size.device)
        return integers % self.size

    def gather(self, indices: Tensor, *names: str) -> list[Tensor]:
        """Return the rows `indices` of each named field."""
        return [self.fields[name].index_select(0, indices) for name in names]

    def gather_future_observations(self, indices: Tensor, steps: Tensor) -> Tensor:
        """Return the observation `steps` (at least 1) after each row, or its episode's last."""
        offsets = torch.minimum(steps, *self.gather(indices, "remaining_steps"))
        return self.gather((indices + offsets - 1) % self.capacity, "next_observations")[0]

    def compute_n_step_returns(self, indices: Tensor, steps: int, discount: float) -> list[Tensor]:
        """Compute the terms of n-step TD targets, stopping at each episode's last stored step.

        Args:
            indices: Row indices `[batch]`.
            steps: n.
            discount: γ.

        Returns:
            The discounted reward sums `[batch]`, the observations to bootstrap from, and the
            discounts `[batch]` of those, which are 0 after a termination.
        """
        offsets = torch.arange(steps, device=indices.device)
        step_counts = self.gather(indices, "remaining_steps")[0].clamp(max=steps)
        windows = ((indices[:, None] + offsets) % self.capacity).flatten()
        rewards = self.gather(windows, "rewards")[0].view(-1, steps)
        returns = sum_discounted_rewards(rewards, discount**offsets, offsets < step_counts[:, None])
        last = (indices + step_counts - 1) % self.capacity
        next_observations, terminations = self.gather(last, "next_observations", "terminations")
        return [returns, next_observations, discount**step_counts * (1 - terminations)]

    def state_dict(self) -> dict[str, Tensor]:
        """Return the filled rows of each field, and `added_count` as "added"."""
        filled = {name: field[: self.added_count] for name, field in self.fields.items()}
        return filled | {"added": torch.tensor(self.added_count)}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Restore `state_dict` in place. An episode that was in progress stays truncated."""
        self.added_count = int(tensors["added"])
        self.size.fill_(min(self.added_count, self.capacity))
        for name, field in self.fields.items():
            field[: self.added_count] = tensors[name]
