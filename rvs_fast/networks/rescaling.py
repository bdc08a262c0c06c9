"""Weight updates that keep a network's function when the scale of an input or output changes."""

from typing import NamedTuple

from torch import Tensor, nn

from rvs_fast.networks.mlp import MLP


class Rescaling(NamedTuple):
    """A change of scale: previous scaled value = `scale` · new scaled value + `shift`.

    Attributes:
        scale: `[coordinates]`.
        shift: `[coordinates]`.
    """

    scale: Tensor
    shift: Tensor

    def adjust_last_inputs(self, *modules: nn.Module) -> None:
        """Adjust every MLP in `modules`. Its input must end with the rescaled coordinates."""
        for network in nn.ModuleList(modules).modules():
            if isinstance(network, MLP):
                weight, bias = network.get_layer(0)
                weight = weight[-len(self.scale) :]
                bias += self.shift @ weight
                weight *= self.scale[:, None]

    def adjust_outputs(self, network: MLP, start: int, count: int) -> None:
        """Adjust `count` outputs from index `start`, which are consecutive rescaled vectors."""
        weight, bias = network.get_layer(-1)
        scale, shift = (term.repeat(count // len(term)) for term in self)
        outputs = slice(start, start + count)
        weight[:, outputs] /= scale
        bias[outputs] = (bias[outputs] - shift) / scale
