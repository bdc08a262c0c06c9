"""The UBER policy."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from rvs_fast.algorithms.uber.candidate_selector import CRITIC_SELECTION, CandidateSelector
from rvs_fast.algorithms.uber.config import UBERConfig
from rvs_fast.data.dataset import Dataset
from rvs_fast.data.replay_buffer import ReplayBuffer
from rvs_fast.data.transitions import Transitions, build_transitions, find_complete_rows
from rvs_fast.networks.batching import map_batches
from rvs_fast.networks.distributions import gather_rows, select_index
from rvs_fast.networks.ensembles import Ensemble
from rvs_fast.networks.implicit_q import ImplicitQ
from rvs_fast.networks.mlp import MLP
from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.networks.td3 import TD3
from rvs_fast.networks.weighted_regression import compute_advantage_weights, compute_weighted_loss
from rvs_fast.policy.base import Policy
from rvs_fast.policy.online_policy import OnlineObjective, OnlinePolicy, group_parameters
from rvs_fast.validation import check_type

# Random rewards have mean 1 and std 1. The critic's output is the centered value over this scale.
_VALUE_SCALE = 10.0
# With one-step targets, a distant termination takes tens of thousands of steps to propagate.
_TD_STEPS = 5


class UBER(OnlinePolicy[UBERConfig]):
    """Unsupervised behavior extraction (Hu et al., 2023).

    `fit` extracts behaviors from a reward-free dataset, with one IQL head for each of several
    random rewards. `fit_online` then learns a task by TD3, whose critic selects among the
    candidates: the behaviors, then the added policies, then TD3's actor.

    `act(observation, candidate=i)` uses one candidate, and `candidate=-1` critic-based selection.
    By default, `act` uses `leader`.

    Attributes:
        leader: The index of the candidate with the best recent returns, or -1.
    """

    name = "uber"
    config_class = UBERConfig
    batch_fields: tuple[str, ...] = Transitions._fields
    source_fields = ("observations", "actions", "endings", "final_observations")
    probe_kwargs: ClassVar[dict[str, Any]] = {"candidate": 0}
    reward_seed: Tensor
    leader: Tensor

    @classmethod
    def from_policies(
        cls, policies: Sequence[Policy], *, seed: int | None = None, **options: Any
    ) -> Self:
        """Build a UBER that fine-tunes trained policies, with no extracted behaviors.

        Args:
            policies: The frozen candidates. The first gives the spaces and the normalization.
            seed: Fixes the initial weights.
            **options: `backend`, and fields of `UBERConfig`.

        Returns:
            A model whose leader is the first policy.

        Raises:
            ValueError: If `policies` is empty, or their spaces differ or are discrete.
        """
        is_list = isinstance(policies, Sequence) and len(policies) > 0
        if not (is_list and all(isinstance(policy, Policy) for policy in policies)):
            raise ValueError("Pass a list of one policy or more. See load_policy.")
        first = policies[0]
        spaces = asdict(first.spaces) | {"history": max(p.spaces.history for p in policies)}
        model = cls.create_seeded(seed, spaces.pop("obs_shape"), **spaces, behaviours=0, **options)
        # The limits are left out, since exploration may leave the first policy's range.
        scalers = first.preprocessor.state_dict().items()
        model.preprocessor.load_state_dict(
            {k: v for k, v in scalers if not k.endswith(("_limit", "has_dataset_bounds"))},
            strict=False,
        )
        model.task = first.task
        for policy in policies:
            model.add(policy)
        model.leader.zero_()
        return model

    def build_networks(self, feature_dim: int) -> None:
        """Build TD3 and, if there are behaviors, their heads and IQL critic."""
        super().build_networks(feature_dim)
        config, size = self.config, self.spaces.action_size
        if self.spaces.discrete:
            raise ValueError("UBER learns by TD3, which needs continuous actions.")
        self.td3, self.members = TD3(feature_dim, size, config.hidden_sizes), nn.ModuleList()
        self.register_buffer("leader", torch.tensor(CRITIC_SELECTION))
        # Cached, because reading the buffers would synchronize a GPU and break a graph capture.
        self._has_selection = False
        self.register_load_state_dict_post_hook(_reset_selection_cache)
        if not config.behaviours:
            return
        if self.spaces.history > 1:
            raise ValueError("UBER extracts behaviors without a history. See UBER.from_policies.")
        self.critic = ImplicitQ(
            feature_dim, size, config.hidden_sizes, config.expectile, config.behaviours
        )
        self.heads = MLP((feature_dim, *config.hidden_sizes, config.behaviours * size))
        self.register_buffer("reward_seed", torch.randint(2**62, ()))

    @property
    def candidate_count(self) -> int:
        """The number of behaviors and added policies, plus one for the actor."""
        return self.config.behaviours + len(self.members) + 1

    def add(self, policy: Policy) -> None:
        """Add a frozen copy of `policy` as a candidate. It is saved with this model.

        Args:
            policy: Any policy with the same spaces, and a history no longer than this one's.

        Raises:
            ValueError: If its spaces or history do not match.
        """
        check_type(policy, Policy, "load_policy")
        expected, actual = self.spaces, policy.spaces
        if (actual.obs_shape, actual.action_dim) != (expected.obs_shape, expected.action_dim):
            raise ValueError(
                f"The policy has {actual}, which does not fit the library's {expected}."
            )
        if actual.history > expected.history:
            raise ValueError(
                f"The policy sees {actual.history} observations, and the library only "
                f"{expected.history}. UBER.from_policies takes the longest history."
            )
        self.members.append(copy.deepcopy(policy).requires_grad_(False).to(self.device))
        self._has_selection = False

    def get_fixed_tensors(self) -> dict[str, Tensor]:
        """Return the tensors of the added policies."""
        return self.members.state_dict(prefix="members.")

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return the parameters that pretraining updates."""
        return group_parameters(self.critic.v, self.critic.q, self.heads)

    def usable_rows(self, data: Dataset) -> np.ndarray:
        """Return the steps whose next observation is known, or that terminate."""
        return find_complete_rows(data)

    def training_fields(self, data: Dataset) -> dict[str, Any]:
        """Return transitions with random rewards `[len(data), behaviours]`."""
        if not self.config.behaviours:
            raise ValueError("With behaviours=0 there is nothing to extract. Call fit_online.")
        transitions = build_transitions(replace(data, rewards=np.zeros(len(data), np.float32)))
        return transitions._replace(rewards=self._compute_random_rewards(transitions))._asdict()

    def forward(  # type: ignore[override]
        self,
        observations: Any,
        actions: Any,
        rewards: Any,
        next_observations: Any,
        terminations: Any,
    ) -> Tensor:
        """Compute the multi-head IQL loss of a batch. `rewards` is `[batch, behaviours]`."""
        config, preprocessor = self.config, self.preprocessor
        batch, actions = preprocessor.prepare_training_batch(observations, actions)
        rewards = preprocessor.convert_field(rewards, "rewards", (len(batch), config.behaviours))
        terminations = preprocessor.convert_field(terminations, "terminations", (len(batch), 1))
        discounts = config.discount * (1 - terminations.float())
        # Shifts the values by −1/(1 − γ), the value of the mean reward.
        rewards = (rewards + (discounts - 1) / (1 - config.discount)) / _VALUE_SCALE
        states = self.compute_features(batch)
        next_states = self.compute_features(preprocessor.prepare_observations(next_observations)[0])
        loss, advantages = self.critic(
            states, actions, rewards, next_states, discounts, self.backend
        )
        errors = (self._compute_behavior_actions(states) - actions[:, None]).square().sum(2)
        weights = compute_advantage_weights(advantages, config.beta * _VALUE_SCALE)
        return loss + compute_weighted_loss(-errors, weights).mean()

    def after_step(self) -> None:
        """Update the IQL target network."""
        self.critic.update_target(self.config.target_rate)

    def compute_environment_actions(
        self, batch: Tensor, tilt: Any, generator: Generator | None, **act_kwargs: Any
    ) -> Tensor:
        """Decode actions as usual, but return `proposals` as they are."""
        if act_kwargs.get("proposals"):  # Scaled actions and scores, which have no decoding.
            return self.compute_encoded_actions(batch, tilt, generator, **act_kwargs)
        return super().compute_environment_actions(batch, tilt, generator, **act_kwargs)

    def compute_encoded_actions(  # type: ignore[override]
        self,
        batch: Tensor,
        tilt: None,
        generator: Generator | None,
        candidate: int | None = None,
        proposals: bool = False,
    ) -> Tensor:
        """Compute the actions `[batch, action_dim]` of `candidate`, or by default of the leader.

        With `proposals`, returns `[batch, candidate_count, action_dim + 1]` instead: each
        candidate's scaled action, then its score.
        """
        count = self.candidate_count
        if candidate is None:
            if not (self._has_selection or proposals or torch.compiler.is_compiling()):
                self._validate_selection()
        elif not (isinstance(candidate, Integral) and -1 <= candidate < count):
            raise ValueError(
                f"candidate must be from 0 to {count - 1}, or -1 for critic-based selection, "
                f"not {candidate}."
            )
        actions, scores = self._score_candidates(batch)
        if proposals:
            return torch.cat([actions, scores[..., None]], dim=2)
        selected = select_index(scores, generator)
        if candidate is None:
            selected = selected.where(self.leader == CRITIC_SELECTION, self.leader)
        elif candidate != CRITIC_SELECTION:
            selected = torch.full_like(selected, candidate)
        return self.preprocessor.action_scaler.restore(gather_rows(actions, selected))

    def rescale_actions(self, rescaling: Rescaling) -> None:
        """Adjust the critics' inputs and the heads' outputs to a new action range."""
        rescaling.adjust_last_inputs(self.td3.q, self.td3.target_q)
        if count := self.config.behaviours:
            rescaling.adjust_last_inputs(self.critic.q, self.critic.target_q)
            rescaling.adjust_outputs(self.heads, 0, count * self.spaces.action_size)

    def create_explorer(self) -> CandidateSelector:
        """Create the per-episode candidate selection."""
        return CandidateSelector(self, self.candidate_count, self.config.noise)

    def update_normalization(self, buffer: ReplayBuffer) -> None:
        """Fit the critic's value normalization to the buffer's rewards."""
        rewards = buffer.fields["rewards"][: buffer.added_count]
        self.td3.update_value_normalization(rewards, self.config.discount)

    def build_objectives(
        self, buffer: ReplayBuffer, sample_offline_batch: Callable[[], list[Tensor]] | None
    ) -> list[OnlineObjective]:
        """Build TD3's critic loss, for every step, and its actor loss, for every second step."""
        td3, config, backend = self.td3, self.config, self.backend

        def gather_inputs(indices: Tensor) -> tuple[Tensor, Tensor]:
            observations, actions = buffer.gather(indices, "observations", "actions")
            return self.compute_features(observations), self.preprocessor.action_scaler(actions)

        def compute_critic_loss(indices: Tensor) -> Tensor:
            returns, next_observations, discounts = buffer.compute_n_step_returns(
                indices, _TD_STEPS, config.discount
            )
            inputs, next_states = gather_inputs(indices), self.compute_features(next_observations)
            return td3.compute_critic_loss(*inputs, returns, next_states, discounts, backend)

        def compute_actor_loss(indices: Tensor) -> Tensor:
            return td3.compute_actor_loss(*gather_inputs(indices), config.imitation, backend)

        actor_and_targets = [td3.actor, td3.target_actor, td3.target_q]
        update_targets = partial(td3.update_targets, config.target_rate)
        return [
            OnlineObjective(self, [td3.q], compute_critic_loss, 1),
            OnlineObjective(self, actor_and_targets, compute_actor_loss, 2, update_targets),
        ]

    def _validate_selection(self) -> None:
        if (
            self.candidate_count > 1
            and self.leader == CRITIC_SELECTION
            and not self.td3.is_initialized
        ):
            raise ValueError(
                "This UBER has not been trained online, so its critic and actor are untrained. "
                "Call fit_online first, or pass candidate=i, from 0 to "
                f"{self.candidate_count - 2}, to act with one behavior or added policy."
            )
        self._has_selection = True

    def _compute_behavior_actions(self, states: Tensor) -> Tensor:
        return self.heads(states, self.backend).unflatten(1, (self.config.behaviours, -1))

    @torch.no_grad()
    def _score_candidates(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """Returns scaled actions `[batch, candidates, action_dim]`, and their Q / temperature."""
        with torch.autocast(self.device.type, enabled=False):
            states = self.compute_features(batch)
            candidate_actions = (
                [self._compute_behavior_actions(states)] if self.config.behaviours else []
            )
            for member in self.members:
                assert isinstance(member, Policy)
                history = batch.reshape(batch.shape[0], self.spaces.history, -1)
                inputs = history[:, -member.spaces.history :].reshape(
                    -1, *member.spaces.input_shape
                )
                tilt = member.get_inverse_temperature(None)
                action = member.compute_encoded_actions(inputs, tilt, None)
                candidate_actions.append(self.preprocessor.action_scaler(action)[:, None])
            candidate_actions.append(self.td3.compute_actions(states, self.backend)[:, None])
            actions = torch.cat(candidate_actions, dim=1).clamp(-1, 1)
            repeated = states[:, None].expand(-1, self.candidate_count, -1).flatten(0, 1)
            values = self.td3.compute_values(repeated, actions.flatten(0, 1), self.backend)
            values = self.check_finite_output(values).reshape(actions.shape[:2])
            return actions, values / self.config.temperature

    @torch.no_grad()
    def _compute_random_rewards(self, transitions: Transitions) -> np.ndarray:
        """Evaluate untrained networks. Returns `[steps, behaviours]`, with mean 1 and std 1."""
        size = self.spaces.obs_shape[0] + self.spaces.action_size
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(self.reward_seed))
            networks = Ensemble((size, *self.config.hidden_sizes, 1), self.config.behaviours)
            networks.to(self.device)

        def predict_batch(rows: slice) -> Tensor:
            arrays = transitions.observations[rows], transitions.actions[rows]
            batch, actions = self.preprocessor.prepare_training_batch(*arrays)
            inputs = torch.cat([self.compute_features(batch), actions], 1)
            return networks(inputs, self.backend)[..., 0].T

        # Column-major, because the rounding of the reductions below depends on the layout.
        rewards = map_batches(predict_batch, len(transitions.actions)).T.contiguous().T
        std = rewards.std(0, correction=0).clamp(min=1e-12)
        return (1 + (rewards - rewards.mean(0)) / std).cpu().numpy()


def _reset_selection_cache(model: UBER, incompatible_keys: object) -> None:
    model._has_selection = False
