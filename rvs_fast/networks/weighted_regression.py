"""Advantage-weighted maximum likelihood."""

import math

from torch import Tensor

MAX_ADVANTAGE_WEIGHT = 100.0


def compute_weighted_loss(log_probs: Tensor, weights: Tensor) -> Tensor:
    """Compute −Σ w·log p / Σ w over the first axis. Any other axis is a head with its own loss."""
    return -(weights * log_probs).sum(0) / weights.sum(0).clamp(min=1e-12)


def compute_advantage_weights(advantages: Tensor, beta: float | Tensor) -> Tensor:
    """Compute min(exp(β·A), 100), with no gradient."""
    return (beta * advantages.detach()).clamp(max=math.log(MAX_ADVANTAGE_WEIGHT)).exp()
