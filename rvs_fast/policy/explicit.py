"""The base classes of the algorithms with an explicit density over actions."""

from dataclasses import dataclass

from torch import Generator, Tensor

from rvs_fast.networks.distributions import Categorical, GaussianMixture
from rvs_fast.networks.mlp import MLP
from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.networks.return_bins import BINS
from rvs_fast.networks.weighted_regression import compute_weighted_loss
from rvs_fast.policy.base import Policy
from rvs_fast.policy.config import PolicyConfig
from rvs_fast.policy.option_types import PositiveInt
from rvs_fast.validation import OptionError


@dataclass(frozen=True, kw_only=True)
class ExplicitConfig(PolicyConfig):
    """The options of the algorithms with an explicit density over actions."""

    components: PositiveInt = 5
    """The number of Gaussians in the density over continuous actions."""


class ExplicitPolicy[ConfigT: ExplicitConfig](Policy[ConfigT]):
    """A policy whose `actor` outputs the parameters of a Gaussian mixture or a categorical."""

    @property
    def actor_size(self) -> int:
        """The length of the vector that the actor's density is over."""
        return self.spaces.action_size

    def build_actor(self, input_dim: int) -> None:
        """Create `distribution`, and the `actor` that maps `input_dim` inputs to its parameters."""
        config = self.config
        self.distribution: Categorical | GaussianMixture = (
            Categorical(self.spaces.action_size)
            if self.spaces.discrete
            else GaussianMixture(self.actor_size, config.components, config.mode_radius)
        )
        self.actor = self.build_mlp(input_dim, config.width, self.distribution.size)
        self.actor.shift_output(self.distribution.sample_initial_output())

    def build_mlp(self, input_dim: int, width: int, output_dim: int) -> MLP:
        """Create an MLP with the configured encoder layers, then `depth` layers of `width`."""
        return MLP((input_dim, *self.config.encoder, *[width] * self.config.depth, output_dim))

    def build_return_network(self, input_dim: int) -> MLP:
        """Create a half-width MLP for the logits of p(G | s), an easier target than the action."""
        return self.build_mlp(input_dim, (self.config.width + 1) // 2, BINS)

    def compute_log_probs(self, inputs: Tensor, actions: Tensor) -> Tensor:
        """Compute log p(actions | inputs) `[batch]`, for normalized actions."""
        output = self.actor(inputs, self.backend)
        return self.distribution.compute_log_probs(output, actions, self.backend)

    def select_actions(self, inputs: Tensor, generator: Generator | None) -> Tensor:
        """Sample normalized actions from p(a | inputs), or take its mode without a `generator`."""
        output = self.check_finite_output(self.actor(inputs, self.backend))
        return self.distribution.select_actions(output, generator, self.backend)

    def rescale_actions(self, rescaling: Rescaling) -> None:
        """Adjust the actor, whose outputs are the components' logits, means and log stds."""
        count, size = self.config.components, self.config.components * self.actor_size
        rescaling.adjust_outputs(self.actor, count, size)
        self.actor.get_layer(-1)[1][-size:] -= rescaling.scale.log().repeat(count)


class RegressionPolicy[ConfigT: ExplicitConfig](ExplicitPolicy[ConfigT]):
    """Minimizes −Σ w·log p(a | s) / Σ w, and acts with one forward pass."""

    supports_inference_tilt = False

    def build_networks(self, feature_dim: int) -> None:
        """Create the actor."""
        self.build_actor(feature_dim)

    def compute_regression_loss(
        self, features: Tensor, actions: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        """Compute the actor's negative log-likelihood, weighted by `weights` `[batch]` if given."""
        log_probs = self.compute_log_probs(features, actions)
        return -log_probs.mean() if weights is None else compute_weighted_loss(log_probs, weights)

    def compute_actions(
        self, features: Tensor, tilt: float | None, generator: Generator | None
    ) -> Tensor:
        """Select actions from p(a | s)."""
        return self.select_actions(features, generator)

    def get_inverse_temperature(self, eta: float | None) -> None:
        """Raise an `OptionError` unless `eta` is None or the one used in training."""
        if eta is not None and eta != self.eta:
            raise OptionError(
                f"{type(self).__name__} fixes its tilt in training, so it cannot act with "
                f"`eta={eta}`. Train RWR with that eta, or use IRvS, RCP or RBC."
            )
