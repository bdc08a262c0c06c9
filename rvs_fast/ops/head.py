"""The energy network that the kernels implement."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Energy = Callable[[Tensor, Tensor], Tensor]


class EnergyHead(nn.Module):
    """An MLP energy: h₁ = relu(W₁x + c₁),  h_l = relu(W_l h_{l−1} + c_l),  E = w·h_L.

    The biases c are the context, [states, depth, width]. Whatever the energy is conditioned on
    enters through them, computed once per state by any network.

    Args:
        dim: The number of coordinates of x.
        width: The number of units in each layer.
        depth: The number of layers, L.

    Attributes:
        first: W₁, [width, dim].
        hidden: W₂ … W_L, [depth − 1, width, width].
        readout: w, [width].

    Raises:
        ValueError: If a size is not positive.
    """

    hidden: Tensor

    def __init__(self, dim: int, width: int = 128, depth: int = 2) -> None:
        super().__init__()
        if min(dim, width, depth) < 1:
            raise ValueError(f"dim, width and depth must be positive, not {dim, width, depth}.")
        self.dim, self.width, self.depth = dim, width, depth
        self.first = nn.Parameter(sample_uniform_weights((width, dim), fan_in=dim))
        hidden = sample_uniform_weights((depth - 1, width, width), fan_in=width)
        if depth > 1:
            self.hidden = nn.Parameter(hidden)
        else:  # DistributedDataParallel would wait for an empty parameter's gradient.
            self.register_buffer("hidden", hidden, persistent=False)
        self.readout = nn.Parameter(sample_uniform_weights((width,), fan_in=width))

    def forward(self, context: Tensor, x: Tensor) -> Tensor:
        """Compute the energies.

        Args:
            context: The biases, [states, depth, width].
            x: The points, [states, points, dim].

        Returns:
            The energies, [states, points].
        """
        return self.compute_from_projections(context, x @ self.first.t())

    def compute_from_projections(self, context: Tensor, projections: Tensor) -> Tensor:
        """Compute the energies [states, points] from W₁x [states, points, width]."""
        return self._compute_activations(context, projections)[-1] @ self.readout

    def compute_input_gradient(self, context: Tensor, x: Tensor) -> Tensor:
        """Compute ∂E/∂x [states, points, dim] without autograd, so that it can be exported."""
        activations = self._compute_activations(context, x @ self.first.t())
        delta = self.readout * (activations[-1] > 0)
        for layer in reversed(range(self.depth - 1)):
            delta = (delta @ self.hidden[layer]) * (activations[layer] > 0)
        return delta @ self.first

    def extra_repr(self) -> str:
        return f"dim={self.dim}, width={self.width}, depth={self.depth}"

    def _compute_activations(self, context: Tensor, projections: Tensor) -> list[Tensor]:
        activations = [torch.relu(projections + context[:, None, 0])]
        for layer in range(1, self.depth):
            inputs = activations[-1] @ self.hidden[layer - 1].t()
            activations.append(torch.relu(inputs + context[:, None, layer]))
        return activations


def sample_uniform_weights(shape: tuple[int, ...], fan_in: int) -> Tensor:
    """Sample initial weights from U(±1/√fan_in), as `nn.Linear` does."""
    return torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5)
