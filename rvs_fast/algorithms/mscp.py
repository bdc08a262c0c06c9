"""Multiscale state-centric planners (Wu et al., 2024): goal reaching from states alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Generator, Tensor

from rvs_fast.data.dataset import Dataset
from rvs_fast.data.replay_buffer import ReplayBuffer
from rvs_fast.data.transitions import find_complete_rows
from rvs_fast.networks.goal_value import GoalValue
from rvs_fast.networks.planner import Planner
from rvs_fast.networks.weighted_regression import compute_advantage_weights, compute_weighted_loss
from rvs_fast.ops.tensor_checks import values_are_readable
from rvs_fast.policy.online_policy import (
    OnlineConfig,
    OnlineObjective,
    OnlinePolicy,
    group_parameters,
)
from rvs_fast.policy.option_types import NonNegativeFloat, NonNegativeInt, PositiveInt
from rvs_fast.policy.spaces import EnvMetadata
from rvs_fast.validation import check_type

_UPDATE_PERIOD = 4
_TYPICAL_BATCH_SIZE = 256  # Converts steps to epochs: hindsight goals are resampled once an epoch.


@dataclass(frozen=True, kw_only=True)
class MSCPConfig(OnlineConfig):
    """The options of `MSCP`."""

    beta: NonNegativeFloat = 1.0
    """Regression weights are exp(beta · advantage)."""
    warm_up: NonNegativeInt = 1000
    """The number of environment steps before the first update."""
    buffer_size: PositiveInt = 300_000
    """The capacity of the replay buffer, in steps."""
    horizon: PositiveInt = 25
    """The number of steps ahead that the slow planner predicts."""
    guidance: NonNegativeFloat = 2.0
    """λ, the weight of the intrinsic reward for matching the fast planner's normalized offset."""


class HindsightBatch(NamedTuple):
    """Transitions with hindsight goals. Each field is `[batch, obs_dim]`, except `reached`.

    Attributes:
        value_goals: The goals of the value loss.
        reached: `[batch]`, 1 where the value goal is the observation itself.
        goals: The planners' goals.
        waypoints: The observation `horizon` steps later, or the goal if it comes sooner.
    """

    observations: Tensor
    next_observations: Tensor
    value_goals: Tensor
    reached: Tensor
    goals: Tensor
    waypoints: Tensor


class MSCP(OnlinePolicy[MSCPConfig]):
    """Multiscale state-centric planners (Wu et al., 2024).

    `fit` learns V(s, goal) and two state planners from a dataset with no actions or rewards.
    `fit_online` learns actions that follow the slow planner, with an intrinsic reward from the fast
    one. The goal is the one passed to `act(observation, goal=...)`, or else to `set_goal`.
    """

    name = "mscp"
    config_class = MSCPConfig
    batch_fields: tuple[str, ...] = HindsightBatch._fields
    source_fields = ("observations", "endings", "final_observations")
    replays_offline_dataset = True
    goal: Tensor
    has_goal: Tensor

    @classmethod
    def from_dataset(
        cls,
        data: Dataset,
        *,
        seed: int | None = None,
        action_space: Any = None,
        goal: Any = None,
        **options: Any,
    ) -> Self:
        """Build a model calibrated on the observations of `data`.

        Args:
            data: The pretraining dataset. Any actions and rewards are ignored.
            seed: Fixes the initial weights.
            action_space: The environment's Box, Discrete, MultiDiscrete or MultiBinary. Required.
            goal: Passed to `set_goal`.
            **options: `backend`, and fields of `MSCPConfig`.

        Returns:
            The untrained model, on the CPU.

        Raises:
            ValueError: If `action_space` is missing, or `goal` or an option is invalid.
        """
        check_type(data, Dataset, "load_dataset")
        if action_space is None:
            raise ValueError(
                "MSCP learns its actions online, so pass action_space=env.action_space."
            )
        model = cls.create_seeded(
            seed, data.observations.shape[1:], action_space=action_space, **options
        )
        model.task = EnvMetadata.from_dataset(data)
        model.preprocessor.observation_scaler.calibrate(data.observations)
        model.preprocessor.cache_flags()
        sample = model._relabel_dataset(data, 0)
        states = model.compute_features(sample.observations)
        model.slow.calibrate(states, model.compute_features(sample.waypoints))
        model.fast.calibrate(states, model.compute_features(sample.next_observations))
        if goal is not None:
            model.set_goal(goal)
        return model

    def build_networks(self, feature_dim: int) -> None:
        """Build the value function, both planners, the actor and the intrinsic baseline."""
        super().build_networks(feature_dim)
        if self.spaces.history > 1:
            raise ValueError("MSCP plans full states, so it takes no history.")
        config = self.config
        self.v = GoalValue(feature_dim, config.hidden_sizes, config.discount)
        self.slow, self.fast = (Planner(feature_dim, config.hidden_sizes) for _ in range(2))
        self.build_actor(2 * feature_dim)
        self.baseline = self.build_mlp(2 * feature_dim, config.width, 1)
        self.register_buffer("goal", torch.zeros(feature_dim, dtype=torch.float64))
        self.register_buffer("has_goal", torch.tensor(False))

    def set_goal(self, goal: Any) -> None:
        """Set the default goal, which is saved with the policy.

        Args:
            goal: A full observation `[obs_dim]`, in the environment's units.

        Raises:
            ValueError: If it has another shape or is not finite.
        """
        self.goal.copy_(self.preprocessor.convert_field(goal, "goal", self.spaces.obs_shape))
        self.has_goal.fill_(True)

    def get_fixed_tensors(self) -> dict[str, Tensor]:
        """Return the goal, if one is set."""
        return {"has_goal": self.has_goal, "goal": self.goal} if self.has_goal else {}

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return the parameters that pretraining updates."""
        return group_parameters(self.v, self.slow, self.fast)

    def usable_rows(self, data: Dataset) -> np.ndarray:
        """Return the steps whose next observation is known, or that terminate."""
        return find_complete_rows(data)

    def training_fields(self, data: Dataset) -> dict[str, Any]:
        """Return the fields of `HindsightBatch`, with the first epoch's goals."""
        return {
            name: field.numpy() for name, field in self._relabel_dataset(data, 0)._asdict().items()
        }

    def revised_fields(self, data: Dataset, step: int, steps: int, first: bool) -> dict[str, Any]:
        """Resample the goals at the start of each epoch."""
        epoch, step_in_epoch = divmod(step, max(100, len(data) // _TYPICAL_BATCH_SIZE))
        if step_in_epoch and not first:
            return {}
        fields = self._relabel_dataset(data, epoch)._asdict()
        return {name: fields[name].numpy() for name in HindsightBatch._fields[2:]}

    def forward(self, *fields: Any) -> Tensor:
        """Compute the value and planner losses, from the fields of a `HindsightBatch`."""
        batch, backend = self._normalize_batch(fields), self.backend
        states, targets = batch.observations, (batch.waypoints, batch.next_observations)
        values, *target_values = self.v.compute_estimates((states, *targets), batch.goals, backend)
        loss = self.v.compute_loss(*batch[:4], self.config.expectile, backend)
        for index, planner in enumerate((self.slow, self.fast)):
            weights = compute_advantage_weights(target_values[index] - values, self.config.beta)
            log_probs = planner.compute_log_probs(states, batch.goals, targets[index], backend)
            loss = loss + compute_weighted_loss(log_probs, weights)
        return loss

    def after_step(self) -> None:
        """Update the value function's target networks."""
        self.v.update_target(self.config.target_rate)

    def compute_actions(
        self, features: Tensor, tilt: float | None, generator: Generator | None, goal: Any = None
    ) -> Tensor:
        """Plan a waypoint toward `goal`, and compute the actions that follow it."""
        waypoints = self.slow.plan(
            features, self._resolve_goals(features, goal), generator, self.backend
        )
        return self.select_actions(self._build_actor_input(features, waypoints), generator)

    @torch.no_grad()
    def subgoal(self, observation: Any, goal: Any = None) -> Any:
        """Compute the slow planner's next waypoint.

        Args:
            observation: NumPy or torch, `[obs_dim]` or `[batch, obs_dim]`.
            goal: One goal or one per observation; by default, that of `set_goal`.

        Returns:
            States with the shape, array type and units of `observation`.

        Raises:
            ValueError: If there is no goal, or an input is invalid.
        """
        batch, is_single = self.preprocessor.prepare_observations(observation)
        states, scaler = self.compute_features(batch), self.preprocessor.observation_scaler
        planned = self.slow.plan(states, self._resolve_goals(states, goal), None, self.backend)
        mean = scaler.mean.double() + scaler.mean_residual if scaler.needs_float64 else scaler.mean
        planned = mean.addcmul(planned, scaler.std)
        return self.convert_output(planned[0] if is_single else planned, observation)

    def build_objectives(
        self, buffer: ReplayBuffer, sample_offline_batch: Callable[[], list[Tensor]] | None
    ) -> list[OnlineObjective]:
        """Build the joint loss of the actor, the value function and the intrinsic baseline."""
        config, backend = self.config, self.backend

        def compute_loss(indices: Tensor) -> Tensor:
            batch = self._normalize_batch(self._sample_goals(buffer, indices, None))
            horizons = torch.full_like(indices, config.horizon)
            waypoints = self.compute_features(buffer.gather_future_observations(indices, horizons))
            batch = batch._replace(waypoints=waypoints)
            (actions,) = buffer.gather(indices, "actions")
            actions = self.preprocessor.normalize_actions(actions, (len(indices),))
            values, next_values = self.v.compute_estimates(batch[:2], waypoints, backend)
            intrinsic = self._compute_intrinsic_advantage(batch)
            advantages = next_values - values + config.guidance * intrinsic
            weights = compute_advantage_weights(advantages, config.beta)
            inputs = self._build_actor_input(batch.observations, waypoints)
            actor_loss = self.compute_regression_loss(inputs, actions, weights)
            online_loss = self.v.compute_loss(*batch[:4], 0.5, backend) + intrinsic.square().mean()
            if sample_offline_batch is None:
                return actor_loss + online_loss
            offline = self._normalize_batch(sample_offline_batch())
            value_loss = self.v.compute_loss(*offline[:4], config.expectile, backend)
            baseline_loss = self._compute_intrinsic_advantage(offline).square().mean()
            return actor_loss + (online_loss + value_loss + baseline_loss) / 2

        modules = [self.v, self.actor, self.baseline]
        return [OnlineObjective(self, modules, compute_loss, _UPDATE_PERIOD, self.after_step)]

    def _compute_intrinsic_advantage(self, batch: HindsightBatch) -> Tensor:
        """The intrinsic reward, which is minus the fast planner's error, minus its baseline."""
        states, backend = batch.observations, self.backend
        error = self.fast.compute_planning_error(
            states, batch.goals, batch.next_observations, backend
        )
        baseline = self.baseline(self._build_actor_input(states, batch.waypoints), backend)
        return -error - baseline[:, 0]

    def _build_actor_input(self, states: Tensor, waypoints: Tensor) -> Tensor:
        return torch.cat([states, self.slow.compute_offsets(states, waypoints)], dim=1)

    def _resolve_goals(self, states: Tensor, goal: Any) -> Tensor:
        if goal is None and values_are_readable(states) and not self.has_goal:
            raise ValueError("MSCP has no goal. Call set_goal(state), or pass goal= to act.")
        # float64 only where a column's offset needs it, as for Unix times.
        saved_goal = self.goal if self.preprocessor.rejects_float32 else self.goal.float()
        goal_batch = self.preprocessor.prepare_observations(saved_goal if goal is None else goal)[0]
        if goal_batch.shape[0] not in (1, states.shape[0]):
            raise ValueError(f"Pass one goal, or one for each of the {len(states)} observations.")
        goals = self.compute_features(goal_batch).expand(states.shape[0], -1)
        return goals if goal is not None else goals.where(self.has_goal, math.nan)

    def _normalize_batch(self, batch: Any) -> HindsightBatch:
        fields = dict(zip(HindsightBatch._fields, batch, strict=True))
        reached = fields.pop("reached")
        states = {
            k: self.compute_features(self.preprocessor.prepare_observations(v)[0])
            for k, v in fields.items()
        }
        shape = states["observations"].shape[:1]
        return HindsightBatch(
            **states, reached=self.preprocessor.convert_field(reached, "reached", shape)
        )

    def _relabel_dataset(self, data: Dataset, epoch: int) -> HindsightBatch:
        buffer, generator = ReplayBuffer.from_states(data), torch.Generator().manual_seed(epoch)
        return self._sample_goals(buffer, torch.arange(len(data)), generator)

    def _sample_goals(
        self, buffer: ReplayBuffer, indices: Tensor, generator: Generator | None
    ) -> HindsightBatch:
        """A value goal is the current state (probability 0.2), a future state at a geometric offset
        (0.5) or a random state. A planner goal is a uniform future state (0.7) or a random one."""
        names = "observations", "next_observations", "remaining_steps"
        states, next_states, remaining_steps = buffer.gather(indices, *names)
        gather_future = partial(buffer.gather_future_observations, indices)
        uniforms = indices.new_empty((4, len(indices)), dtype=torch.float32)
        value_type, value_quantile, plan_type, plan_quantile = uniforms.uniform_(
            generator=generator
        )
        random_value_goals, random_goals = (
            buffer.gather(buffer.sample_indices(len(indices), generator), "observations")[0]
            for _ in range(2)
        )
        log_discount = math.log(max(self.config.discount, 1e-9))
        future_value_goals = gather_future(1 + ((-value_quantile).log1p() / log_discount).long())
        value_goals = future_value_goals.where((value_type < 0.7)[:, None], random_value_goals)
        reached, is_future, horizon = value_type < 0.2, plan_type < 0.7, self.config.horizon
        value_goals = states.where(reached[:, None], value_goals)
        offsets = 1 + (plan_quantile * remaining_steps).long()
        goals = gather_future(offsets).where(is_future[:, None], random_goals)
        waypoints = gather_future(offsets.clamp(max=horizon).masked_fill(~is_future, horizon))
        return HindsightBatch(states, next_states, value_goals, reached.float(), goals, waypoints)
