"""The base of algorithms that `fit` pretrains on a dataset and `fit_online` then trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from rvs_fast.data.replay_buffer import ReplayBuffer
from rvs_fast.policy.base import Policy
from rvs_fast.policy.explicit import RegressionPolicy
from rvs_fast.policy.option_types import Fraction, NonNegativeInt, PositiveFloat, PositiveInt
from rvs_fast.policy.value_based import ValueConfig


@dataclass(frozen=True, kw_only=True)
class OnlineConfig(ValueConfig):
    """The options of online training."""

    online_steps: PositiveInt = 100_000
    """The default length of `fit_online`, in environment steps."""
    online_rate: PositiveFloat = 3e-4
    """The constant learning rate of `fit_online`."""
    warm_up: NonNegativeInt = 5000
    """The number of environment steps before the first update."""
    buffer_size: PositiveInt = 1_000_000
    """The capacity of the replay buffer, in steps."""
    target_rate: Fraction = 0.005
    """The Polyak rate of the target networks."""


class Explorer:
    """The exploration strategy of one run. This default samples from `policy`."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def begin_episode(self, index: int, is_warming_up: bool) -> None:
        """Called before the episode with that index."""

    def act(
        self, observation: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Return an action, and any values to average into the run's metrics."""
        return self.policy.act(observation, sample=True, seed=int(generator.integers(2**62))), {}

    def end_episode(self, episode_return: float) -> None:
        """Called after each complete episode."""

    def state_dict(self) -> dict[str, Tensor]:
        """Return the tensors to checkpoint, not copies."""
        return {}

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Copy the result of `state_dict` into place."""
        for name, tensor in self.state_dict().items():
            tensor.copy_(tensors[name])


class OnlineObjective(nn.Module):
    """One of an online algorithm's losses, with its own optimizer. It is a training `Objective`.

    Args:
        policy: The policy that the loss runs, which determines the back end and graph capture.
        modules: Every module that a step changes, target networks included.
        compute_loss: Computes the scalar loss from replay buffer indices `[batch]`.
        period: The number of environment steps between updates.
        after_step: Called after each optimizer step.
    """

    def __init__(
        self,
        policy: Policy,
        modules: Sequence[nn.Module],
        compute_loss: Callable[[Tensor], Tensor],
        period: int,
        after_step: Callable[[], None] = lambda: None,
    ) -> None:
        super().__init__()
        self.updated_modules, self.period = nn.ModuleList(modules), period
        self.forward, self.after_step, self.backend = compute_loss, after_step, policy.backend
        self.supports_graph_capture = policy.supports_graph_capture
        self.get_constant_buffers = policy.get_constant_buffers

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return one group, with the trainable parameters of `modules`."""
        return group_parameters(self)


class OnlinePolicy[ConfigT: OnlineConfig](RegressionPolicy[ConfigT]):
    """A policy that `fit_online` can train. A subclass also implements `build_objectives`."""

    replays_offline_dataset: ClassVar[bool] = False
    """Whether online updates can also sample the pretraining dataset."""
    probe_kwargs: ClassVar[dict[str, Any]] = {}
    """Keywords with which `act` works before online training, to validate an environment."""
    clips_observations = False

    def build_networks(self, feature_dim: int) -> None:
        """Raise ValueError unless observations are vectors and there is no custom encoder."""
        if self.encoder is not None or len(self.spaces.obs_shape) != 1:
            raise ValueError(
                f"{type(self).__name__} takes vector observations and no custom encoder."
            )

    def build_objectives(
        self, buffer: ReplayBuffer, sample_offline_batch: Callable[[], list[Tensor]] | None
    ) -> list[OnlineObjective]:
        """Build the losses of an online run.

        Args:
            buffer: The run's replay buffer.
            sample_offline_batch: Samples `batch_fields` from the pretraining dataset, if given.

        Returns:
            The objectives, in update order. The first one's loss is logged.
        """
        raise NotImplementedError

    def get_fixed_tensors(self) -> dict[str, Tensor]:
        """Return the `state_dict` entries that the user sets and training never changes.

        A run resumes only if they equal the checkpoint's.
        """
        return {}

    def create_explorer(self) -> Explorer:
        """Create the exploration strategy of a run."""
        return Explorer(self)

    def update_normalization(self, buffer: ReplayBuffer) -> None:
        """Called before the first update, and then after each logging step."""


def group_parameters(*modules: nn.Module) -> list[dict[str, Any]]:
    """Return the trainable parameters of `modules` as the only group of an optimizer."""
    parameters = [p for module in modules for p in module.parameters() if p.requires_grad]
    return [{"params": parameters, "lr": 1.0}]
