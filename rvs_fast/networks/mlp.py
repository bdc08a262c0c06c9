"""A ReLU network that runs on the kernels."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn

from rvs_fast.ops.head import sample_uniform_weights
from rvs_fast.ops.mlp import mlp


class MLP(nn.Module):
    """A multilayer perceptron with ReLU after every layer but the last.

    On the kernels, a row's output is the same to the bit in any batch.

    Args:
        sizes: The sizes of the input, the hidden layers and the output.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = tuple(sizes)
        for index, (input_dim, output_dim) in enumerate(pairwise(sizes)):
            for name, shape in ("weight", (input_dim, output_dim)), ("bias", (output_dim,)):
                parameter = nn.Parameter(sample_uniform_weights(shape, fan_in=input_dim))
                self.register_parameter(f"{name}{index}", parameter)

    def forward(self, x: Tensor, backend: str) -> Tensor:
        """Map float32 `[rows, sizes[0]]` to `[rows, sizes[-1]]`, on a policy's `backend`."""
        return mlp(x, *self._get_weights_and_biases(), backend)

    def forward_each_one_hot(self, x: Tensor, backend: str) -> Tensor:
        """Evaluate each row of `x`, completed to an input by each one-hot vector in turn.

        Args:
            x: The first inputs, `[rows, size]`. The other `count` inputs are one-hot.
            backend: The backend of the ops.

        Returns:
            `[rows * count, outputs]`, in time and memory linear in `count`.
        """
        (weight, *weights), (bias, *biases) = self._get_weights_and_biases()
        shared = mlp(x, [weight[: x.shape[1]]], [bias], backend)
        hidden = (shared[:, None] + weight[x.shape[1] :]).relu()
        return mlp(hidden.flatten(0, 1), weights, biases, backend)

    def get_layer(self, index: int) -> tuple[Tensor, Tensor]:
        """Return the weight `[inputs, outputs]` and bias of a layer. `index` may be negative."""
        weights, biases = self._get_weights_and_biases()
        return weights[index], biases[index]

    def shift_output(self, offset: Tensor) -> None:
        """Add `offset` to the network's output, by changing its last bias."""
        self.get_layer(-1)[1].detach().add_(offset)

    def scale_output(self, factor: Tensor) -> None:
        """Multiply the network's output by `factor`, by changing its last layer."""
        for parameter in self.get_layer(-1):
            parameter.detach().mul_(factor)

    def extra_repr(self) -> str:
        """Show the layer sizes."""
        return " → ".join(map(str, self.sizes))

    def _get_weights_and_biases(self) -> tuple[list[Tensor], list[Tensor]]:
        layers = range(len(self.sizes) - 1)
        weights = [getattr(self, f"weight{index}") for index in layers]
        return weights, [getattr(self, f"bias{index}") for index in layers]
