"""The base class of every algorithm."""

import inspect
import math
import os
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Generator, Tensor, nn

from rvs_fast.data.dataset import Dataset
from rvs_fast.networks.batching import map_rows
from rvs_fast.networks.eval_mode import evaluation_mode
from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.ops.langevin import create_seed_tensor
from rvs_fast.policy.config import PolicyConfig, compute_inverse_temperature
from rvs_fast.policy.finiteness import mark_invalid
from rvs_fast.policy.history import State, advance_plans, push_history
from rvs_fast.policy.inference import act_with_graph
from rvs_fast.policy.preprocessing import Preprocessor
from rvs_fast.policy.serialization import save_policy
from rvs_fast.policy.spaces import EnvMetadata, Spaces
from rvs_fast.policy.trainable import TrainableModel
from rvs_fast.validation import check_type

_DEFAULT: Any = ...
_CPU = torch.device("cpu")


class Policy[ConfigT: PolicyConfig](TrainableModel):
    """A module whose `forward` is the training loss, and whose `act` returns actions.

    The public methods take and return the dataset's units. An algorithm sets `name` and
    `config_class`, and implements `build_networks`, `compute_loss` and `compute_actions`, which
    see only normalized values.

    Args:
        obs_dim: The length or shape of one observation.
        action_dim: The length of a continuous action.
        num_actions: The number of discrete actions, instead of `action_dim`.
        action_space: A Gymnasium space or an `ActionSpace`, instead of both. `act` returns its
            members, and `forward` takes them encoded, as in `Dataset.actions`.
        action_bounds: `(low, high)`, which actions never leave.
        history: The number of most recent observations that the policy sees.
        encoder: Layer sizes, None, or a module from standardized observations to features.
        backend: "auto", "cpu", "triton" or "reference".
        preset: The name of a set of options in `config_class.presets`.
        **options: Fields of `config_class`.

    Raises:
        ValueError: If a space is inconsistent or an option is invalid.
    """

    name: ClassVar[str]
    """The algorithm's name in saved files."""
    config_class: type[ConfigT]
    """The dataclass of the algorithm's options."""
    supports_inference_tilt: ClassVar[bool] = True
    """Whether `act` accepts any η. False if training fixes it."""
    clips_observations: ClassVar[bool] = True
    """False for a policy that explores, and so must distinguish out-of-range observations."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """List every option and its default in the docstring, for `help`."""
        super().__init_subclass__(**kwargs)
        if hasattr(cls, "config_class"):
            options = inspect.signature(cls.config_class).parameters.values()
            heading = f"Options and defaults (see {cls.config_class.__name__}):"
            lines = [f"    {option.name}={option.default!r}" for option in options]
            cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", heading, *lines])

    def __init__(
        self,
        obs_dim: int | Sequence[int],
        action_dim: int | None = None,
        *,
        num_actions: int | None = None,
        action_space: Any = None,
        action_bounds: Any = None,
        history: int = 1,
        encoder: Sequence[int] | nn.Module | None = _DEFAULT,
        backend: str = "auto",
        preset: str | None = None,
        **options: Any,
    ) -> None:
        spaces = Spaces.create(
            obs_dim, action_dim, num_actions, action_bounds, history, action_space
        )
        super().__init__(Preprocessor(spaces, self.clips_observations), backend)
        self.encoder = encoder if isinstance(encoder, nn.Module) else None
        if encoder is not _DEFAULT:
            options["encoder"] = () if encoder is None or self.encoder is not None else encoder
        self.config: ConfigT = self.config_class.from_options(preset, options)
        self.build_networks(self._count_features())

    def __setattr__(self, name: str, value: Any) -> None:
        """Reject an assignment to an option, which would otherwise have no effect."""
        config = self.__dict__.get("config")
        if config is not None and any(field.name == name for field in fields(config)):
            is_attribute = hasattr(type(self), name) or isinstance(value, Tensor | nn.Module)
            if not (is_attribute and hasattr(self, name)):
                raise AttributeError(
                    f"{name} is an option, which is fixed when the model is built. Pass "
                    f"{name}={value!r:.40} to {type(self).__name__}.from_dataset. To keep trained "
                    "weights, follow that with new_model.load_state_dict(model.state_dict())."
                )
        super().__setattr__(name, value)

    @classmethod
    def from_dataset(cls, data: Dataset, *, seed: int | None = None, **options: Any) -> Self:
        """Build a model with the spaces of `data`, calibrated on it.

        Args:
            data: The training dataset.
            seed: Fixes the initial weights, and leaves torch's global generator unchanged.
            **options: Keyword arguments of the constructor, including fields of `config_class`.

        Returns:
            The untrained model, on the CPU.

        Raises:
            ValueError: If `data` lacks a field that the algorithm needs, or an option is invalid.
        """
        check_type(data, Dataset, "load_dataset")
        if data.actions is None:
            raise ValueError(f"{data.name} has no actions, and {cls.__name__} learns from them.")
        inferred: dict[str, Any] = {"obs_dim": data.observations.shape[1:]}
        if data.num_actions is None:
            inferred |= {"action_dim": data.actions.shape[1], "action_bounds": data.action_bounds}
        else:
            inferred["num_actions"] = data.num_actions
        # The caller may request more discrete actions than the dataset uses.
        if options.get("num_actions", data.num_actions) == data.num_actions:
            inferred["action_space"] = data.action_space
        model = cls.create_seeded(seed, **inferred | options)
        model.preprocessor.has_dataset_bounds.fill_("action_bounds" not in options)
        model.task = EnvMetadata.from_dataset(data)
        model.calibrate(data.observations, data.actions, data.returns)
        return model

    @classmethod
    def create_seeded(cls, seed: int | None, *args: Any, **kwargs: Any) -> Self:
        """Call the constructor. A `seed` fixes the weights without changing torch's generator."""
        with torch.random.fork_rng(devices=[], enabled=seed is not None):
            if seed is not None:
                torch.default_generator.manual_seed(seed)
            return cls(*args, **kwargs)

    @property
    def task(self) -> EnvMetadata:
        """What the dataset recorded about its environment."""
        return self.preprocessor.task

    @task.setter
    def task(self, task: EnvMetadata) -> None:
        self.preprocessor.task = task

    @property
    def eta(self) -> float | None:
        """The assignable default temperature of `act`. None derives it from the dataset."""
        return self.config.eta

    @eta.setter
    def eta(self, eta: float | None) -> None:
        self.get_inverse_temperature(eta)
        if not self.supports_inference_tilt and eta != self.eta:
            raise ValueError(
                f"{type(self).__name__} fixes eta={self.eta} in training, so it cannot become "
                f"{eta}. Pass eta to from_dataset, and train again."
            )
        self.config = replace(self.config, eta=eta)

    @property
    def steps_per_decision(self) -> int:
        """The number of actions that `plan` returns, and that run before the next observation."""
        return 1

    def calibrate(self, observations: Any, actions: Any, returns: Any = None) -> None:
        """Set the scalers from all of the training data. `from_dataset` calls this.

        Args:
            observations: `[rows, *obs_shape]`, or their parts.
            actions: `[rows, action_dim]`, or indices `[rows]`.
            returns: Labels `[rows]`, if the algorithm uses them.

        Raises:
            ValueError: If an array is missing, has the wrong shape or is not finite.
        """
        labels = self.preprocessor.calibrate(observations, actions, self._select_returns(returns))
        if labels is not None:
            self.calibrate_tilt(labels)

    def forward(self, observations: Any, actions: Any, returns: Any = None) -> Tensor:
        """Compute the training loss of a batch.

        Args:
            observations: `[batch, *obs_shape]`, or `[batch, history, *obs_shape]`.
            actions: `[batch, action_dim]`, or indices `[batch]`.
            returns: Labels `[batch]`, if the algorithm uses them.

        Returns:
            The scalar loss.

        Raises:
            ValueError: If an array is missing, has the wrong shape or is not finite.
        """
        batch, actions = self.preprocessor.prepare_training_batch(observations, actions)
        if (returns := self._select_returns(returns)) is not None:
            returns = self.preprocessor.normalize_returns(returns, (batch.shape[0],), clip=True)
        features = self.compute_features(batch)
        # Only a custom encoder may run in half precision, which would round 0.999 to 1.
        with torch.autocast(self.device.type, enabled=False):
            return self.compute_loss(features, actions, returns)

    def act(
        self,
        observation: Any,
        *,
        eta: float | None = None,
        sample: bool = False,
        seed: int | None = None,
        use_graph: bool = True,
        **act_kwargs: Any,
    ) -> Any:
        """Compute the action for one observation, or for each of a batch.

        Args:
            observation: NumPy or torch, `obs_shape` or `[batch, *obs_shape]`, or a dict or tuple
                of parts. With a history, the last `history` observations, oldest first.
            eta: The temperature of the tilt, for G scaled to [−1, 1]; by default, `self.eta`.
                `math.inf` disables the tilt.
            sample: Sample from the tilted density. Otherwise the action is greedy, and depends on
                neither the rest of the batch nor earlier calls.
            seed: Fixes the sample.
            use_graph: False runs a greedy call eagerly, instead of replaying a captured graph.
            **act_kwargs: The algorithm's own arguments, such as RCP's `target`.

        Returns:
            Members of the action space, with the array type and batch axis of `observation`.

        Raises:
            ValueError: If `observation` or `eta` is invalid, or a weight is not finite.
        """
        observation = self.preprocessor.flatten(observation)
        tilt = self.get_inverse_temperature(eta)
        generator = create_generator(seed, self.device) if sample else None
        act_eagerly = partial(self._act_eagerly, tilt, generator, act_kwargs)
        if sample or not use_graph:
            return act_eagerly(observation)
        return act_with_graph(self, act_eagerly, observation, tilt, act_kwargs)

    def plan(self, observations: Any, **act_kwargs: Any) -> Any:
        """Compute the actions to execute before the next observation.

        Args:
            observations: A batch, as for `act`.
            **act_kwargs: Passed to `act`.

        Returns:
            `[batch, steps_per_decision, *action_shape]`.
        """
        return self.act(observations, **act_kwargs)[:, None]

    def predict(
        self,
        observation: Any,
        state: State | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
        **act_kwargs: Any,
    ) -> tuple[np.ndarray, State | None]:
        """Act with Stable-Baselines3's interface, where `state` carries the history or the plan.

        Args:
            observation: The newest observation, or a batch with a row for each environment.
            state: What the previous call returned, or None at the start of every episode.
            episode_start: A flag for each environment whose episode starts at this call.
            deterministic: False samples the action.
            **act_kwargs: Passed to `act`.

        Returns:
            The actions that `evaluate` would execute, and the state for the next call.

        Raises:
            ValueError: If `observation` is invalid, or `state` is for another number of rows.
        """
        observation = np.asarray(self.preprocessor.flatten(observation))
        act_kwargs.setdefault("sample", not deterministic)
        if self.steps_per_decision > 1:
            batch, is_single = self.preprocessor.convert_to_batch(observation, _CPU)
            plan = partial(self.plan, **act_kwargs)
            actions, state = advance_plans(plan, batch.numpy(), state, episode_start)
            return actions[0] if is_single else actions, state
        if self.spaces.history > 1:
            observation = push_history(state, observation, episode_start, self.spaces)
            state = (observation,)
        return self.act(observation, **act_kwargs), state

    def save(self, path: str | os.PathLike[str]) -> None:
        """Atomically write a safetensors file that `load_policy` opens. It contains no code.

        Args:
            path: The file to write.

        Raises:
            ValueError: If a weight is not finite.
        """
        save_policy(self, path)

    # Hooks for subclasses.

    def build_networks(self, feature_dim: int) -> None:
        """Create the networks, for observation features of length `feature_dim`."""
        raise NotImplementedError

    def compute_loss(self, features: Tensor, actions: Tensor, returns: Any) -> Tensor:
        """Compute the scalar loss of a normalized batch.

        Args:
            features: float32 `[batch, feature_dim]`.
            actions: float32 `[batch, action_dim]` in [−1, 1], or int64 `[batch]`.
            returns: float32 `[batch]` in [−1, 1], or None if `batch_fields` omits them.

        Returns:
            The loss.
        """
        raise NotImplementedError

    def compute_actions(
        self, features: Tensor, tilt: float | None, generator: Generator | None
    ) -> Tensor:
        """Compute normalized actions. Any further keyword arguments come from `act`.

        Args:
            features: float32 `[batch, feature_dim]`.
            tilt: The inverse temperature 1/η, or None for the algorithm's default.
            generator: The source of randomness for sampling, or None for the greedy action.

        Returns:
            float32 `[batch, action_dim]`, which is then clipped to [−1, 1], or int64 `[batch]`.
        """
        raise NotImplementedError

    def get_inverse_temperature(self, eta: float | None) -> float | None:
        """Return the `tilt` of `compute_actions` for the `eta` of `act`."""
        eta = self.config.eta if eta is None else eta
        return None if eta is None else compute_inverse_temperature(eta)

    def calibrate_tilt(self, returns: Tensor) -> None:
        """Called with every scaled label `[rows]`, for an algorithm whose tilt depends on them."""

    def rescale_actions(self, rescaling: Rescaling) -> None:
        """Adjust the layers that read or write scaled actions, after fine-tuning widens them."""

    def rescale_labels(self, rescaling: Rescaling) -> None:
        """Adjust the layers that read or write scaled labels, after fine-tuning widens them."""

    # The stages of `act`, as traceable functions of a batch from `Preprocessor.convert_to_batch`.

    def compute_features(self, batch: Tensor) -> Tensor:
        """Normalize and encode `[batch, *input_shape]` to float32 `[batch, feature_dim]`."""
        return self.preprocessor.compute_features(batch, self.encoder)

    def compute_inference_features(self, batch: Tensor) -> Tensor:
        """Apply `compute_features` in evaluation mode, with a result independent of the batch."""
        if self.encoder is None:
            return self.compute_features(batch)
        with evaluation_mode(self.encoder):
            return map_rows(self.compute_features, batch)

    def compute_encoded_actions(
        self, batch: Tensor, tilt: float | None, generator: Generator | None, **act_kwargs: Any
    ) -> Tensor:
        """Compute actions in the units and encoding of `Dataset.actions`."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            features = self.compute_inference_features(batch)
            actions = self.compute_actions(features, tilt, generator, **act_kwargs)
            return self.preprocessor.denormalize_actions(actions)

    def compute_environment_actions(
        self, batch: Tensor, tilt: float | None, generator: Generator | None, **act_kwargs: Any
    ) -> Tensor:
        """Compute members of the action space, `[batch, *action_space.shape]`."""
        encoded = self.compute_encoded_actions(batch, tilt, generator, **act_kwargs)
        return self.decode_actions(encoded, batch)

    def decode_actions(self, encoded: Tensor, batch: Tensor) -> Tensor:
        """Convert `encoded` actions, computed from `batch`, to members of the action space."""
        return mark_invalid(self.spaces.action_space.decode(encoded), batch, self)

    def _act_eagerly(
        self,
        tilt: float | None,
        generator: Generator | None,
        act_kwargs: dict[str, Any],
        observation: Any,
    ) -> Any:
        preprocessor = self.preprocessor
        batch, is_single = preprocessor.convert_to_batch(observation)
        if preprocessor.rejects_float32 and batch.is_floating_point() and batch.itemsize < 8:
            raise ValueError(
                f"observation is {batch.dtype}, but a column's offset is too large for that type "
                "to resolve its variation. Pass float64 or int64, as in the dataset."
            )
        actions = self.compute_environment_actions(batch, tilt, generator, **act_kwargs)
        return self.convert_output(actions[0] if is_single else actions, observation)

    def _select_returns(self, returns: Any) -> Any:
        """Return `returns` if the algorithm trains on them, and otherwise None."""
        if "returns" not in self.batch_fields:
            return None
        if returns is None:
            raise ValueError(
                f"{type(self).__name__} needs returns, and got none. A dataset with no rewards can "
                "be cloned by BC, or by IRvS with with_returns=False, which from_dataset sets."
            )
        return returns

    def _count_features(self) -> int:
        input_shape = self.spaces.input_shape
        if self.encoder is None:
            return math.prod(input_shape)
        device = next((p.device for p in self.encoder.parameters()), self.device)
        try:
            with torch.no_grad(), evaluation_mode(self.encoder):
                return self.encoder(torch.zeros(1, *input_shape, device=device)).numel()
        except RuntimeError as error:
            shape = ["batch", *input_shape]
            raise ValueError(f"The encoder cannot take observations {shape}: {error}") from error


def create_generator(seed: int | None, device: torch.device) -> Generator:
    """Create a generator on `device`, seeded by `seed` or else from torch's global generator."""
    return Generator(device).manual_seed(int(create_seed_tensor(seed, _CPU)))
