"""An adapter for d3rlpy's evaluator."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rvs_fast.policy.base import Policy


class Predictor:
    """Wraps a policy so that `predict` returns only the actions, as d3rlpy expects.

    The evaluator does not signal the start of an episode, so a history must come from Gymnasium's
    `FrameStackObservation`, and a policy that executes chunks needs `track_resets`.

    Args:
        policy: The policy to run.
        **act_kwargs: Passed to `act`, such as `eta`.
    """

    def __init__(self, policy: Policy, **act_kwargs: Any) -> None:
        self.policy, self.act_kwargs = policy, act_kwargs
        self._tracks_resets = False
        self._state: tuple[np.ndarray, ...] | None = None

    def track_resets(self, env: gym.Env) -> gym.Env:
        """Wrap `env` so that each reset discards the rest of the current chunk."""
        self._tracks_resets = True
        return _ResetCallback(env, self._clear_state)

    def predict(self, x: Any) -> np.ndarray:
        """Return actions `[batch, *action_shape]` for a batch of observations.

        Raises:
            ValueError: If the policy executes chunks, and `track_resets` was not called.
        """
        if self.policy.steps_per_decision == 1:
            actions = self.policy.act(x, **self.act_kwargs)
        elif self._tracks_resets:
            actions, self._state = self.policy.predict(x, self._state, **self.act_kwargs)
        else:
            raise ValueError(
                f"{type(self.policy).__name__} executes chunks of actions, so it must know when an "
                "episode starts. Give the evaluator predictor.track_resets(env) in place of env."
            )
        # A batch of one scalar observation looks to `act` like a single observation.
        return actions.reshape(-1, *self.policy.spaces.action_space.shape)

    def _clear_state(self) -> None:
        self._state = None


class _ResetCallback(gym.Wrapper):
    def __init__(self, env: gym.Env, callback: Callable[[], None]) -> None:
        super().__init__(env)
        self._callback = callback

    def reset(self, **kwargs: Any) -> Any:
        """Call the callback, then reset the environment."""
        self._callback()
        return self.env.reset(**kwargs)
