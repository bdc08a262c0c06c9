"""Return-weighted regression: the tilt is applied in training, as a weight on each step."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.networks.return_bins import ReturnBins
from rvs_fast.policy.config import compute_inverse_temperature
from rvs_fast.policy.explicit import ExplicitConfig, RegressionPolicy
from rvs_fast.policy.option_types import Fraction, PositiveFloat, Temperature
from rvs_fast.validation import OptionError

# The default η makes the effective sample size this fraction of the dataset.
_EFFECTIVE_SAMPLE_FRACTION = 0.1
# The fraction of the weight assigned by advantage. With less, initial states can go unlearned.
_ADVANTAGE_FRACTION = 0.4
_MAX_CALIBRATION_LABELS = 2**15


@dataclass(frozen=True, kw_only=True)
class RWRConfig(ExplicitConfig):
    """The options of `RWR`. Give at most one of `eta`, `threshold` and `top_fraction`."""

    eta: Temperature | None = None
    """Weights each step by exp(G/η), for G scaled to [−1, 1]. None derives η from the dataset."""
    most_epochs: PositiveFloat | None = 50
    """Limits the default run to this many epochs, but not below 1,000 steps."""
    threshold: float | None = None
    """Trains only on the steps whose label exceeds this value, in the dataset's units."""
    top_fraction: Fraction | None = None
    """Trains only on this fraction of the steps, those with the highest labels."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weighting_option_count > 1:
            raise OptionError("Give only one of `eta`, `threshold` and `top_fraction`.")

    @property
    def weighting_option_count(self) -> int:
        """How many of `eta`, `threshold` and `top_fraction` are set."""
        return sum(value is not None for value in (self.eta, self.threshold, self.top_fraction))

    def replace_eta(self, eta: float | None) -> dict[str, Any]:
        """Also clear `threshold` and `top_fraction`."""
        return super().replace_eta(eta) | {"threshold": None, "top_fraction": None}


class RWR(RegressionPolicy[RWRConfig]):
    """Maximizes E[w(G)·log p(a | s)]."""

    name = "rwr"
    config_class = RWRConfig
    default_inverse_temperature: Tensor
    min_selected_label: Tensor

    def build_networks(self, feature_dim: int) -> None:
        """Create the actor, and for the default weights a model of p(G | s)."""
        super().build_networks(feature_dim)
        # Until calibration, these assume labels that are uniform on [−1, 1].
        tilt, min_label = 1 / _EFFECTIVE_SAMPLE_FRACTION, 1 - 2.0 * (self.config.top_fraction or 1)
        self.register_buffer("default_inverse_temperature", torch.tensor(tilt))
        self.register_buffer("min_selected_label", torch.tensor(min_label))
        if not self.config.weighting_option_count:
            self.bins, self.return_model = ReturnBins(), self.build_return_network(feature_dim)

    def calibrate_tilt(self, returns: Tensor) -> None:
        """Set the default 1/η, and the label that `top_fraction` selects."""
        config, ranked = self.config, returns.sort(descending=True).values
        if config.top_fraction is not None:
            selected_count = max(1, round(config.top_fraction * len(ranked)))
            self.min_selected_label.copy_(ranked[selected_count - 1])
        max_label = self.preprocessor.return_scaler.high
        if config.threshold is not None and config.threshold >= max_label:
            raise OptionError(
                f"No label is above `threshold={config.threshold}`: the maximum is "
                f"{max_label.item():.6g}. Lower it, or give `top_fraction`."
            )
        labels = ranked[:: 1 + len(ranked) // _MAX_CALIBRATION_LABELS]
        self.default_inverse_temperature.fill_(_find_default_inverse_temperature(labels))

    def compute_loss(self, features: Tensor, actions: Tensor, returns: Tensor) -> Tensor:
        """Compute the weighted negative log-likelihood."""
        config = self.config
        if config.eta is not None:
            weights = (compute_inverse_temperature(config.eta) * returns).softmax(0)
        elif config.threshold is not None:
            threshold = self.preprocessor.return_scaler(returns.new_full((), config.threshold))
            weights = (returns > threshold).float()
        elif config.top_fraction is not None:
            weights = (returns >= self.min_selected_label).float()
        else:
            logits = self.return_model(features, self.backend)
            weights = self.bins.compute_sample_weights(
                logits, returns, self.default_inverse_temperature, _ADVANTAGE_FRACTION, self.backend
            )
            return_loss = self.bins.compute_loss(logits, returns, self.backend)
            return self.compute_regression_loss(features, actions, weights) + return_loss
        return self.compute_regression_loss(features, actions, weights)

    def rescale_labels(self, rescaling: Rescaling) -> None:
        """Adjust the model of p(G | s), if there is one."""
        if not self.config.weighting_option_count:
            self.bins.rescale_logits(self.return_model, 0, rescaling)


def _find_default_inverse_temperature(returns: Tensor) -> float:
    """Find the least 1/η in [1, 10] that reduces the effective sample size, (Σw)² / Σw², enough."""
    tilts = torch.logspace(0, 1, 64, device=returns.device)
    sample_sizes = 1 / (tilts[:, None] * returns).softmax(1).square().sum(1)
    index = (sample_sizes > _EFFECTIVE_SAMPLE_FRACTION * len(returns)).sum()
    return tilts[index.clamp(max=len(tilts) - 1)].item()
