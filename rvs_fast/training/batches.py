"""Random batches from a dataset that is kept on the model's device."""

import warnings

import numpy as np
import torch
from torch import Tensor

from rvs_fast.data.dataset import Dataset
from rvs_fast.policy.conversion import check_action_indices
from rvs_fast.policy.trainable import TrainableModel


class BatchSampler:
    """Samples rows with replacement, from torch's default generator on the model's device.

    Args:
        model: Determines the fields, the usable rows and the length of the history.
        data: The dataset.
        batch_size: Rows per batch.

    Raises:
        ValueError: If `data` lacks a field, or has an action index that `model` does not.
    """

    def __init__(self, model: TrainableModel, data: Dataset, batch_size: int) -> None:
        self.model, self.data, self.batch_size = model, data, batch_size
        self.device, self.history, self._is_first_step = model.device, model.spaces.history, True
        arrays = model.training_fields(data)
        for name in model.batch_fields:
            if arrays[name] is None:
                raise ValueError(
                    f"{type(model).__name__} trains on {name}, and {data.name} has none."
                )
        self.fields = {name: self._to_device(arrays[name]) for name in model.batch_fields}
        rows = model.usable_rows(data)
        self.row_count = len(data if rows is None else rows)
        self.usable_rows = None if rows is None or len(rows) == len(data) else self._to_device(rows)
        if model.spaces.num_actions is not None and "actions" in self.fields:
            # Checked here, because a replayed step cannot inspect values.
            extremes = torch.tensor([arrays["actions"].min(), arrays["actions"].max()])
            check_action_indices(extremes, model.spaces.num_actions)
        self.lags = torch.arange(1 - self.history, 1, device=self.device)
        if self.history > 1:
            self.first_rows = self._to_device(np.repeat(data.episode_starts, data.episode_lengths))

    def update_fields(self, step: int, steps: int) -> None:
        """Apply the model's `revised_fields` in place, so that a captured graph reads them."""
        revised = self.model.revised_fields(self.data, step, steps, self._is_first_step)
        self._is_first_step = False
        for name, array in revised.items():
            self.fields[name].copy_(self._to_device(array))

    def sample(self) -> list[Tensor]:
        """Return a tensor `[batch_size, …]` for each of the model's `batch_fields`."""
        rows = torch.randint(self.row_count, (self.batch_size,), device=self.device)
        if self.usable_rows is not None:
            rows = self.usable_rows.index_select(0, rows)
        batch = {name: field.index_select(0, rows) for name, field in self.fields.items()}
        if self.history > 1:
            windows = torch.maximum(rows[:, None] + self.lags, self.first_rows[rows, None])
            batch["observations"] = self.fields["observations"][windows]
        return list(batch.values())

    def _to_device(self, array: np.ndarray) -> Tensor:
        if array.dtype.kind == "u" and array.itemsize > 1:  # torch cannot index these dtypes.
            array = array.astype(np.float32 if array.itemsize == 2 else np.float64)
        with warnings.catch_warnings(action="ignore"):  # torch warns about read-only arrays.
            return torch.from_numpy(np.ascontiguousarray(array)).to(self.device)
