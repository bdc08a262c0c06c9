"""TD3 (Fujimoto et al., 2018), for standardized states and actions in [−1, 1]."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rvs_fast.networks.ensembles import Ensemble, TargetNetwork
from rvs_fast.networks.mlp import MLP
from rvs_fast.networks.normalizers import ValueScaler

_TARGET_NOISE_STD, _TARGET_NOISE_CLIP = 0.2, 0.5


class TD3(nn.Module):
    """An actor and twin critics, with target networks and PopArt value normalization.

    The critics output standardized values, so learning is independent of the reward's scale.
    States are `[batch, state_dim]` and actions `[batch, action_dim]` throughout.

    Args:
        state_dim: The size of a state.
        action_dim: The size of an action.
        hidden_sizes: The sizes of each network's hidden layers.
    """

    is_initialized: Tensor

    def __init__(self, state_dim: int, action_dim: int, hidden_sizes: Sequence[int]) -> None:
        super().__init__()
        self.actor = MLP((state_dim, *hidden_sizes, action_dim))
        self.q = Ensemble((state_dim + action_dim, *hidden_sizes, 1), members=2)
        self.target_actor, self.target_q = TargetNetwork(self.actor), TargetNetwork(self.q)
        self.value_scaler = ValueScaler()
        self.register_buffer("is_initialized", torch.tensor(False))

    def update_value_normalization(self, rewards: Tensor, discount: float) -> None:
        """Fit `value_scaler` to `rewards` `[n]`, preserving the learned Q-values."""
        rewards, scaler = rewards.double(), self.value_scaler
        mean = rewards.mean() / (1 - discount)
        std = (rewards.square().mean() / (1 - discount)).sqrt()
        std = std if std > 1e-30 else scaler.std
        if self.is_initialized:
            for critic in self.q, self.target_q.copy:
                for twin in critic.children():
                    assert isinstance(twin, MLP)
                    twin.scale_output(scaler.std / std)
                    twin.shift_output((scaler.mean - mean) / std)
        scaler.mean.copy_(mean)
        scaler.std.copy_(std)
        self.is_initialized.fill_(True)

    def compute_actions(self, states: Tensor, backend: str) -> Tensor:
        """Compute the actor's deterministic actions."""
        return self.actor(states, backend).tanh()

    def compute_values(self, states: Tensor, actions: Tensor, backend: str) -> Tensor:
        """Compute the smaller target Q-value `[batch]`, minus the mean value, in reward units."""
        outputs = self.target_q(torch.cat([states, actions], dim=1), backend)
        return self.value_scaler.std * outputs.amin(0)[:, 0]

    def compute_critic_loss(
        self,
        states: Tensor,
        actions: Tensor,
        rewards: Tensor,
        next_states: Tensor,
        discounts: Tensor,
        backend: str,
    ) -> Tensor:
        """Compute the normalized squared TD error, with target policy smoothing.

        `rewards` and `discounts` are `[batch]`, and a discount is 0 after a termination.
        """
        noise = torch.empty_like(actions).normal_(std=_TARGET_NOISE_STD)
        noise = noise.clamp(-_TARGET_NOISE_CLIP, _TARGET_NOISE_CLIP)
        next_actions = (self.target_actor(next_states, backend).tanh() + noise).clamp(-1, 1)
        next_values = self.value_scaler.mean + self.compute_values(
            next_states, next_actions, backend
        )
        targets = self.value_scaler(rewards.addcmul(discounts, next_values))
        q = self.q(torch.cat([states, actions], dim=1), backend).squeeze(2)
        return functional.mse_loss(q, targets.expand_as(q))

    def compute_actor_loss(
        self, states: Tensor, buffer_actions: Tensor, imitation: float, backend: str
    ) -> Tensor:
        """Compute −Q₁(s, π(s)), divided by its magnitude, plus `imitation` times a cloning loss.

        Only buffer actions that Q₁ rates above π's are cloned (the Q-filter of Nair et al., 2018).
        The critic gets no gradient.
        """
        critic, actions = next(self.q.children()), self.compute_actions(states, backend)
        frozen = {name: weight.detach() for name, weight in critic.named_parameters()}
        actor_q, buffer_q = (
            torch.func.functional_call(critic, frozen, (torch.cat([states, each], dim=1), backend))
            for each in (actions, buffer_actions)
        )
        value = actor_q.mean()
        magnitude = (value.detach() + self.value_scaler.mean / self.value_scaler.std).abs() + 1
        imitation_loss = ((actions - buffer_actions).square() * (buffer_q > actor_q)).mean()
        return imitation * imitation_loss - value / magnitude

    def update_targets(self, rate: float) -> None:
        """Apply a Polyak update: at `rate` for the actor, and twice that for the critics."""
        self.target_actor.soft_update(self.actor, rate)
        self.target_q.soft_update(self.q, min(1, 2 * rate))
