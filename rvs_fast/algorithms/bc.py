"""Behavior cloning: the untilted case of RWR."""

import math
from dataclasses import dataclass

from torch import Tensor

from rvs_fast.policy.explicit import ExplicitConfig, RegressionPolicy
from rvs_fast.policy.option_types import Temperature
from rvs_fast.validation import OptionError


@dataclass(frozen=True, kw_only=True)
class BCConfig(ExplicitConfig):
    """The options of `BC`."""

    eta: Temperature | None = math.inf
    """Must be `math.inf`, since BC has no tilt."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.eta != math.inf:
            raise OptionError(f"BC has no tilt, so `eta={self.eta}` does not apply. Use RWR.")


class BC(RegressionPolicy[BCConfig]):
    """Maximizes E[log p(a | s)] over all steps. It needs no rewards."""

    name = "bc"
    config_class = BCConfig
    batch_fields = ("observations", "actions")

    def compute_loss(self, features: Tensor, actions: Tensor, returns: None) -> Tensor:
        """Compute the mean negative log-likelihood."""
        return self.compute_regression_loss(features, actions)
