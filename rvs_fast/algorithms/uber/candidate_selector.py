"""UBER's exploration: each episode uses one frozen candidate, or critic-based selection.

Critic-based selection is unreliable early in training. `act` uses it only while its mean episode
return is at least that of every frozen candidate.
"""

import numpy as np
import torch
from torch import Tensor

from rvs_fast.policy.base import Policy
from rvs_fast.policy.online_policy import Explorer

CRITIC_SELECTION = -1
# The minimum weight of the latest return in a running mean, since the critic keeps improving.
_MIN_RETURN_WEIGHT = 0.25


class CandidateSelector(Explorer):
    """Chooses each episode's candidate, and updates the policy's `leader` from the returns.

    Args:
        policy: The UBER being trained.
        candidate_count: The number of its frozen candidates, plus one for the actor.
        noise_std: The standard deviation of the noise on scaled actions.

    Attributes:
        mean_returns: The running mean return `[candidate_count]` of each frozen candidate and,
            last, of critic-based selection.
        episode_counts: The number of episodes in each of those means.
    """

    def __init__(self, policy: Policy, candidate_count: int, noise_std: float) -> None:
        super().__init__(policy)
        self.leader, self.noise_std = policy.get_buffer("leader"), noise_std
        self.mean_returns = torch.zeros(candidate_count, dtype=torch.float64)
        self.episode_counts = torch.zeros(candidate_count, dtype=torch.int64)
        self.candidate = CRITIC_SELECTION

    def begin_episode(self, index: int, is_warming_up: bool) -> None:
        """Choose the episode's candidate.

        The warm-up cycles through the frozen candidates. After it, odd episodes use critic-based
        selection, and even ones the leader or, every other time, a candidate with no episode yet.
        """
        frozen_counts = self.episode_counts[:CRITIC_SELECTION]
        if not len(frozen_counts):
            self.candidate = CRITIC_SELECTION
        elif is_warming_up or (index % 4 == 0 and not frozen_counts.all()):
            self.candidate = int(frozen_counts.argmin())
            if self.leader == CRITIC_SELECTION and not self.policy.get_buffer("td3.is_initialized"):
                # So that `act` has a candidate even before the first episode ends.
                self.leader.fill_(self.candidate)
        else:
            self.candidate = CRITIC_SELECTION if index % 2 else int(self.leader)

    def act(
        self, observation: np.ndarray, generator: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Return a candidate's action plus noise, and indicators of which candidate it was."""
        policy, selected = self.policy, self.candidate
        proposals = policy.act(observation, proposals=True)
        actions, scores = proposals[:, :-1], proposals[:, -1]
        if selected == CRITIC_SELECTION:  # Gumbel-max samples from the softmax of the scores.
            selected = int(np.argmax(scores + generator.gumbel(size=len(scores))))
        noisy = actions[selected] + generator.normal(0, self.noise_std, actions.shape[1])
        scaled = torch.tensor(noisy, dtype=torch.float32, device=policy.device)
        action = policy.preprocessor.denormalize_actions(scaled).cpu().numpy()
        metrics = {f"picked_{index}": float(index == selected) for index in range(len(scores))}
        metrics["composing"] = float(self.candidate == CRITIC_SELECTION)
        return policy.spaces.action_space.decode(action), metrics

    def end_episode(self, episode_return: float) -> None:
        """Update the candidate's mean return, and make the best candidate the leader."""
        index = self.candidate
        self.episode_counts[index] += 1
        weight = max(1 / int(self.episode_counts[index]), _MIN_RETURN_WEIGHT)
        self.mean_returns[index] += weight * (episode_return - self.mean_returns[index])
        means = self.mean_returns.where(self.episode_counts > 0, -torch.inf)
        # A tie, as before any sparse reward is found, goes to the critic, which can still improve.
        is_critic_best = means[CRITIC_SELECTION] == means.max()
        self.leader.fill_(CRITIC_SELECTION if is_critic_best else int(means.argmax()))

    def state_dict(self) -> dict[str, Tensor]:
        """Return the return statistics."""
        return {"mean_returns": self.mean_returns, "episode_counts": self.episode_counts}
