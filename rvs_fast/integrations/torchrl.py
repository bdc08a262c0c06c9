"""An adapter for TorchRL's rollouts and collectors."""

from typing import Any

import numpy as np
import torch
from tensordict import TensorDict, TensorDictBase
from tensordict.nn import TensorDictModuleBase
from torch.nn.functional import one_hot
from torchrl.data import MultiOneHot, OneHot
from torchrl.envs import EnvBase

from rvs_fast.policy.base import Policy


class Actor(TensorDictModuleBase):
    """Reads an environment's observations and writes its action, one-hot wherever its specs are.

    Args:
        policy: The policy to run.
        env: The environment. A policy that executes chunks needs its `InitTracker` transform.
        **act_kwargs: Passed to `act`, such as `eta` or `sample`.

    Raises:
        ValueError: If `env` lacks an observation key or a required `InitTracker`.
    """

    def __init__(self, policy: Policy, env: EnvBase, **act_kwargs: Any) -> None:
        super().__init__()
        self.policy, self.act_kwargs = policy, act_kwargs
        paths: list[Any] = [tuple(part["path"]) for part in policy.task.observation_layout or []]
        # TorchRL puts a Dict's parts at the top level, and anything else under "observation".
        self.has_parts = any(paths)
        self.in_keys = paths if self.has_parts else ["observation"]
        self.out_keys = [env.action_key]
        specs, available = env.observation_spec, env.observation_keys
        if missing := [key for key in self.in_keys if key not in available]:
            raise ValueError(f"The policy reads {missing}, but the environment has {available}.")
        self.one_hot_keys = [key for key in self.in_keys if isinstance(specs[key], OneHot)]
        self.action_spec = env.action_spec_unbatched
        self.observation_keys = self.in_keys
        self.plan_state: tuple[np.ndarray, ...] | None = None
        if policy.steps_per_decision > 1:
            if "is_init" not in [*env.full_done_spec.keys(), *specs.keys()]:
                raise ValueError(
                    f"{type(policy).__name__} executes chunks of actions, so it must know when an "
                    "episode starts. Use env.append_transform(torchrl.envs.InitTracker())."
                )
            self.in_keys = [*self.in_keys, "is_init"]

    def forward(self, tensordict: TensorDictBase) -> TensorDictBase:
        """Write the action for the observations in `tensordict`, and return it."""
        rows = TensorDict({key: tensordict[key] for key in self.observation_keys}, tensordict.shape)
        rows = rows.reshape(-1)
        for key in self.one_hot_keys:
            rows[key] = rows[key].long().argmax(-1)
        observations = rows if self.has_parts else rows["observation"]
        spec, space = self.action_spec, self.policy.spaces.action_space
        if self.policy.steps_per_decision > 1:
            actions = self._predict_planned_actions(observations, tensordict["is_init"])
        else:
            actions = self.policy.act(observations, **self.act_kwargs)
        if isinstance(spec, MultiOneHot):
            components = actions.reshape(-1, len(space.counts)).long().unbind(1)
            terms = zip(components, space.starts, space.counts, strict=True)
            actions = torch.cat([one_hot(value - start, count) for value, start, count in terms], 1)
        elif isinstance(spec, OneHot):
            actions = one_hot(actions - space.starts[0], spec.shape[-1])
        actions = actions.reshape((*tensordict.shape, *spec.shape)).to(spec.dtype)
        return tensordict.set(self.out_keys[0], actions)

    def _predict_planned_actions(self, observations: Any, is_init: torch.Tensor) -> torch.Tensor:
        batch = self.policy.preprocessor.flatten(observations)
        episode_start = is_init.reshape(-1).cpu().numpy()
        state = None if episode_start.all() else self.plan_state
        actions, self.plan_state = self.policy.predict(
            batch.cpu().numpy(), state, episode_start, **self.act_kwargs
        )
        return torch.as_tensor(actions, device=batch.device)
