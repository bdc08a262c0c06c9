"""The interface between the training loops and whatever they optimize."""

from typing import Any, Protocol

from torch import Tensor


class Objective(Protocol):
    """A loss, the parameters that minimize it, and a hook to run after each optimizer step.

    An objective is an `nn.Module` that contains every tensor that a step changes, so that a
    captured step can be validated and rolled back. It satisfies this protocol structurally: a
    `Policy` does for `fit`, and an `OnlineObjective` for `fit_online`.

    Attributes:
        backend: The optimizer's back end: "auto", "cpu", "triton" or "reference".
    """

    backend: str

    def __call__(self, *batch: Tensor) -> Tensor:
        """Compute the scalar loss of a batch."""

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return `{"params": [...], "lr": multiplier}` for each group of trained parameters."""

    def after_step(self) -> None:
        """Update state that has no gradient, such as target networks. It is captured too."""

    def supports_graph_capture(self) -> bool:
        """Return whether a step may be replayed from a graph, which skips all Python."""

    def get_constant_buffers(self) -> list[Tensor]:
        """Return the buffers that a graph may fold as constants."""
