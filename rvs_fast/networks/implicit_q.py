"""IQL's critic, for one reward or for several at once."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rvs_fast.networks.ensembles import Ensemble, TargetNetwork
from rvs_fast.networks.expectile import ExpectileLearner


class ImplicitQ(nn.Module):
    """V fits an expectile of min Q̄(s, a), and twin Q networks fit r + γ·V(s′).

    No action outside the dataset is ever evaluated.

    Args:
        state_dim: The length of a state.
        action_dim: The length of an action vector.
        hidden_sizes: The hidden layers of each network.
        expectile: τ.
        heads: The number of rewards.
    """

    def __init__(
        self,
        state_dim: int,
        action_dim: int,
        hidden_sizes: Sequence[int],
        expectile: float,
        heads: int = 1,
    ) -> None:
        super().__init__()
        self.v = ExpectileLearner((state_dim, *hidden_sizes, heads), expectile)
        self.q = Ensemble((state_dim + action_dim, *hidden_sizes, heads), members=2)
        self.target_q = TargetNetwork(self.q)

    def forward(
        self,
        states: Tensor,
        actions: Tensor,
        rewards: Tensor,
        next_states: Tensor,
        discounts: Tensor,
        backend: str,
    ) -> tuple[Tensor, Tensor]:
        """Compute the loss of a batch of transitions.

        Args:
            states: `[rows, state_dim]`.
            actions: `[rows, action_dim]`.
            rewards: `[rows, heads]`.
            next_states: `[rows, state_dim]`.
            discounts: `[rows, 1]`, and 0 after a termination.
            backend: The backend of the ops.

        Returns:
            The sum of the V and Q losses, and the detached advantages `[rows, heads]`.
        """
        pairs = torch.cat([states, actions], dim=1)
        with torch.no_grad():
            q_targets = rewards.addcmul(discounts, self.v(next_states, backend)[0])
        v_targets = self.target_q(pairs, backend).amin(0)
        v, q = self.v(states, backend), self.q(pairs, backend)
        loss = self.v.compute_loss(v, v_targets) + functional.mse_loss(q, q_targets.expand_as(q))
        return loss, v_targets - v.detach()[0]

    def compute_action_values(self, states: Tensor, actions: Tensor, backend: str) -> Tensor:
        """Compute min Q(s, a) `[rows, heads]`."""
        return self.q(torch.cat([states, actions], dim=1), backend).amin(0)

    def update_target(self, rate: float) -> None:
        """Move Q̄ the fraction `rate` toward Q."""
        self.target_q.soft_update(self.q, rate)
