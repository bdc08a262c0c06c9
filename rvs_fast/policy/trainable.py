"""The base class of models that train on a dataset, whether or not they act."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rvs_fast.data.dataset import Dataset
from rvs_fast.graphs.module import CapturableModule
from rvs_fast.networks.batching import map_batches
from rvs_fast.networks.eval_mode import evaluation_mode
from rvs_fast.ops.backends import check_backend
from rvs_fast.policy.finiteness import check_values, copy_to_host
from rvs_fast.policy.preprocessing import Preprocessor
from rvs_fast.policy.spaces import Spaces


class TrainableModel(CapturableModule):
    """A module whose `forward` is a training loss, with the hooks that the training loops call.

    Args:
        preprocessor: The pipeline for the model's inputs.
        backend: "auto", "cpu", "triton" or "reference".

    Raises:
        ValueError: If `backend` is unknown.
    """

    trains_in_stages: ClassVar[bool] = False
    """Whether a step may leave some parameters without a gradient."""

    def __init__(self, preprocessor: Preprocessor, backend: str) -> None:
        super().__init__()
        check_backend(backend)
        self.preprocessor, self.backend = preprocessor, backend

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return self.preprocessor.device

    @property
    def spaces(self) -> Spaces:
        """The observation and action spaces."""
        return self.preprocessor.spaces

    @property
    def batch_fields(self) -> tuple[str, ...]:
        """The names of the arguments of `forward`, in order."""
        return ("observations", "actions", "returns")

    @property
    def source_fields(self) -> tuple[str, ...]:
        """The `Dataset` attributes that training reads, which must match when a run resumes."""
        return self.batch_fields

    def training_fields(self, data: Dataset) -> dict[str, Any]:
        """Return an array `[len(data), ...]` for each name in `batch_fields`."""
        return {name: getattr(data, name) for name in self.batch_fields}

    def usable_rows(self, data: Dataset) -> np.ndarray | None:
        """Return the indices of the steps that batches are sampled from, or None for all."""
        return None

    def revised_fields(self, data: Dataset, step: int, steps: int, first: bool) -> dict[str, Any]:
        """Recompute the fields that change during training. Called before every step.

        Args:
            data: The training dataset.
            step: The index of the step that follows.
            steps: The length of the run.
            first: Whether the run starts or resumes at this step.

        Returns:
            A new array for each field of `training_fields` that has changed.
        """
        return {}

    def get_parameter_groups(self) -> list[dict[str, Any]]:
        """Return the optimizer's parameter groups. Each "lr" multiplies the run's learning rate."""
        return [{"params": [p for p in self.parameters() if p.requires_grad], "lr": 1.0}]

    def after_step(self) -> None:
        """Called after each optimizer step, for example to update a target network."""

    def predict_in_batches(
        self,
        data: Dataset,
        function: Callable[[Tensor, np.ndarray], Tensor],
        rows: np.ndarray | None = None,
    ) -> np.ndarray:
        """Run `function` over a dataset, in evaluation mode and without gradients.

        Args:
            data: The dataset.
            function: Takes unscaled observations `[batch, *input_shape]` and their row indices.
            rows: The row indices to run on; by default, all.

        Returns:
            The results, concatenated along the first axis.

        Raises:
            NonFiniteError: If a result is NaN or infinite.
        """
        indices, history = np.arange(len(data)) if rows is None else rows, self.spaces.history

        def predict_batch(batch: slice) -> Tensor:
            window = indices[batch] if history == 1 else data.history_rows(indices[batch], history)
            observations, _ = self.preprocessor.convert_to_batch(data.observations[window])
            return function(observations, indices[batch])

        with torch.no_grad(), evaluation_mode(self):
            return self.check_finite_output(map_batches(predict_batch, len(indices)).cpu()).numpy()

    def check_finite_output(self, output: Tensor) -> Tensor:
        """Return a network's `output` after checking it, since an argmax would hide a NaN.

        Raises:
            NonFiniteError: On a CPU, if `output` is not finite. It names any non-finite weight.
        """
        check_values(output, "output", self)
        return output

    def convert_output(self, output: Tensor, caller_input: Any) -> Any:
        """Return `output` as a tensor if `caller_input` is one, and otherwise as NumPy.

        Raises:
            NonFiniteError: If an `output` copied from a GPU is not finite.
        """
        return output if isinstance(caller_input, Tensor) else copy_to_host(output, self)[()]
