"""A histogram over the scaled return, which can be multimodal and which tilts exactly."""

import torch
from torch import Tensor, nn

from rvs_fast.networks.mlp import MLP
from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.ops import histogram, sample_weights

BINS = 51
_CEILING_TILT = 2.5
# A softmax assigns some probability to returns that never occur, and the tilt would magnify that.
_MIN_BIN_PROBABILITY = 1e-3
MIN_RETURN_STD = 1 / BINS  # The bins cannot resolve less than half their width.
_ADVANTAGE_TILT, _MAX_STANDARDIZED_ADVANTAGE = 2.0, 2.5
# How far below the mean logit a bin outside the previous range starts, in nats.
_UNSEEN_BIN_PENALTY = 5.0


class ReturnBins(nn.Module):
    """A categorical distribution over 51 evenly spaced returns in [−1, 1], given its logits."""

    values: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("values", torch.linspace(-1, 1, BINS), persistent=False)

    def compute_loss(self, logits: Tensor, returns: Tensor, backend: str) -> Tensor:
        """Compute the mean of −log p(G), for `logits` `[rows, BINS]` and `returns` `[rows]`."""
        return -histogram.compute_log_likelihood(logits, self.values, returns, backend).mean()

    def rescale_logits(self, network: MLP, start: int, rescaling: Rescaling) -> None:
        """Give each bin the mean logit of the previous bins that fall in it.

        Args:
            network: The network that outputs the logits, changed in place.
            start: The index of the first logit among its outputs.
            rescaling: The change in the scale of returns.
        """
        weight, bias = network.get_layer(-1)
        centers = torch.linspace(-1, 1, BINS, device=bias.device)
        moved = (centers - rescaling.shift) / rescaling.scale
        nearest = (moved[:, None] - centers).abs().argmin(1)
        assignment = nn.functional.one_hot(nearest, BINS).to(bias.dtype)
        counts = assignment.sum(0)
        averaging = torch.where(counts > 0, assignment / counts, 1 / BINS)
        outputs = slice(start, start + BINS)
        weight[:, outputs] = weight[:, outputs] @ averaging
        bias[outputs] = bias[outputs] @ averaging + counts.log().clamp(min=-_UNSEEN_BIN_PENALTY)

    def compute_ceiling(self, logits: Tensor, quantile: float, backend: str) -> Tensor:
        """Estimate the best attainable return, as a quantile of p(G)·exp(2.5·G).

        Without the tilt, a quantile high enough to reach a rare, much better mode would lie at the
        extreme edge of a common mode, where there is little training data.

        Args:
            logits: `[rows, BINS]`.
            quantile: The quantile, in (0, 1].
            backend: The backend of the ops.

        Returns:
            Scaled returns `[rows]`.
        """
        return histogram.compute_quantile(
            logits, self.values, _CEILING_TILT, quantile, backend, _MIN_BIN_PROBABILITY
        )

    def compute_sample_weights(
        self,
        logits: Tensor,
        returns: Tensor,
        tilt: float | Tensor,
        advantage_fraction: float,
        backend: str,
    ) -> Tensor:
        """Mix weights exp(tilt·G) with weights based on each step's advantage under p(G | s).

        Without the second term, states from which every return is low would get no weight.

        Args:
            logits: `[rows, BINS]`.
            returns: Scaled labels `[rows]`.
            tilt: The inverse temperature of the first term.
            advantage_fraction: The total weight of the second term.
            backend: The backend of the ops.

        Returns:
            Weights `[rows]` that sum to 1.
        """
        moments = histogram.compute_moments(logits, self.values, backend)
        config = sample_weights.AdvantageWeightConfig(
            advantage_fraction, _ADVANTAGE_TILT, _MAX_STANDARDIZED_ADVANTAGE, MIN_RETURN_STD
        )
        return sample_weights.compute_sample_weights(returns, moments, tilt, config, backend)
