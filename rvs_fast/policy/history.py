"""The state that `predict` carries between calls: recent observations, or a plan in progress."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rvs_fast.policy.spaces import Spaces

State = tuple[np.ndarray, ...]


def shift_history(history: Any, newest: Any, axis: int) -> Any:
    """Drop the oldest observation and append the newest. Works on NumPy arrays and tensors.

    Args:
        history: `[*batch, history, *obs_shape]`, oldest first.
        newest: `[*batch, *obs_shape]`.
        axis: The index of the history axis.

    Returns:
        A new array shaped like `history`.
    """
    library: Any = torch if isinstance(newest, Tensor) else np
    batch = (slice(None),) * axis
    return library.concatenate([history[(*batch, slice(1, None))], newest[(*batch, None)]], axis)


def push_history(
    state: State | None, newest: np.ndarray, episode_start: np.ndarray | None, spaces: Spaces
) -> np.ndarray:
    """Stack the latest observations. An episode's first observation pads those before it.

    Args:
        state: A tuple holding the previous result, or None at the start of every episode.
        newest: `obs_shape`, or `[envs, *obs_shape]`.
        episode_start: A flag for each environment whose episode starts now, or None.
        spaces: The policy's spaces.

    Returns:
        `[history, *obs_shape]` or `[envs, history, *obs_shape]`, oldest first.
    """
    if spaces.obs_shape == (1,) and newest.shape[-1:] != (1,):
        newest = newest[..., None]
    axis = newest.ndim - len(spaces.obs_shape)
    padded = np.expand_dims(newest, axis).repeat(spaces.history, axis)
    if state is None:
        return padded
    shifted = shift_history(state[0], newest, axis)
    if episode_start is None:
        return shifted
    return np.where(np.reshape(episode_start, (-1,) + (1,) * (shifted.ndim - 1)), padded, shifted)


def advance_plans(
    plan: Callable[[np.ndarray], np.ndarray],
    observations: np.ndarray,
    state: State | None,
    episode_start: np.ndarray | None,
) -> tuple[np.ndarray, State]:
    """Take each environment's next planned action, replanning where a plan or episode has ended.

    Args:
        plan: Maps observations to plans `[envs, steps, *action_shape]`.
        observations: `[envs, *input_shape]`.
        state: The plans and the index of each one's next action, or None to plan for all.
        episode_start: A flag for each environment whose episode starts now, or None.

    Returns:
        The actions `[envs, *action_shape]`, and the next state.

    Raises:
        ValueError: If `state` is for another number of environments.
    """
    rows = np.arange(len(observations))
    plans, indices = (plan(observations), np.zeros_like(rows)) if state is None else state
    if len(indices) != len(rows):
        raise ValueError(
            f"state is for {len(indices)} environments, but observation has {len(rows)} rows. "
            "Pass state=None to start again."
        )
    needs_plan = indices == plans.shape[1]
    if state is not None and episode_start is not None:
        needs_plan |= np.asarray(episode_start, bool).reshape(-1)
    if needs_plan.any():
        plans = plans.copy()  # The caller may keep the previous state.
        plans[needs_plan] = plan(observations[needs_plan])
        indices = np.where(needs_plan, 0, indices)
    return plans[rows, indices], (plans, indices + 1)
