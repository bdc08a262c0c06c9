"""The pipeline from a caller's values to network inputs, and its inverse for actions."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rvs_fast.data.observations import flatten_observation
from rvs_fast.data.outliers import Range, compute_action_range, compute_label_range
from rvs_fast.networks.normalizers import NO_LIMIT, ObservationScaler, RangeScaler
from rvs_fast.policy.conversion import check_action_indices, convert_to_columns, convert_to_tensor
from rvs_fast.policy.finiteness import check_values
from rvs_fast.policy.spaces import EnvMetadata, Spaces

# An uncalibrated model treats larger actions and returns as unscaled, and rejects them.
_MAX_SCALED_MAGNITUDE = 1.5


class Preprocessor(nn.Module):
    """Converts, validates, normalizes and encodes a model's inputs, and maps actions back.

    Observations pass through `flatten`, `convert_to_batch` and `compute_features`. Actions return
    through `denormalize_actions` and `spaces.action_space.decode`. Until `calibrate` is called,
    normalization is the identity.

    Args:
        spaces: The observation and action spaces.
        clips_observations: False clips only the observation columns that had outlying cells.
        clips_outlying_labels: False keeps isolated extreme labels in the label range.

    Attributes:
        task: The environment's metadata, including the layout of structured observations.
        calibrated: Whether the scalers have been set.
        has_dataset_bounds: Whether `action_bounds` came from a dataset, so that fine-tuning may
            widen them.
    """

    calibrated: Tensor
    has_dataset_bounds: Tensor

    def __init__(
        self, spaces: Spaces, clips_observations: bool = True, clips_outlying_labels: bool = True
    ) -> None:
        super().__init__()
        self.spaces, self.task = spaces, EnvMetadata()
        self.clips_outlying_labels = clips_outlying_labels
        self.observation_scaler = ObservationScaler(spaces.obs_shape, clips_observations)
        self.action_scaler = RangeScaler((spaces.action_size,))
        self.return_scaler = RangeScaler(())
        if spaces.action_bounds is not None:
            self.action_scaler.set_range(*np.array(spaces.action_bounds))
        self.register_buffer("calibrated", torch.tensor(False))
        self.register_buffer("has_dataset_bounds", torch.tensor(False))
        self.cache_flags()
        self.register_load_state_dict_post_hook(_cache_flags_after_load)

    @property
    def device(self) -> torch.device:
        """The device of the scalers."""
        return self.calibrated.device

    def cache_flags(self) -> None:
        """Copy flags from buffers to attributes, which Python reads without synchronizing."""
        scaler, is_readable = self.observation_scaler, not self.calibrated.is_meta
        self.is_calibrated = is_readable and bool(self.calibrated)
        self.imputes = is_readable and bool((scaler.imputation_limit < NO_LIMIT).any())
        self.rejects_float32 = is_readable and bool(scaler.mean_residual.any())

    def calibrate(self, observations: Any, actions: Any, returns: Any = None) -> Tensor | None:
        """Set the scalers from all of the training data.

        Args:
            observations: `[rows, *obs_shape]`, or their parts.
            actions: `[rows, action_dim]`. Unused for discrete actions.
            returns: Labels `[rows]`, or None.

        Returns:
            The clipped and scaled labels, or None if there are none.

        Raises:
            ValueError: If an array has the wrong shape or is not finite. No scaler changes then.
        """
        spaces = self.spaces
        states = convert_to_columns(self.flatten(observations), "observations", spaces.obs_shape)
        if returns is not None:
            returns = convert_to_columns(returns, "returns", (), len(states))
        if not spaces.discrete:
            columns = convert_to_columns(actions, "actions", (spaces.action_size,), len(states))
            bounds = spaces.action_bounds
            self.action_scaler.set_range(*compute_action_range(columns, states, bounds))
        self.observation_scaler.calibrate(states)
        self.calibrated.fill_(True)
        self.cache_flags()
        if returns is None:
            return None
        self.return_scaler.set_range(*self.compute_label_range(returns, states))
        return self.normalize_returns(returns, returns.shape, clip=True)

    def compute_label_range(self, labels: np.ndarray, observations: np.ndarray) -> Range:
        """Compute the `(low, high)` that `return_scaler` needs for `labels` `[rows]`."""
        if self.clips_outlying_labels:
            return compute_label_range(labels, observations)
        return labels.min(), labels.max()

    def flatten(self, observation: Any) -> Any:
        """Join the parts of a Dict, Tuple or Discrete observation, or of a batch of them.

        Raises:
            ValueError: If a part is missing or has the wrong shape, or `observation` is the whole
                result of `env.reset` or `env.step`.
        """
        layout = self.task.observation_layout
        if isinstance(observation, tuple) and observation and isinstance(observation[-1], Mapping):
            if layout is not None:  # A Tuple space may end in a Dict.
                with suppress(ValueError, TypeError):
                    return flatten_observation(observation, layout)
            length = len(observation)
            if length == 2 or layout is None or isinstance(observation[-2], bool | np.bool_):
                raise ValueError(
                    f"observation is a tuple of {length} that ends in a dict, like the result of "
                    "env.reset() or env.step(). Pass only its first item: "
                    "observation, info = env.reset()."
                )
        return flatten_observation(observation, layout)

    def convert_to_batch(
        self, observations: Any, device: torch.device | None = None
    ) -> tuple[Tensor, bool]:
        """Convert and validate one flattened observation, or a batch.

        Args:
            observations: `input_shape`, or `[batch, *input_shape]`.
            device: The result's device; by default, the model's.

        Returns:
            `[batch, *input_shape]`, and whether the input was a single observation.

        Raises:
            ValueError: If the shape or device is wrong, or a value is not real and finite.
        """
        tensor = convert_to_tensor(observations, "observations", device or self.device)
        expected, actual, history = self.spaces.input_shape, tensor.shape, self.spaces.history
        is_single = actual == expected or (actual == () and expected == (1,))
        if not (is_single or actual[1:] == expected or (len(actual) == 1 and expected == (1,))):
            hint = f" That is the last {history}, oldest first." if history > 1 else ""
            raise ValueError(
                f"An observation must have shape {list(expected)}, or a batch of them one axis "
                f"more, but got {list(actual)}.{hint}"
            )
        check_values(tensor, "observations")
        return tensor.reshape(1 if is_single else actual[0], *expected), is_single

    def prepare_observations(self, observations: Any) -> tuple[Tensor, bool]:
        """Apply `flatten`, then `convert_to_batch`."""
        return self.convert_to_batch(self.flatten(observations))

    def compute_features(self, batch: Tensor, encoder: nn.Module | None = None) -> Tensor:
        """Normalize and encode `batch` `[batch, *input_shape]` to float32 `[batch, features]`."""
        scaled = self.observation_scaler(batch, self.imputes)
        return (scaled if encoder is None else encoder(scaled)).flatten(1).float()

    def prepare_training_batch(self, observations: Any, actions: Any) -> tuple[Tensor, Tensor]:
        """Validate a training batch.

        Args:
            observations: `[batch, *input_shape]`, or their parts.
            actions: `[batch, action_dim]`, or indices `[batch]`.

        Returns:
            The unscaled observations, and the actions as indices or clipped to [−1, 1].

        Raises:
            ValueError: If the batch is empty or invalid.
        """
        batch, _ = self.prepare_observations(observations)
        if batch.shape[0] == 0:
            raise ValueError("The batch is empty.")
        actions = self.normalize_actions(actions, (batch.shape[0],))
        return batch, actions if self.spaces.discrete else actions.clamp(-1, 1)

    def convert_field(self, values: Any, name: str, shape: tuple[int, ...]) -> Tensor:
        """Convert the argument `name` to a tensor of `shape`. Axes of length 1 may differ.

        Raises:
            ValueError: If the shape or device is wrong, or a value is not real and finite.
        """
        tensor = convert_to_tensor(values, name, self.device)
        if tensor.shape != shape:
            if [size for size in tensor.shape if size != 1] != [n for n in shape if n != 1]:
                raise ValueError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}.")
            tensor = tensor.reshape(shape)
        check_values(tensor, name)
        return tensor

    def normalize_actions(self, actions: Any, batch_shape: tuple[int, ...]) -> Tensor:
        """Validate actions. Returns int64 `batch_shape`, or scaled `[*batch_shape, action_dim]`."""
        spaces = self.spaces
        if spaces.num_actions is not None:
            indices = self.convert_field(actions, "actions", batch_shape)
            check_action_indices(indices, spaces.num_actions)
            return indices.long()
        values = self.convert_field(actions, "actions", (*batch_shape, spaces.action_size))
        if not self.is_calibrated and spaces.action_bounds is None:
            _check_scaled(values, "actions")
        return self.action_scaler(values)

    def normalize_returns(self, returns: Any, shape: tuple[int, ...], clip: bool = False) -> Tensor:
        """Validate and scale labels of `shape`. `clip` limits them to the calibrated range."""
        values = self.convert_field(returns, "returns", shape)
        if not self.is_calibrated:
            _check_scaled(values, "returns")
        elif clip:
            values = self.return_scaler.clip(values)
        return self.return_scaler(values)

    def vectorize_actions(self, actions: Tensor) -> Tensor:
        """Convert normalized actions to vectors `[..., action_size]`, one-hot if discrete."""
        if not self.spaces.discrete:
            return actions
        indices = torch.arange(self.spaces.action_size, device=actions.device)
        return (actions[..., None] == indices).float()

    def denormalize_actions(self, actions: Tensor) -> Tensor:
        """Invert `normalize_actions`, clipping to the calibrated range."""
        return actions if self.spaces.discrete else self.action_scaler.restore(actions)

    def encode_actions(self, actions: Any) -> Any:
        """Convert members of the action space to the encoding of `Dataset.actions`.

        Args:
            actions: NumPy or torch `[*batch, *action_space.shape]`.

        Returns:
            The same array type: indices `[*batch]`, or vectors `[*batch, action_dim]`.
        """
        space = self.spaces.action_space
        if space.is_identity:
            return actions
        actions = actions if isinstance(actions, Tensor) else np.asarray(actions)
        batch_shape = tuple(actions.shape[: actions.ndim - len(space.shape)])
        if space.kind == "Box":  # A reshape alone keeps the gradient.
            return actions.reshape(*batch_shape, math.prod(space.shape))
        array = actions.cpu().numpy() if isinstance(actions, Tensor) else actions
        encoded = space.encode(array.reshape(-1, *array.shape[len(batch_shape) :]))
        encoded = encoded.reshape(batch_shape + encoded.shape[1:])
        return encoded if array is actions else torch.tensor(encoded, device=actions.device)


def _cache_flags_after_load(preprocessor: Preprocessor, incompatible_keys: object) -> None:
    preprocessor.cache_flags()


def _check_scaled(values: Tensor, name: str) -> None:
    if torch.compiler.is_compiling() or (
        values.is_cuda and torch.cuda.is_current_stream_capturing()
    ):
        return
    if (values.abs() > _MAX_SCALED_MAGNITUDE).any():
        raise ValueError(
            f"This model is not calibrated, so it takes {name} as already scaled to [-1, 1], but "
            f"they reach {values.abs().max().item():.4g}. Build it with from_dataset, or call "
            "model.calibrate(observations, actions, returns) first."
        )
