"""Implicit RvS: one energy over action and return, p(a, G | s) ∝ exp(−E(s, a, G))."""

import math
from typing import Any, Self

import torch
from torch import Generator, Tensor, nn
from torch.nn import functional

from rvs_fast import ops
from rvs_fast.algorithms.irvs.config import IRvSConfig
from rvs_fast.algorithms.irvs.samplers import ConditionedEnergy, Tilt, build_sampler
from rvs_fast.data.dataset import Dataset
from rvs_fast.networks.mlp import MLP
from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.networks.return_bins import BINS, ReturnBins
from rvs_fast.ops.sample_weights import resample
from rvs_fast.policy.base import Policy, create_generator
from rvs_fast.policy.conversion import convert_to_tensor
from rvs_fast.validation import check_count, check_type

# With no η, 1/η is large enough to raise G to its ceiling.
_DEFAULT_TILT = 100.0
_RETURN_LOSS_WEIGHT = 0.1
_ADVANTAGE_FRACTION = 0.13  # Of the resampling weights; see `ReturnBins.compute_sample_weights`.


class IRvS(Policy[IRvSConfig]):
    """An energy model trained by InfoNCE against Langevin negatives. Acts by chains on E − G/η."""

    name = "irvs"
    config_class = IRvSConfig

    @classmethod
    def from_dataset(cls, data: Dataset, *, seed: int | None = None, **options: Any) -> Self:
        """Build a model as `Policy.from_dataset` does, omitting G if `data` has no labels."""
        check_type(data, Dataset, "load_dataset")
        options.setdefault("with_returns", data.returns is not None)
        return super().from_dataset(data, seed=seed, **options)

    @property
    def batch_fields(self) -> tuple[str, ...]:
        """The names of the arguments of `forward`, which include returns only `with_returns`."""
        # torch.compile cannot trace a property accessed through super().
        return ("observations", "actions", "returns")[: 2 + self.config.with_returns]

    def build_networks(self, feature_dim: int) -> None:
        """Create the energy head, the network that conditions it on the state, and the sampler."""
        config, spaces = self.config, self.spaces
        dim = spaces.action_size + config.with_returns
        self.head = ops.EnergyHead(dim, config.width, config.depth)
        # With no encoder, the state enters only the first layer, as in an MLP on (s, a, G).
        conditioned_depth = config.depth if config.encoder or self.encoder is not None else 1
        if conditioned_depth < config.depth:
            self.upper_biases = nn.Parameter(torch.zeros(config.depth - 1, config.width))
        predicts_returns = config.with_returns and (config.ceiling is not None or config.focus > 0)
        predicts_actions = config.guidance > 0 and not spaces.discrete
        self.output_sizes = (
            conditioned_depth * config.width,
            BINS * predicts_returns,
            spaces.action_size * predicts_actions,
        )
        self.conditioner = MLP((feature_dim, *config.encoder, sum(self.output_sizes)))
        self.bins = ReturnBins()
        self.sampler = build_sampler(config, dim, spaces.discrete)

    def compute_conditioning(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Run the part of the network that depends only on the state.

        Args:
            features: `[batch, feature_dim]`.

        Returns:
            The head's biases `[batch, depth, width]`, the logits of p(G | s) `[batch, 51 or 0]`,
            and the auxiliary action prediction `[batch, action_dim or 0]`.
        """
        output = self.conditioner(features, self.backend)
        biases, logits, predictions = output.split(self.output_sizes, dim=1)
        context = biases.unflatten(1, (-1, self.config.width))
        if context.shape[1] < self.config.depth:
            context = torch.cat([context, self.upper_biases.expand(context.shape[0], -1, -1)], 1)
        return context, logits, predictions

    def compute_loss(self, features: Tensor, actions: Tensor, returns: Tensor | None) -> Tensor:
        """Sum the InfoNCE terms and the auxiliary losses."""
        config = self.config
        context, logits, predictions = self.compute_conditioning(features)
        positives, terms = self._build_points(actions, returns), []
        if config.joint_negatives:
            terms.append(
                config.joint_weight * self._compute_infonce(context, positives, joint=True)
            )
        if returns is not None and logits.shape[1]:
            terms.append(
                _RETURN_LOSS_WEIGHT * self.bins.compute_loss(logits, returns, self.backend)
            )
        if returns is not None and config.focus:
            weights = self.bins.compute_sample_weights(
                logits, returns, config.focus, _ADVANTAGE_FRACTION, self.backend
            )
            rows = resample(weights, self.backend)
            context, positives, predictions = (
                tensor.index_select(0, rows) for tensor in (context, positives, predictions)
            )
        if config.negatives:
            terms.append(self._compute_infonce(context, positives, joint=False))
        if size := predictions.shape[1]:
            terms.append(config.guidance * functional.mse_loss(predictions, positives[:, :size]))
        return sum(terms[1:], terms[0])

    def compute_actions(
        self, features: Tensor, tilt: float | None, generator: Generator | None
    ) -> Tensor:
        """Find the mode of the tilted density, or run one sampling chain given a `generator`."""
        energy = self._build_tilted_energy(features, tilt)
        if generator is None:
            return self.sampler.find_mode(*energy)
        return self.sampler.sample(*energy, 1, self.config.acting_steps, generator)[0][:, 0]

    def sample(
        self,
        observations: Any,
        chains: int = 8,
        steps: int = 100,
        eta: float | None = math.inf,
        seed: int | None = None,
    ) -> tuple[Any, Any]:
        """Sample actions and returns from the tilted density.

        Args:
            observations: One observation or a batch, as for `act`.
            chains: The number of samples for each observation.
            steps: The number of Langevin steps in each chain.
            eta: The temperature of the tilt. The default is no tilt, and None is that of `act`.
            seed: Fixes the samples.

        Returns:
            Actions `[batch, chains, *action_shape]`, and returns `[batch, chains]` or None without
            G. Both have the dataset's units, and the array type and batch axis of `observations`.

        Raises:
            ValueError: If an argument is invalid, or a weight is not finite.
        """
        check_count(chains, "chains")
        check_count(steps, "steps")
        preprocessor, tilt = self.preprocessor, self.get_inverse_temperature(eta)
        batch, is_single = preprocessor.prepare_observations(observations)
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            energy = self._build_tilted_energy(self.compute_inference_features(batch), tilt)
            generator = create_generator(seed, self.device)
            actions, returns = self.sampler.sample(*energy, chains, steps, generator)
        rows = 0 if is_single else slice(None)
        actions = self.decode_actions(preprocessor.denormalize_actions(actions), batch)
        actions = self.convert_output(actions[rows], observations)
        if returns is not None:
            returns = preprocessor.return_scaler.restore(returns)[rows]
            returns = self.convert_output(returns, observations)
        return actions, returns

    def energy(self, observations: Any, actions: Any, returns: Any = None) -> Any:
        """Evaluate E(s, a, G). It is differentiable if the inputs are tensors.

        Args:
            observations: One observation or a batch, as for `act`.
            actions: `[batch, chains, *action_shape]`, or `[batch, *action_shape]`.
            returns: `[batch, chains]` or `[batch]`, in the dataset's units. Unused without G.

        Returns:
            An energy for each action, with the array type of `observations`.

        Raises:
            ValueError: If an array is missing, has the wrong shape or is not finite.
        """
        preprocessor = self.preprocessor
        batch, is_single = preprocessor.prepare_observations(observations)
        actions = convert_to_tensor(preprocessor.encode_actions(actions), "actions", self.device)
        output_shape = actions.shape if self.spaces.discrete else actions.shape[:-1]
        shape = (len(batch), math.prod(output_shape if is_single else output_shape[1:]))
        if (returns := self._select_returns(returns)) is not None:
            returns = preprocessor.normalize_returns(returns, shape)
        points = self._build_points(preprocessor.normalize_actions(actions, shape), returns)
        with torch.autocast(self.device.type, enabled=False):
            context = self.compute_conditioning(self.compute_inference_features(batch))[0]
            energies = self.head(context, points)
        return self.convert_output(energies.reshape(output_shape), observations)

    def rescale_actions(self, rescaling: Rescaling) -> None:
        """Adjust the head's action inputs and the auxiliary action prediction."""
        bias_count, logit_count, prediction_count = self.output_sizes
        self._rescale_energy_inputs(slice(self.spaces.action_size), rescaling)
        rescaling.adjust_outputs(self.conditioner, bias_count + logit_count, prediction_count)

    def rescale_labels(self, rescaling: Rescaling) -> None:
        """Adjust the head's return input and the logits of p(G | s)."""
        bias_count, logit_count, _ = self.output_sizes
        self._rescale_energy_inputs(slice(-1, None), rescaling)
        if logit_count:
            self.bins.rescale_logits(self.conditioner, bias_count, rescaling)

    def _rescale_energy_inputs(self, columns: slice, rescaling: Rescaling) -> None:
        weight = self.head.first[:, columns]
        # The conditioner's first outputs are the biases of the head's first layer.
        self.conditioner.get_layer(-1)[1][: len(weight)] += weight @ rescaling.shift
        weight *= rescaling.scale

    def _compute_infonce(self, context: Tensor, positives: Tensor, joint: bool) -> Tensor:
        # Made contiguous once, for both the chains and the loss.
        energy = ConditionedEnergy(self.head, context.contiguous(), self.backend)
        return self.sampler.compute_infonce(energy, positives, joint)

    def _build_points(self, actions: Tensor, returns: Tensor | None) -> Tensor:
        points = self.preprocessor.vectorize_actions(actions)
        return points if returns is None else torch.cat([points, returns[..., None]], dim=-1)

    def _build_tilted_energy(
        self, features: Tensor, tilt: float | None
    ) -> tuple[ConditionedEnergy, Tilt]:
        """Return the states' energy and its tilt, for the inverse temperature `tilt`."""
        context, logits, _ = self.compute_conditioning(features)
        tilt, quantile = _DEFAULT_TILT if tilt is None else tilt, self.config.ceiling
        if tilt and logits.shape[1] and quantile is not None:
            ceiling = self.bins.compute_ceiling(
                self.check_finite_output(logits), quantile, self.backend
            )
        else:
            ceiling = context.new_ones(context.shape[0])
        energy = ConditionedEnergy(self.head, self.check_finite_output(context), self.backend)
        return energy, Tilt(tilt, ceiling)
