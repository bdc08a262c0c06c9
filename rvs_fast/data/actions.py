"""Whether actions are discrete or continuous, and their bounds."""

from typing import Any

import numpy as np

from rvs_fast.data.action_space import MAX_DISCRETE_ACTIONS, ActionSpace
from rvs_fast.validation import OptionError

# Integers within a range of this size are indices even if few of the values occur.
_MAX_SPARSE_ACTION_COUNT = 32


def encode_actions(
    actions: np.ndarray | None,
    action_space: Any,
    discrete: bool | None,
    num_actions: int | None,
    action_bounds: Any,
) -> tuple[np.ndarray | None, ActionSpace | None, tuple[np.ndarray, np.ndarray] | None]:
    """Determine the action space of a dataset, and encode its actions for a model.

    Args:
        actions: Finite environment actions, `[steps, *shape]`, or None.
        action_space: An `ActionSpace` or a Gymnasium space. None infers it from `actions`.
        discrete: Whether actions are discrete. Overrides an `action_space` of the other kind.
        num_actions: The number of discrete actions, counted from 0. Overrides `action_space`.
        action_bounds: `(low, high)` of continuous actions. Defaults to those of a Gymnasium Box.

    Returns:
        The actions as `ActionSpace.encode` returns them, their space and their bounds. All three
        are None if `actions` is.

    Raises:
        ValueError: If the options contradict each other or the actions.
    """
    if actions is None:
        if any(value is not None for value in (action_space, discrete, num_actions, action_bounds)):
            raise OptionError(
                "This dataset has no actions, so action_space, `discrete`, `num_actions` and "
                "`action_bounds` do not apply."
            )
        return None, None, None
    if discrete is False and num_actions is not None:
        raise OptionError("`num_actions=N` contradicts `discrete=False`. Omit one of them.")
    space = action_space
    if not isinstance(space, ActionSpace | None):
        space = ActionSpace.from_gymnasium(action_space)
        if space.kind == "Box" and action_space.is_bounded() and action_bounds is None:
            action_bounds = action_space.low, action_space.high
    if num_actions is not None:
        space = ActionSpace.discrete(num_actions)
    elif space is None or discrete == (space.kind == "Box"):
        is_index = actions.dtype.kind != "f" and actions.size == len(actions)
        if discrete is False or (discrete is None and action_bounds is not None and not is_index):
            space = ActionSpace.box(actions.shape[1:] or (1,))
        else:
            space = _infer_action_space(actions, discrete=bool(discrete))
    if action_bounds is not None and space.kind != "Box":
        raise OptionError("`action_bounds` needs continuous actions, but these are discrete.")
    encoded = space.encode(actions)
    if action_bounds is not None:
        action_bounds = validate_action_bounds(action_bounds, encoded.shape[1])
    return encoded, space, action_bounds


def _infer_action_space(actions: np.ndarray, *, discrete: bool) -> ActionSpace:
    shape = actions.shape[1:]
    is_scalar = actions.size == len(actions)
    if actions.dtype.kind == "f" and not discrete:
        if not (is_scalar and _are_action_indices(actions.ravel())):
            return ActionSpace.box(shape or (1,))
    elif actions.dtype.kind == "b" and not is_scalar:
        return ActionSpace.multi_binary(shape)
    starts = np.minimum(actions.min(axis=0).astype(np.float64), 0)
    counts = actions.max(axis=0) - starts + 1
    if is_scalar:
        if counts.item() > MAX_DISCRETE_ACTIONS:
            raise OptionError(
                f"The actions range from {actions.min()} to {actions.max()}, but at most "
                f"{MAX_DISCRETE_ACTIONS} discrete actions are supported. Renumber the actions "
                "from 0, or pass `discrete=False`."
            )
        return ActionSpace.discrete(counts.item(), starts.item())
    if discrete or counts.max() <= _MAX_SPARSE_ACTION_COUNT:
        return ActionSpace.multi_discrete(counts, starts)
    return ActionSpace.box(shape, actions.dtype)


def infer_discrete(actions: np.ndarray) -> bool | None:
    """Infer `discrete` for a format that stores no action space and may not preserve dtypes.

    Args:
        actions: `[steps, *shape]`.

    Returns:
        Whether the actions are discrete, or None if their integer dtype decides.

    Raises:
        ValueError: If each action is one whole number that may be either an index or a quantity.
    """
    is_float, columns = actions.dtype.kind == "f", actions.reshape(len(actions), -1).T
    if len(columns) > 1:
        return all(map(_are_action_indices, columns)) if is_float else None
    if is_float and (actions != actions.round()).any():
        return False
    values = np.unique(actions).astype(np.float64)
    low, high = values[0], values[-1]
    if is_float and not 0 < high - low < MAX_DISCRETE_ACTIONS:
        return False
    is_short_range = high - low + 1 == len(values) <= _MAX_SPARSE_ACTION_COUNT
    if is_float:  # Floats need more evidence, since -1.0, 0.0 and 1.0 may be torques.
        is_index = is_short_range and low == 0
    else:
        is_index = high < _MAX_SPARSE_ACTION_COUNT if low >= 0 else is_short_range and high > 0
    if is_index or _are_action_indices(columns[0]):
        return True
    raise OptionError(
        f"The actions are {len(values)} different whole numbers from {low:g} to {high:g}, which "
        "may be indices or quantities. Pass `discrete=True` or `discrete=False`."
    )


def _are_action_indices(column: np.ndarray) -> bool:
    """Whether the values are repeated integers that cover at least half of `range(max + 1)`."""
    if (column[:1024] != column[:1024].round()).any():  # Avoids sorting continuous actions.
        return False
    values = np.unique(column).astype(np.float64)
    return bool(
        1 < len(values) <= len(column) // 2
        and (values == values.round()).all()
        and 0 <= values[0] <= values[-1] < min(2 * len(values), MAX_DISCRETE_ACTIONS)
    )


def validate_action_bounds(bounds: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Validate and broadcast action bounds.

    Args:
        bounds: `(low, high)`, each a scalar or `size` values.
        size: The length of an action vector.

    Returns:
        `(low, high)`, float32 `[size]` each.

    Raises:
        OptionError: If a bound has the wrong size or is not finite, or if `low > high`.
    """
    try:
        low, high = (np.broadcast_to(np.ravel(side), size).astype(np.float32) for side in bounds)
    except (TypeError, ValueError):
        raise OptionError(
            f"`action_bounds` must be (low, high), each one number or {size}; got {bounds!r}."
        ) from None
    if not (np.isfinite(low).all() and np.isfinite(high).all() and (low <= high).all()):
        raise OptionError(
            f"`action_bounds` must be finite, with low <= high; got {low} and {high}."
        )
    return low, high
