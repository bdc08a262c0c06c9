"""Expectile regression, which every value-based algorithm uses."""

from collections.abc import Sequence

from torch import Tensor

from rvs_fast.networks.ensembles import Ensemble


class ExpectileLearner(Ensemble):
    """Fits the τ-expectile of a target: its mean at τ = 0.5, and its maximum as τ nears 1.

    Args:
        sizes: The sizes of the input and the hidden layers, then the number of heads.
        expectile: τ.
        members: The number of MLPs.
    """

    def __init__(self, sizes: Sequence[int], expectile: float, members: int = 1) -> None:
        super().__init__(sizes, members)
        self.expectile = expectile

    def compute_loss(self, values: Tensor, targets: Tensor) -> Tensor:
        """Compute the expectile loss of this module's `values`, with no gradient to `targets`."""
        return compute_expectile_loss(targets.detach() - values, self.expectile)


def compute_expectile_loss(errors: Tensor, expectile: float, signs: Tensor | None = None) -> Tensor:
    """Compute the mean of (τ if u > 0 else 1 − τ)·u².

    Args:
        errors: u, the targets minus the predictions.
        expectile: τ.
        signs: Values whose sign selects the weight instead of that of u.

    Returns:
        The scalar loss.
    """
    is_positive = (errors if signs is None else signs) > 0
    return (((1 - expectile) + (2 * expectile - 1) * is_positive) * errors * errors).mean()
