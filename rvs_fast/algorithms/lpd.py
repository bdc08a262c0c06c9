"""Lossless primitive discovery (Yang et al., Flow to Control, 2023)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Generator, Tensor, nn

from rvs_fast.algorithms.iql import IQL, IQLConfig
from rvs_fast.data.dataset import Dataset
from rvs_fast.data.transitions import (
    Transitions,
    build_action_chunks,
    build_transitions,
    find_complete_rows,
)
from rvs_fast.networks.batching import map_rows
from rvs_fast.networks.flow import Flow
from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.policy.option_types import NonNegativeFloat, PositiveInt, ProperFraction

# The latent policy's range [−1, 1] spans this many standard deviations of the flow's prior.
_LATENT_BOUND = 2.0
# Without noise, actions that lie exactly on a bound would make the likelihood unbounded.
_ACTION_NOISE_STD = 0.01


@dataclass(frozen=True, kw_only=True)
class LPDConfig(IQLConfig):
    """The options of `LPD`."""

    expectile: ProperFraction = 0.9
    """The expectile τ. At 0.5, V is the behavior policy's value; toward 1, its best chunks'."""
    beta: NonNegativeFloat = 10.0
    """The inverse temperature β of the actor's weights exp(β·advantage). 0 is behavior cloning."""
    training_steps: PositiveInt = 40_000
    """The default number of updates of `fit`, for both stages together."""
    chunk: PositiveInt = 10
    """The number of actions in a primitive."""
    flow_share: ProperFraction = 0.25
    """The initial fraction of a run that trains the flow. IQL trains for the rest."""
    flow_width: PositiveInt = 50
    """The size of the hidden layers in each of the flow's coupling layers."""
    couplings: PositiveInt = 2
    """The number of coupling layers in the flow."""


class LPD(IQL):
    """IQL over the latents of a normalizing flow, each of which decodes to `chunk` actions.

    `plan` returns the whole chunk, which `evaluate` and `predict` execute open loop. `act` returns
    its first action.
    """

    name = "lpd"
    config_class = LPDConfig
    config: LPDConfig
    batch_fields = (*Transitions._fields, "latents")
    trains_in_stages = True
    # The flow models scale·action + shift, which is invariant when fine-tuning widens the range.
    flow_scale: Tensor
    flow_shift: Tensor

    @property
    def steps_per_decision(self) -> int:
        """The chunk length."""
        return self.config.chunk

    @property
    def actor_size(self) -> int:
        """The length of a latent, `chunk * action_dim`."""
        return self.config.chunk * self.spaces.action_size

    def build_networks(self, feature_dim: int) -> None:
        """Create IQL's networks and the flow."""
        if self.spaces.discrete:
            raise ValueError("LPD's flow needs continuous actions. Use IQL or VEM.")
        if self.spaces.history > 1 or self.encoder is not None:
            raise ValueError("LPD takes neither a history nor a custom encoder. IQL takes both.")
        super().build_networks(feature_dim)
        config = self.config
        self.flow = Flow(self.actor_size, feature_dim, config.flow_width, config.couplings)
        self.register_buffer("flow_scale", torch.ones(self.spaces.action_size))
        self.register_buffer("flow_shift", torch.zeros(self.spaces.action_size))
        self.is_fitting_flow = False

    def usable_rows(self, data: Dataset) -> np.ndarray:
        """Return the indices of the steps whose chunk has a known outcome."""
        return find_complete_rows(data, self.config.chunk)

    def training_fields(self, data: Dataset) -> dict[str, Any]:
        """Return `chunk`-step transitions, with latents of zero until the flow is trained."""
        transitions = build_transitions(data, self.config.chunk, self.config.discount)
        chunks = build_action_chunks(data, self.config.chunk)
        latents = np.zeros((len(data), self.actor_size), np.float32)
        return transitions._asdict() | {"actions": chunks, "latents": latents}

    def revised_fields(self, data: Dataset, step: int, steps: int, first: bool) -> dict[str, Any]:
        """Select the training stage, and encode the dataset when IQL's stage starts or resumes."""
        flow_step_count = int(self.config.flow_share * steps)
        self.is_fitting_flow = step < flow_step_count
        if self.is_fitting_flow or not (first or step == flow_step_count):
            return {}
        chunks = build_action_chunks(data, self.config.chunk)
        latents = self.predict_in_batches(
            data, lambda batch, rows: self._encode(batch, chunks[rows])
        )
        return {"latents": latents}

    def forward(  # type: ignore[override]
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminations: Any,
        latents: Any,
    ) -> Tensor:
        """Compute the flow's loss while `is_fitting_flow`, and otherwise IQL's.

        Args:
            observations: `[batch, *obs_shape]`, at the start of each chunk.
            actions: `[batch, chunk, action_dim]`.
            rewards: Each chunk's discounted sum, `[batch]`.
            next_observations: `[batch, *obs_shape]`, after each chunk.
            terminations: `[batch]`.
            latents: The flow's encoding of `actions`, `[batch, chunk * action_dim]`.

        Returns:
            The scalar loss.

        Raises:
            ValueError: If an array has the wrong shape or is not finite.
        """
        batch, _ = self.preprocessor.prepare_observations(observations)
        if self.is_fitting_flow:
            chunks = self._normalize_chunks(actions, batch)
            noisy = chunks + _ACTION_NOISE_STD * torch.randn_like(chunks)
            log_probs = self.flow.log_likelihood(noisy, self.compute_features(batch))
            return -log_probs.mean() / self.actor_size
        scaled = self._convert_latents(latents, batch) / _LATENT_BOUND
        return self._compute_td_loss(batch, scaled, rewards, next_observations, terminations)

    def compute_actions(
        self,
        features: Tensor,
        tilt: float | None,
        generator: Generator | None,
        whole_chunk: bool = False,
    ) -> Tensor:
        """Select a latent, and decode its first action, or all of them if `whole_chunk`."""
        latents = _LATENT_BOUND * self.select_actions(features, generator).clamp(-1, 1)
        chunks = self._decode(features, latents)
        return chunks if whole_chunk else chunks[:, 0]

    def plan(self, observations: Any, **act_kwargs: Any) -> Any:
        """Compute the next `chunk` actions, for one observation or for each of a batch."""
        return self.act(observations, whole_chunk=True, **act_kwargs)

    @torch.no_grad()
    def encode(self, observations: Any, chunks: Any) -> Any:
        """Map chunks of actions to the flow's latents.

        Args:
            observations: `[batch, *obs_shape]`, at the start of each chunk.
            chunks: `[batch, chunk, *action_shape]`.

        Returns:
            `[batch, chunk * action_dim]`, with the array type of `observations`.

        Raises:
            ValueError: If an array has the wrong shape or is not finite.
        """
        batch, _ = self.preprocessor.prepare_observations(observations)
        latents = self._encode(batch, self.preprocessor.encode_actions(chunks))
        return self.convert_output(latents, observations)

    @torch.no_grad()
    def decode(self, observations: Any, latents: Any) -> Any:
        """Invert `encode`, clipping to the dataset's range of actions.

        Args:
            observations: `[batch, *obs_shape]`.
            latents: `[batch, chunk * action_dim]`.

        Returns:
            `[batch, chunk, *action_shape]`, with the array type of `observations`.

        Raises:
            ValueError: If an array has the wrong shape or is not finite.
        """
        batch, _ = self.preprocessor.prepare_observations(observations)
        chunks = self._decode(self.compute_features(batch), self._convert_latents(latents, batch))
        actions = self.decode_actions(self.preprocessor.denormalize_actions(chunks), batch)
        return self.convert_output(actions, observations)

    def compute_action_values(self, data: Dataset) -> np.ndarray:
        """Raise a `ValueError`, since Q takes chunks."""
        raise ValueError("LPD values chunks of actions, not single ones. Use IQL or VEM.")

    def after_step(self) -> None:
        """Update the target Q̄, in IQL's stage only."""
        if not self.is_fitting_flow:
            super().after_step()

    def rescale_actions(self, rescaling: Rescaling) -> None:
        """Adjust the flow's input transform. The actor and the critic see only latents."""
        self.flow_shift.addcmul_(rescaling.shift, self.flow_scale)
        self.flow_scale.mul_(rescaling.scale)

    def get_captured_modules(self) -> list[nn.Module]:
        """Exclude the flow in IQL's stage. Capture rejects its indexing when acting runs it."""
        unused = set() if self.is_fitting_flow else set(self.flow.modules())
        return [module for module in self.modules() if module not in unused]

    def _encode(self, batch: Tensor, chunks: Any) -> Tensor:
        return self.flow.encode(self._normalize_chunks(chunks, batch), self.compute_features(batch))

    def _decode(self, features: Tensor, latents: Tensor) -> Tensor:
        flat = self.check_finite_output(map_rows(self.flow.decode, latents, features))
        return (flat.unflatten(1, (self.config.chunk, -1)) - self.flow_shift) / self.flow_scale

    def _normalize_chunks(self, chunks: Any, batch: Tensor) -> Tensor:
        scaled = self.preprocessor.normalize_actions(chunks, (len(batch), self.config.chunk))
        return self.flow_shift.addcmul(scaled.clamp(-1, 1), self.flow_scale).flatten(1)

    def _convert_latents(self, latents: Any, batch: Tensor) -> Tensor:
        shape = (len(batch), self.actor_size)
        return self.preprocessor.convert_field(latents, "latents", shape).float()
