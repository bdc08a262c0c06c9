"""The distance between a policy's actions and a dataset's, which needs no environment."""

import numpy as np

from rvs_fast.data.dataset import Dataset
from rvs_fast.policy.base import Policy

_MAX_ROWS, _BATCH_SIZE = 4096, 256


def compute_action_error(model: Policy, data: Dataset) -> float:
    """Measure the error of greedy actions on up to 4,096 evenly spaced steps.

    It detects overfitting, not quality: a tilted policy should differ from low-return episodes.

    Args:
        model: The policy.
        data: Episodes with actions.

    Returns:
        The root mean square error in the dataset's units, or the error rate of discrete actions.
    """
    rows = np.linspace(0, len(data) - 1, min(len(data), _MAX_ROWS)).astype(np.int64)
    view = data if model.spaces.history == 1 else data.with_history(model.spaces.history)
    errors = []
    for start in range(0, len(rows), _BATCH_SIZE):
        observations, expected = view[rows[start : start + _BATCH_SIZE]][:2]
        errors.append(model.preprocessor.encode_actions(model.act(observations)) - expected)
    error = np.concatenate(errors)
    return float((error != 0).mean() if model.spaces.discrete else np.sqrt((error**2).mean()))
