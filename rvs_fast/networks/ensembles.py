"""Ensembles of MLPs, and target networks."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from rvs_fast.networks.mlp import MLP


class Ensemble(nn.Module):
    """Independently initialized MLPs of the same shape.

    Args:
        sizes: The sizes of each member's input, hidden layers and output.
        members: The number of MLPs.
    """

    def __init__(self, sizes: Sequence[int], members: int) -> None:
        super().__init__()
        for index in range(members):
            self.add_module(str(index), MLP(sizes))

    def forward(self, x: Tensor, backend: str) -> Tensor:
        """Map `[rows, inputs]` to `[members, rows, outputs]`."""
        # On the kernels, a loop is faster than torch.bmm.
        return torch.stack([member(x, backend) for member in self.children()])


class TargetNetwork(nn.Module):
    """A copy of `source` that takes no gradient."""

    def __init__(self, source: nn.Module) -> None:
        super().__init__()
        self.copy = copy.deepcopy(source).requires_grad_(False)

    @torch.no_grad()
    def forward(self, *inputs: Any) -> Tensor:
        """Evaluate the copy."""
        return self.copy(*inputs)

    def soft_update(self, source: nn.Module, rate: float) -> None:
        """Apply a Polyak update: move each weight the fraction `rate` toward that of `source`."""
        get_ema_multi_avg_fn(1 - rate)(list(self.parameters()), list(source.parameters()), None)
