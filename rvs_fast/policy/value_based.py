"""The base class of the algorithms that learn values."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from rvs_fast.data.dataset import Dataset
from rvs_fast.data.labels import return_labels
from rvs_fast.data.transitions import SOURCE_FIELDS, find_complete_rows, validate_rewards
from rvs_fast.networks.batching import map_batches
from rvs_fast.networks.eval_mode import evaluation_mode
from rvs_fast.networks.normalizers import ValueScaler
from rvs_fast.policy.explicit import ExplicitConfig, RegressionPolicy
from rvs_fast.policy.history import shift_history
from rvs_fast.policy.option_types import (
    Discount,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ProperFraction,
    Temperature,
)
from rvs_fast.validation import OptionError


@dataclass(frozen=True, kw_only=True)
class ValueConfig(ExplicitConfig):
    """The options of the algorithms that learn values."""

    expectile: ProperFraction = 0.7
    """The expectile τ. At 0.5, V is the behavior policy's value; toward 1, its best actions'."""
    beta: NonNegativeFloat = 3.0
    """The inverse temperature β of the actor's weights exp(β·advantage). 0 is behavior cloning."""
    discount: Discount = 0.99
    """The discount factor γ."""
    eta: Temperature | None = None
    """Must be None. `beta` takes its role."""
    components: PositiveInt = 1
    """The number of Gaussians in the density over continuous actions."""
    learning_rate: PositiveFloat = 1e-3
    """The default peak learning rate of `fit`."""
    training_steps: PositiveInt = 20_000
    """The default number of updates of `fit`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eta is not None:
            raise OptionError(
                "`eta` does not apply to an algorithm that learns values. Set `beta`."
            )


class ValuePolicy[ConfigT: ValueConfig](RegressionPolicy[ConfigT]):
    """Learns values, and fits the dataset's actions with weights that follow from them.

    The networks output values standardized by the statistics of the dataset's discounted returns,
    so their gradients do not depend on the scale of rewards. A subclass implements `forward`,
    `compute_standardized_values` and `compute_action_values`.
    """

    source_fields = SOURCE_FIELDS

    @classmethod
    def from_dataset(cls, data: Dataset, *, seed: int | None = None, **options: Any) -> Self:
        """Build a model as `Policy.from_dataset` does, and call `calibrate_values`."""
        model = super().from_dataset(data, seed=seed, **options)
        model.calibrate_values(data)
        return model

    def build_networks(self, feature_dim: int) -> None:
        """Create the actor and the value scaler."""
        super().build_networks(feature_dim)
        self.value_scaler = ValueScaler()

    def calibrate_values(self, data: Dataset) -> None:
        """Set the value scaler from the discounted returns of `data`, before training.

        Raises:
            ValueError: If `data` has no rewards.
        """
        rewards, discount = validate_rewards(data), self.config.discount
        self.value_scaler.calibrate(
            return_labels(rewards, data.episode_ends, terminated=data.terminated, discount=discount)
        )

    def usable_rows(self, data: Dataset) -> np.ndarray:
        """Return the indices of the steps whose outcome is known."""
        return find_complete_rows(data)

    def value(self, observation: Any) -> Any:
        """Estimate V(s), in units of reward.

        Args:
            observation: One observation or a batch, as for `act`.

        Returns:
            A scalar or `[batch]`, with the array type of `observation`.

        Raises:
            ValueError: If `observation` is invalid, or a weight is not finite.
        """
        batch, is_single = self.preprocessor.prepare_observations(observation)
        with torch.no_grad(), evaluation_mode(self):
            values = map_batches(
                lambda rows: self.compute_standardized_values(batch[rows]), len(batch)
            )
        values = self.value_scaler.restore(self.check_finite_output(values))
        return self.convert_output(values[0] if is_single else values, observation)

    def compute_state_values(self, data: Dataset) -> np.ndarray:
        """Compute V(s) `[len(data)]` at each step of `data`, in units of reward."""
        return self.predict_values(data, lambda batch, _: self.compute_standardized_values(batch))

    def compute_action_values(self, data: Dataset) -> np.ndarray:
        """Compute the value `[len(data)]` of each step's action, in units of reward."""
        raise NotImplementedError

    def compute_standardized_values(self, batch: Tensor) -> Tensor:
        """Compute standardized V(s) `[batch]` for unscaled observations."""
        raise NotImplementedError

    def predict_values(
        self,
        data: Dataset,
        function: Callable[[Tensor, np.ndarray], Tensor],
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """Apply `predict_in_batches`, and convert the standardized results to units of reward."""
        return self.predict_in_batches(
            data, lambda *batch: self.value_scaler.restore(function(*batch)), rows
        )

    def prepare_next_observations(self, batch: Tensor, next_observations: Any) -> Tensor:
        """Advance `batch` by one step, given only the newest observations `[batch, *obs_shape]`."""
        shape = (len(batch), *self.spaces.obs_shape)
        newest = self.preprocessor.convert_field(next_observations, "next_observations", shape)
        return newest if self.spaces.history == 1 else shift_history(batch, newest, 1)

    def convert_column(self, values: Any, name: str, batch: Tensor) -> Tensor:
        """Convert the argument `name` to float32, with a value for each row of `batch`."""
        return self.preprocessor.convert_field(values, name, (batch.shape[0],)).float()
