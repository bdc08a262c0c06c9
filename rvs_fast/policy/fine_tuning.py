"""Extends a trained policy's scalers to a new dataset.

A wider range changes what a scaled value means. Each algorithm's `rescale_actions` and
`rescale_labels` absorb that affine change, so the policy acts as before in the dataset's units.
"""

from dataclasses import replace

import numpy as np
import torch

from rvs_fast.data.dataset import Dataset
from rvs_fast.data.outliers import Range, compute_action_range
from rvs_fast.networks.normalizers import RangeScaler
from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.policy.base import Policy


@torch.no_grad()
def extend_scalers(model: Policy, data: Dataset) -> None:
    """Widen a calibrated model's ranges to cover `data`, keeping what it has learned.

    `fit` calls this. Nothing changes if the ranges already cover `data`, and they never shrink.
    Action bounds that the caller gave the model still hold.

    Args:
        model: The policy, changed in place.
        data: The dataset that it will train on next.

    Raises:
        ValueError: If `data` numbers its discrete actions differently from `model`.
    """
    preprocessor, spaces = model.preprocessor, model.spaces
    # The first training batch reports a shape mismatch.
    if not preprocessor.calibrated or data.observations.shape[1:] != spaces.obs_shape:
        return
    expected, actual = spaces.action_space, data.action_space
    if (
        actual is not None
        and expected.counts
        and actual.counts
        and (expected.counts[1:], expected.starts) != (actual.counts[1:], actual.starts)
    ):
        raise ValueError(f"The dataset's action space is {actual}, but the model's is {expected}.")
    preprocessor.observation_scaler.extend(data.observations)
    preprocessor.cache_flags()
    if data.actions is not None and data.actions.shape[1:] == (spaces.action_dim,):
        _extend_action_range(model, data, data.actions)
    if (labels := data.returns) is not None and "returns" in model.batch_fields:
        label_range = preprocessor.compute_label_range(labels, data.observations)
        if rescaling := _extend_range(preprocessor.return_scaler, label_range):
            model.rescale_labels(rescaling)
            model.calibrate_tilt(preprocessor.normalize_returns(labels, labels.shape, clip=True))


def _extend_action_range(model: Policy, data: Dataset, actions: np.ndarray) -> None:
    preprocessor, bounds = model.preprocessor, model.spaces.action_bounds
    scaler, has_dataset_bounds = preprocessor.action_scaler, bool(preprocessor.has_dataset_bounds)
    new_bounds = data.action_bounds if has_dataset_bounds else bounds
    action_range = compute_action_range(actions, data.observations, new_bounds)
    if not (rescaling := _extend_range(scaler, action_range)):
        return
    model.rescale_actions(rescaling)
    if has_dataset_bounds and bounds is not None:
        low, high = (
            (scaler.low.tolist(), scaler.high.tolist()) if new_bounds is None else new_bounds
        )
        widened = [np.minimum(bounds[0], low).tolist(), np.maximum(bounds[1], high).tolist()]
        preprocessor.spaces = replace(model.spaces, action_bounds=widened)


def _extend_range(scaler: RangeScaler, new_range: Range) -> Rescaling | None:
    """Widen `scaler` to cover `new_range`. Returns None if it already does."""
    low, high = scaler.low.cpu().numpy(), scaler.high.cpu().numpy()
    new_low, new_high = (np.asarray(limit, np.float32) for limit in new_range)
    if (new_low >= low).all() and (new_high <= high).all():
        return None
    center, half_range = scaler.center.clone(), scaler.half_range.clone()
    scaler.set_range(np.minimum(low, new_low), np.maximum(high, new_high))
    scale, shift = scaler.half_range / half_range, (scaler.center - center) / half_range
    return Rescaling(scale.reshape(-1), shift.reshape(-1))
