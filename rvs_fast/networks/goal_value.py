"""V(s, g) for a reward of −1 per step until the goal, learned from states alone."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rvs_fast.networks.ensembles import Ensemble, TargetNetwork
from rvs_fast.networks.expectile import compute_expectile_loss


class GoalValue(nn.Module):
    """Twin goal-conditioned value networks, with target networks.

    States and goals are standardized, and `[batch, state_dim]` throughout.

    Args:
        state_dim: The size of a state.
        hidden_sizes: The sizes of the hidden layers.
        discount: The discount γ.
    """

    def __init__(self, state_dim: int, hidden_sizes: Sequence[int], discount: float) -> None:
        super().__init__()
        # Values reach −1/(1 − γ). At this scale, the networks' outputs are in [−4, 0].
        self.discount, self.value_scale = discount, 0.25 / (1 - discount)
        self.twins = Ensemble((2 * state_dim, *hidden_sizes, 1), members=2)
        self.target = TargetNetwork(self.twins)

    @torch.no_grad()
    def compute_estimates(self, states: Sequence[Tensor], goals: Tensor, backend: str) -> Tensor:
        """Compute the twins' mean value `[len(states), batch]`, in steps."""
        values = self.twins(_concatenate_goals(states, goals), backend).mean(0)
        return self.value_scale * values.reshape(len(states), -1)

    def compute_loss(
        self,
        states: Tensor,
        next_states: Tensor,
        goals: Tensor,
        reached: Tensor,
        expectile: float,
        backend: str,
    ) -> Tensor:
        """Compute the expectile TD loss. `reached` `[batch]` is 1 where the state is its goal.

        Each twin bootstraps from its own target network. The sign of the pessimistic advantage
        selects the expectile weight for both.
        """
        target_values = self.target(_concatenate_goals((states, next_states), goals), backend)
        current_values, next_values = target_values.reshape(2, 2, -1).unbind(1)
        targets = (1 - reached) * (self.discount * next_values - 1 / self.value_scale)
        values = self.twins(_concatenate_goals((states,), goals), backend)[..., 0]
        advantages = targets.amin(0) - current_values.mean(0)
        return self.value_scale * compute_expectile_loss(targets - values, expectile, advantages)

    def update_target(self, rate: float) -> None:
        """Apply a Polyak update to the target networks."""
        self.target.soft_update(self.twins, rate)


def _concatenate_goals(states: Sequence[Tensor], goals: Tensor) -> Tensor:
    return torch.cat([torch.cat([each, goals], dim=1) for each in states])
