"""Rebuilds the wrappers that a dataset was recorded through, without importing what it names."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym

from rvs_fast.validation import OptionError

# These change no observation, action or reward, and would open windows or write files.
_RENDERING_WRAPPERS = ("RecordVideo", "HumanRendering", "RenderCollection")
# A spec stores neither running statistics nor functions.
_UNSERIALIZABLE_WRAPPERS = (
    "NormalizeObservation",
    "NormalizeReward",
    "TransformObservation",
    "TransformAction",
    "TransformReward",
)


def apply_wrappers(env: gym.Env, wrapper_specs: Sequence[Mapping[str, Any]]) -> gym.Env:
    """Wrap `env` as a Gymnasium spec describes.

    Args:
        env: The result of `gymnasium.make`. It is closed if a wrapper cannot be rebuilt.
        wrapper_specs: Each wrapper's `name`, `entry_point` and `kwargs`, innermost first.

    Returns:
        The wrapped environment.

    Raises:
        ValueError: If a wrapper is not Gymnasium's own, or its spec does not determine it.
    """
    if not wrapper_specs:
        return env
    # A spec also lists the wrappers that the environment's own entry point applies.
    applied = [spec.name for spec in env.spec.additional_wrappers] if env.spec else []
    for spec in wrapper_specs:
        if spec.get("name") in applied:
            applied.remove(spec["name"])
            continue
        try:
            env = _apply_wrapper(env, spec)
        except (ValueError, TypeError, AssertionError, ImportError, gym.error.Error) as error:
            env.close()
            raise OptionError(
                f"The dataset was recorded through the wrapper {spec.get('name')}, which cannot be "
                f"rebuilt: {error}. Pass `env=` with the id under which you registered the wrapped "
                "environment or, in Python, a function that creates it."
            ) from error
    return env


def _apply_wrapper(env: gym.Env, spec: Mapping[str, Any]) -> gym.Env:
    name, entry_point = spec.get("name"), str(spec.get("entry_point"))
    is_builtin = entry_point.startswith("gymnasium.wrappers") and name in gym.wrappers.__all__
    if not is_builtin or entry_point.partition(":")[2] != name:
        raise ValueError(f"{entry_point} is not one of Gymnasium's wrappers")
    if name in _RENDERING_WRAPPERS:
        return env
    if name in _UNSERIALIZABLE_WRAPPERS or spec.get("kwargs") is None:
        raise ValueError("the environment spec does not store its arguments or its state")
    kwargs = dict(spec["kwargs"])
    if isinstance(kwargs.get("shape"), list):  # JSON has no tuples.
        kwargs["shape"] = tuple(kwargs["shape"])
    return getattr(gym.wrappers, name)(env, **kwargs)
