"""An ensemble of reward networks, whose disagreement measures epistemic uncertainty."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from rvs_fast.data.dataset import Dataset
from rvs_fast.networks.ensembles import Ensemble
from rvs_fast.networks.eval_mode import evaluation_mode
from rvs_fast.policy.config import PolicyConfig
from rvs_fast.policy.option_types import PositiveFloat, PositiveInt
from rvs_fast.policy.preprocessing import Preprocessor
from rvs_fast.policy.spaces import Spaces
from rvs_fast.policy.trainable import TrainableModel

_MIN_STEPS, _EPOCHS = 400, 3


@dataclass(frozen=True, kw_only=True)
class RewardConfig(PolicyConfig):
    """The options of `RewardEnsemble`."""

    members: PositiveInt = 10
    """The number of networks, at least 2."""
    learning_rate: PositiveFloat = 1e-3
    """The peak learning rate."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.members < 2:
            raise ValueError(f"members must be at least 2 to have a spread, not {self.members}.")

    def compute_step_count(self, row_count: int, batch_size: int) -> int:
        """Compute the number of updates in 3 epochs, but at least 400."""
        return max(_MIN_STEPS, _EPOCHS * row_count // batch_size)


class RewardEnsemble(TrainableModel):
    """Networks that each regress a dataset's labels on the observation and the action.

    Args:
        data: The dataset to calibrate on, whose `returns` are its per-step rewards.
        history: The number of most recent observations in an input.
        encoder: Layer sizes, None, or a module from standardized observations to features.
        backend: "auto", "cpu", "triton" or "reference".
        **options: Fields of `RewardConfig`.

    Raises:
        ValueError: If an option is invalid.
    """

    def __init__(
        self,
        data: Dataset,
        history: int = 1,
        encoder: Any = None,
        backend: str = "auto",
        **options: Any,
    ) -> None:
        assert data.actions is not None
        action_dim = None if data.num_actions else data.actions.shape[1]
        obs_shape, bounds = data.observations.shape[1:], data.action_bounds
        spaces = Spaces.create(
            obs_shape, action_dim, data.num_actions, bounds, history, data.action_space
        )
        # Clipping an out-of-distribution observation would hide the members' disagreement.
        preprocessor = Preprocessor(spaces, clips_observations=False, clips_outlying_labels=False)
        super().__init__(preprocessor, backend)
        self.encoder = encoder if isinstance(encoder, nn.Module) else None
        encoder_sizes = () if encoder is None or self.encoder is not None else encoder
        self.config = RewardConfig.from_options(None, options | {"encoder": encoder_sizes})
        with torch.no_grad(), evaluation_mode(self):
            example = torch.zeros(1, *spaces.input_shape)
            input_size = preprocessor.compute_features(example, self.encoder).numel()
        sizes = (input_size + spaces.action_size, *self.config.hidden_sizes, 1)
        self.networks = Ensemble(sizes, self.config.members)
        preprocessor.calibrate(data.observations, data.actions, data.returns)

    def forward(self, observations: Tensor, actions: Tensor, rewards: Tensor) -> Tensor:
        """Compute the members' mean squared error on a batch, for rewards scaled to [−1, 1]."""
        batch, actions = self.preprocessor.prepare_training_batch(observations, actions)
        targets = self.preprocessor.normalize_returns(rewards, (len(batch),), clip=True)
        predictions = self._predict_scaled(batch, actions)
        return functional.mse_loss(predictions, targets.expand_as(predictions))

    def predict_rewards(self, data: Dataset) -> np.ndarray:
        """Predict each step's reward, `[len(data), members]`, in the dataset's units."""
        scaler = self.preprocessor.return_scaler

        def predict_batch(batch: Tensor, rows: np.ndarray) -> Tensor:
            assert data.actions is not None
            actions = self.preprocessor.normalize_actions(data.actions[rows], rows.shape)
            # Not `scaler.restore`, whose clamp would hide disagreement.
            return scaler.center + scaler.half_range * self._predict_scaled(batch, actions).T

        return self.predict_in_batches(data, predict_batch)

    def _predict_scaled(self, batch: Tensor, actions: Tensor) -> Tensor:
        features = self.preprocessor.compute_features(batch, self.encoder)
        inputs = torch.cat([features, self.preprocessor.vectorize_actions(actions)], 1)
        return self.networks(inputs, self.backend)[..., 0]
