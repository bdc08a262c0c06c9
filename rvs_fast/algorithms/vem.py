"""Value-based episodic memory (Ma et al., 2022)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rvs_fast.data.dataset import Dataset
from rvs_fast.data.episodic_memory import compute_best_returns
from rvs_fast.data.transitions import validate_rewards
from rvs_fast.networks.ensembles import TargetNetwork
from rvs_fast.networks.expectile import ExpectileLearner
from rvs_fast.networks.weighted_regression import compute_advantage_weights
from rvs_fast.policy.option_types import PositiveInt, ProperFraction
from rvs_fast.policy.value_based import ValueConfig, ValuePolicy


@dataclass(frozen=True, kw_only=True)
class VEMConfig(ValueConfig):
    """The options of `VEM`."""

    expectile: ProperFraction = 0.3
    """The expectile τ. It is below 0.5 because the maximum in the targets is optimistic."""
    training_steps: PositiveInt = 10_000
    """The default number of updates of `fit`."""
    refresh_every: PositiveInt = 200
    """The number of steps between copying V to V̄ and recomputing the targets."""
    memory: bool = True
    """False uses the one-step target r + γ·V̄(s′) instead of the episodic memory."""


class VEM(ValuePolicy[VEMConfig]):
    """Twin V networks fit an expectile of the memory R(t) = r + γ·max(R(t + 1), V̄(s′)).

    The memory propagates a reward along a whole episode at once. The actor's weights are
    exp(β·A), where A is R − V standardized over the batch. VEM credits a favorable random
    transition to the action, so it suits nearly deterministic tasks.
    """

    name = "vem"
    config_class = VEMConfig
    batch_fields = ("observations", "actions", "memory")

    def build_networks(self, feature_dim: int) -> None:
        """Create the actor, the twin V networks and their targets."""
        super().build_networks(feature_dim)
        sizes = (feature_dim, *self.config.hidden_sizes, 1)
        self.v = ExpectileLearner(sizes, self.config.expectile, members=2)
        self.target_v = TargetNetwork(self.v)
        self.target_encoder = None if self.encoder is None else TargetNetwork(self.encoder)

    def training_fields(self, data: Dataset) -> dict[str, Any]:
        """Return the observations, the actions and the memory under V̄."""
        memory = self._compute_memory(data)
        return {"observations": data.observations, "actions": data.actions, "memory": memory}

    def revised_fields(self, data: Dataset, step: int, steps: int, first: bool) -> dict[str, Any]:
        """Recompute the memory every `refresh_every` steps, and when a run resumes."""
        if step % self.config.refresh_every == 0:
            return {"memory": self.refresh(data)}
        return {"memory": self._compute_memory(data)} if first else {}

    def refresh(self, data: Dataset) -> np.ndarray:
        """Copy V to V̄, and return the memory R `[len(data)]`, the third argument of `forward`."""
        self.target_v.copy.load_state_dict(self.v.state_dict())
        if self.target_encoder is not None and self.encoder is not None:
            self.target_encoder.copy.load_state_dict(self.encoder.state_dict())
        return self._compute_memory(data)

    def forward(self, observations: Any, actions: Any, memory: Any) -> Tensor:  # type: ignore[override]
        """Compute the training loss of a batch.

        Args:
            observations: `[batch, *obs_shape]`, or `[batch, history, *obs_shape]`.
            actions: `[batch, action_dim]`, or indices `[batch]`.
            memory: The targets R `[batch]`, in units of reward.

        Returns:
            The sum of the value and actor losses.

        Raises:
            ValueError: If an array has the wrong shape or is not finite.
        """
        batch, actions = self.preprocessor.prepare_training_batch(observations, actions)
        features = self.compute_features(batch)
        with torch.autocast(self.device.type, enabled=False):
            targets = self.value_scaler(self.convert_column(memory, "memory", batch))
            values = self.v(features, self.backend)[..., 0]
            advantages = targets - values.detach().mean(0)
            # Centering changes no ratio of weights, and makes the cap apply only to the largest.
            advantages = advantages - advantages.mean()
            std = advantages.square().mean().sqrt().clamp(min=1e-6)
            weights = compute_advantage_weights(advantages, self.config.beta / std)
            value_loss = self.v.compute_loss(values, targets)
            return value_loss + self.compute_regression_loss(features, actions, weights)

    def compute_standardized_values(self, batch: Tensor) -> Tensor:
        """Evaluate the mean of the twin V networks."""
        return self.v(self.compute_features(batch), self.backend).mean(0)[:, 0]

    def compute_action_values(self, data: Dataset) -> np.ndarray:
        """Compute R `[len(data)]` at each step of `data`, from the current V."""
        return self._compute_returns(data, self.v, self.encoder)

    def _compute_memory(self, data: Dataset) -> np.ndarray:
        return self._compute_returns(data, self.target_v, self.target_encoder)

    def _compute_returns(
        self, data: Dataset, v: nn.Module, encoder: nn.Module | None
    ) -> np.ndarray:
        rewards = validate_rewards(data).astype(np.float32)
        last_rows, final_observations = data.episode_ends - 1, data.final_observations

        def compute_values(batch: Tensor, rows: np.ndarray) -> Tensor:
            return v(self.preprocessor.compute_features(batch, encoder), self.backend).amin(0)[:, 0]

        values = self.predict_values(data, compute_values)
        next_values = np.roll(values, -1)
        next_values[last_rows] = 0
        if final_observations is not None:

            def compute_final_values(batch: Tensor, rows: np.ndarray) -> Tensor:
                newest = final_observations[last_rows.searchsorted(rows)]
                return compute_values(self.prepare_next_observations(batch, newest), rows)

            final_values = self.predict_values(data, compute_final_values, last_rows)
            bootstraps = data.has_final_observation & ~data.terminated
            next_values[last_rows] = np.where(bootstraps, final_values, 0)
        # Where the outcome is unknown, R is V̄(s).
        incomplete_rows = last_rows[~data.terminated & ~data.has_final_observation]
        rewards[incomplete_rows] = values[incomplete_rows]
        if not self.config.memory:
            return rewards + np.float32(self.config.discount) * next_values
        return compute_best_returns(data, rewards, next_values, self.config.discount)
