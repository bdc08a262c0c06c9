"""A goal-conditioned Gaussian over a future standardized state."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from rvs_fast.networks.distributions import GaussianMixture
from rvs_fast.networks.mlp import MLP


class Planner(nn.Module):
    """Models the offset from a state to a future one, divided by its root mean square.

    `states`, `goals` and the future states `targets` are `[batch, state_dim]` throughout.

    Args:
        state_dim: The size of a state.
        hidden_sizes: The sizes of the hidden layers.
    """

    offset_scale: Tensor

    def __init__(self, state_dim: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.density = GaussianMixture(state_dim, components=1, mode_radius=0)
        self.network = MLP((2 * state_dim, *hidden_sizes, self.density.size))
        self.register_buffer("offset_scale", torch.ones(state_dim))

    def calibrate(self, states: Tensor, targets: Tensor) -> None:
        """Set `offset_scale` from a dataset's pairs of states."""
        rms = (targets - states).square().mean(0).sqrt()
        self.offset_scale.copy_(rms.where(rms > 0, 1))

    def compute_offsets(self, states: Tensor, targets: Tensor) -> Tensor:
        """Compute the normalized offsets from `states` to `targets`."""
        return (targets - states) / self.offset_scale

    def compute_log_probs(
        self, states: Tensor, goals: Tensor, targets: Tensor, backend: str
    ) -> Tensor:
        """Compute the log-density `[batch]` of the offsets to `targets`."""
        output = self.network(torch.cat([states, goals], dim=1), backend)
        return self.density.compute_log_probs(
            output, self.compute_offsets(states, targets), backend
        )

    @torch.no_grad()
    def plan(
        self, states: Tensor, goals: Tensor, generator: Generator | None, backend: str
    ) -> Tensor:
        """Sample future states, or return their mean if `generator` is None."""
        output = self.network(torch.cat([states, goals], dim=1), backend)
        return states.addcmul(
            self.density.select_actions(output, generator, backend), self.offset_scale
        )

    def compute_planning_error(
        self, states: Tensor, goals: Tensor, targets: Tensor, backend: str
    ) -> Tensor:
        """Compute the root mean square normalized offset `[batch]` from the plan to `targets`."""
        planned = self.plan(states, goals, None, backend)
        return self.compute_offsets(planned, targets).square().mean(1).sqrt()
