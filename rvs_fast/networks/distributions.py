"""Explicit distributions over scaled actions. Each reads its parameters from a network's output.

Here and in the algorithms, `generator=None` selects the greedy action instead of sampling.
"""

import torch
from torch import Generator, Tensor
from torch.nn import functional

from rvs_fast.ops import mixture
from rvs_fast.ops.mean_shift import mean_shift

_MAX_FULL_SPREAD_DIM, _MIN_INITIAL_SPREAD = 6, 0.2


def select_index(logits: Tensor, generator: Generator | None) -> Tensor:
    """Sample an index from the softmax over the last axis, or with no `generator` its argmax."""
    if generator is not None:
        exponentials = torch.empty_like(logits).exponential_(generator=generator)
        logits = logits - exponentials.log()
    return logits.argmax(-1)


def gather_rows(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[i, index[i]]` for each row `i`."""
    index = index.reshape(-1, *[1] * (values.ndim - 1)).expand(-1, 1, *values.shape[2:])
    return values.gather(1, index)[:, 0]


class Categorical:
    """A distribution over `num_actions` indices, whose parameters are their logits."""

    def __init__(self, num_actions: int) -> None:
        self.size = num_actions

    def sample_initial_output(self) -> Tensor:
        """Return the offset `[size]` for the network's initial output."""
        return torch.zeros(self.size)

    def compute_log_probs(self, output: Tensor, actions: Tensor, backend: str) -> Tensor:
        """Compute log p `[rows]` of int64 `actions` `[rows]`."""
        return -functional.cross_entropy(output, actions, reduction="none")

    def select_actions(self, output: Tensor, generator: Generator | None, backend: str) -> Tensor:
        """Sample int64 actions `[rows]`, or take the most probable without a `generator`."""
        return select_index(output, generator)


class GaussianMixture:
    """A mixture of diagonal Gaussians.

    Args:
        action_dim: The length of an action.
        components: The number of Gaussians.
        mode_radius: The largest distance over which a greedy action averages component means.

    Attributes:
        size: The number of parameters that a network must output.
    """

    def __init__(self, action_dim: int, components: int, mode_radius: float) -> None:
        self.action_dim, self.mode_radius = action_dim, mode_radius
        self.size = components * (1 + 2 * action_dim)

    def sample_initial_output(self) -> Tensor:
        """Sample an output offset `[size]` that separates the means, so they do not collapse."""
        output = torch.zeros(1, self.size)
        means = self.split_parameters(output)[1][0]
        ranks = torch.rand(means.shape).argsort(0)
        # In many coordinates, distant means would divide the states among the components from
        # the first step, and leave each state one component to cover all of its modes.
        spread = min(1, max(_MIN_INITIAL_SPREAD, (_MAX_FULL_SPREAD_DIM / self.action_dim) ** 2))
        means.copy_(spread * ((2 * ranks + 1) / len(means) - 1))
        return output[0]

    def split_parameters(self, output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return log weights `[rows, components]`, and means and log stds with an action axis."""
        return mixture.split_parameters(output, self.action_dim)

    def compute_log_probs(self, output: Tensor, actions: Tensor, backend: str) -> Tensor:
        """Compute log p `[rows]` of `actions` `[rows, action_dim]`."""
        return mixture.compute_log_likelihood(output, actions, backend)

    def select_actions(self, output: Tensor, generator: Generator | None, backend: str) -> Tensor:
        """Sample `[rows, action_dim]`, or average the most probable component's mode."""
        log_weights, means, log_stds = self.split_parameters(output)
        if generator is None:
            if means.shape[1] == 1:
                return means[:, 0]
            centers, scores = mixture.select_mode(output, self.action_dim, backend)
            return mean_shift(centers, means, scores, self.mode_radius, backend)
        component = select_index(log_weights, generator)
        noise = torch.empty_like(means).normal_(generator=generator)
        return gather_rows(means + log_stds.exp() * noise, component)
