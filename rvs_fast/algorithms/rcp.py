"""Return-conditioned policy: p(a, G | s) = p(a | s, G)·p(G | s)."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal

import torch
from torch import Generator, Tensor

from rvs_fast.networks.distributions import select_index
from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.networks.return_bins import ReturnBins
from rvs_fast.ops import histogram
from rvs_fast.policy.explicit import ExplicitConfig, ExplicitPolicy
from rvs_fast.policy.option_types import Fraction, PositiveFloat
from rvs_fast.validation import OptionError


@dataclass(frozen=True, kw_only=True)
class RCPConfig(ExplicitConfig):
    """The options of `RCP`."""

    most_epochs: PositiveFloat | None = 100
    """Limits the default run to this many epochs, but not below 1,000 steps."""
    ceiling: Fraction = 0.99
    """With no `eta`, the policy conditions on this quantile of p(G | s)·exp(2.5·G)."""


class RCP(ExplicitPolicy[RCPConfig]):
    """Selects a return from the tilted p(G | s), then an action conditioned on it.

    `act(observation, target=...)` gives the return instead: a label in the dataset's units, or
    "best" for the dataset's highest.
    """

    name = "rcp"
    config_class = RCPConfig

    def build_networks(self, feature_dim: int) -> None:
        """Create the models of p(a | s, G) and p(G | s)."""
        self.build_actor(feature_dim + 1)
        self.bins, self.return_model = ReturnBins(), self.build_return_network(feature_dim)

    def compute_loss(self, features: Tensor, actions: Tensor, returns: Tensor) -> Tensor:
        """Compute the mean of −log p(a, G | s)."""
        log_probs = self.compute_log_probs(torch.cat([features, returns[:, None]], 1), actions)
        logits = self.return_model(features, self.backend)
        return self.bins.compute_loss(logits, returns, self.backend) - log_probs.mean()

    def compute_actions(
        self,
        features: Tensor,
        tilt: float | None,
        generator: Generator | None,
        target: float | Literal["best"] | None = None,
    ) -> Tensor:
        """Select actions conditioned on `target`, or on a return from the tilted p(G | s)."""
        scaler = self.preprocessor.return_scaler
        if target is None:
            returns = self._select_returns_by_tilt(features, tilt, generator)
        elif isinstance(target, Real) and math.isfinite(target):
            returns = scaler(features.new_full(features.shape[:1], float(target)))
        elif isinstance(target, str) and target == "best":
            returns = scaler(scaler.high).expand(features.shape[0])
        else:
            raise OptionError(f'`target` must be a finite number or "best", not {target!r}.')
        return self.select_actions(torch.cat([features, returns[:, None]], 1), generator)

    def rescale_labels(self, rescaling: Rescaling) -> None:
        """Adjust the actor's input and the model of p(G | s)."""
        rescaling.adjust_last_inputs(self.actor)
        self.bins.rescale_logits(self.return_model, 0, rescaling)

    def _select_returns_by_tilt(
        self, features: Tensor, tilt: float | None, generator: Generator | None
    ) -> Tensor:
        logits = self.check_finite_output(self.return_model(features, self.backend))
        if tilt is None:
            return self.bins.compute_ceiling(logits, self.config.ceiling, self.backend)
        values = self.bins.values
        # The median, since a mean could fall between modes, where the actor is untrained.
        if generator is None:
            return histogram.compute_quantile(logits, values, tilt, 0.5, self.backend)
        return values[select_index(logits + tilt * values, generator)]
