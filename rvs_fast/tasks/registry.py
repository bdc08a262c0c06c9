"""Looking up and creating Gymnasium environments by id."""

import contextlib
import io
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym

_UNREGISTERED_MESSAGE = (
    "The environment {!r} is not registered. Import the package that provides it; for MuJoCo and "
    "robotics tasks, install the extra 'mujoco'."
)


def check_registered(env_id: str) -> None:
    """Raise ValueError unless `env_id` is registered. No module that it names is imported."""
    _import_robotics_if_needed(env_id)
    if env_id not in gym.registry:
        raise ValueError(_UNREGISTERED_MESSAGE.format(env_id))


def make_registered(env_id: str, **kwargs: Any) -> gym.Env:
    """Call `gymnasium.make`, raising ValueError if the environment cannot be created."""
    _import_robotics_if_needed(env_id)
    try:
        return gym.make(env_id, **kwargs)
    except gym.error.UnregisteredEnv as error:
        raise ValueError(f"{_UNREGISTERED_MESSAGE.format(env_id)} {error}") from error
    except (gym.error.Error, ImportError, TypeError) as error:
        raise ValueError(f"Cannot make the environment {env_id!r}: {error}") from error


def _import_robotics_if_needed(env_id: str) -> None:
    if env_id not in gym.registry and find_spec("gymnasium_robotics"):
        with contextlib.redirect_stderr(io.StringIO()):  # It prints release notes on import.
            import_module("gymnasium_robotics")
