"""Implicit Q-learning (Kostrikov, Nair and Levine, 2022)."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rvs_fast.data.dataset import Dataset
from rvs_fast.data.transitions import Transitions, build_transitions
from rvs_fast.networks.implicit_q import ImplicitQ
from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.networks.weighted_regression import compute_advantage_weights
from rvs_fast.policy.option_types import Fraction, PositiveFloat
from rvs_fast.policy.value_based import ValueConfig, ValuePolicy

_MIN_SCALED_RETURN_RANGE = 100


@dataclass(frozen=True, kw_only=True)
class IQLConfig(ValueConfig):
    """The options of `IQL`."""

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "maze": dict(expectile=0.9, beta=10.0, reward_scale=1.0)
    }
    """The preset "maze" suits sparse-reward navigation."""

    reward_scale: PositiveFloat | None = None
    """Multiplies the advantage that β applies to. None scales the range of episode returns to the
    longest episode's length (1,000 in locomotion), and to at least 100."""
    target_rate: Fraction = 0.005
    """The Polyak rate at which the target Q̄ follows Q after each step."""


class IQL(ValuePolicy[IQLConfig]):
    """Fits the dataset's actions with weights exp(β·(min Q̄(s, a) − V(s)))."""

    name = "iql"
    config_class = IQLConfig
    batch_fields: tuple[str, ...] = Transitions._fields
    reward_scale: Tensor

    def build_networks(self, feature_dim: int) -> None:
        """Create the actor and the critic."""
        super().build_networks(feature_dim)
        config = self.config
        self.critic = ImplicitQ(feature_dim, self.actor_size, config.hidden_sizes, config.expectile)
        self.register_buffer("reward_scale", torch.tensor(config.reward_scale or 1.0))

    def calibrate_values(self, data: Dataset) -> None:
        """Set the value scaler, and `reward_scale` unless the config gives it."""
        super().calibrate_values(data)
        assert data.episode_returns is not None
        if self.config.reward_scale is None:
            return_range, magnitude = np.ptp(data.episode_returns), abs(data.episode_returns).max()
            # Episodes with equal returns can still differ in discounted return.
            return_range = magnitude if return_range <= 1e-6 * magnitude else return_range
            # A fixed range of 1,000 would turn a short task's value errors into large weights.
            scaled_range = max(data.episode_lengths.max(), _MIN_SCALED_RETURN_RANGE)
            self.reward_scale.fill_(scaled_range / return_range if return_range else 1.0)

    def training_fields(self, data: Dataset) -> dict[str, Any]:
        """Return the one-step transitions of `data`."""
        return build_transitions(data)._asdict()

    def forward(  # type: ignore[override]
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminations: Any,
    ) -> Tensor:
        """Compute the training loss of a batch of transitions.

        Args:
            observations: `[batch, *obs_shape]`, or `[batch, history, *obs_shape]`.
            actions: `[batch, action_dim]`, or indices `[batch]`.
            rewards: `[batch]`.
            next_observations: `[batch, *obs_shape]`, even with a history.
            terminations: `[batch]`. A time limit is not a termination.

        Returns:
            The sum of the critic's and the actor's losses.

        Raises:
            ValueError: If an array has the wrong shape or is not finite.
        """
        batch, actions = self.preprocessor.prepare_training_batch(observations, actions)
        return self._compute_td_loss(batch, actions, rewards, next_observations, terminations)

    def after_step(self) -> None:
        """Update the target Q̄."""
        self.critic.update_target(self.config.target_rate)

    def rescale_actions(self, rescaling: Rescaling) -> None:
        """Adjust the actor's outputs and the Q networks' inputs."""
        super().rescale_actions(rescaling)
        rescaling.adjust_last_inputs(self.critic.q, self.critic.target_q)

    def compute_standardized_values(self, batch: Tensor) -> Tensor:
        """Evaluate V."""
        return self.critic.v(self.compute_features(batch), self.backend)[0, :, 0]

    def compute_action_values(self, data: Dataset) -> np.ndarray:
        """Compute min Q(s, a) `[len(data)]` at each step of `data`, in units of reward."""
        dataset_actions = build_transitions(data).actions

        def compute_q(batch: Tensor, rows: np.ndarray) -> Tensor:
            _, actions = self.preprocessor.prepare_training_batch(batch, dataset_actions[rows])
            inputs = self.compute_features(batch), self.preprocessor.vectorize_actions(actions)
            return self.critic.compute_action_values(*inputs, self.backend)[:, 0]

        return self.predict_values(data, compute_q)

    def _compute_td_loss(
        self,
        batch: Tensor,
        actions: Tensor,
        rewards: Any,
        next_observations: Any,
        terminations: Any,
    ) -> Tensor:
        config, features = self.config, self.compute_features(batch)
        with torch.no_grad():
            next_batch = self.prepare_next_observations(batch, next_observations)
            next_features = self.compute_features(next_batch)
        with torch.autocast(self.device.type, enabled=False):
            continues = 1 - self.convert_column(terminations, "terminations", batch)
            discounts = config.discount**self.steps_per_decision * continues
            rewards = self.convert_column(rewards, "rewards", batch)
            critic_loss, advantages = self.critic(
                features,
                self.preprocessor.vectorize_actions(actions),
                self.value_scaler.normalize_rewards(rewards, discounts)[:, None],
                next_features,
                discounts[:, None],
                self.backend,
            )
            beta = config.beta * self.reward_scale * self.value_scaler.std
            weights = compute_advantage_weights(advantages[:, 0], beta)
            return critic_loss + self.compute_regression_loss(features, actions, weights)
