"""Reweighted behavior cloning: p(a, G | s) = p(G | s, a)·p(a | s)."""

import math
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from rvs_fast.networks.distributions import gather_rows, select_index
from rvs_fast.networks.rescaling import Rescaling
from rvs_fast.networks.return_bins import BINS, MIN_RETURN_STD, ReturnBins
from rvs_fast.ops import histogram, mixture, philox
from rvs_fast.ops.mean_shift import mean_shift
from rvs_fast.ops.sample_weights import compute_std
from rvs_fast.policy.explicit import ExplicitConfig, ExplicitPolicy
from rvs_fast.policy.option_types import NonNegativeFloat, PositiveInt

# With no η, modes are ranked with this many nats per standard deviation of p(G | s). Within a mode
# the tilt is smaller, since differences there are mostly the return model's error.
_TILT_PER_STD, _WITHIN_MODE_TILT = 5.0, 10.0


@dataclass(frozen=True, kw_only=True)
class RBCConfig(ExplicitConfig):
    """The options of `RBC`."""

    candidates: PositiveInt = 16
    """The number of actions sampled from each component of p(a | s)."""
    rarest: NonNegativeFloat = 0.02
    """Components, or discrete actions, with a lower probability than this are not candidates."""
    focus: NonNegativeFloat = 2.5
    """p(a | s) is fitted with weights exp(focus·G), so that it is most accurate for high-return
    actions. Acting divides the weights out again. 0 is the paper's unweighted fit."""


class RBC(ExplicitPolicy[RBCConfig]):
    """Samples actions from p(a | s), and reweights each by exp(G/η) for its expected return G.

    `act(observation, best=True)` takes the candidate with the highest G instead.
    """

    name = "rbc"
    config_class = RBCConfig
    fixed_noise: Tensor

    def build_networks(self, feature_dim: int) -> None:
        """Create the models of p(a | s) and p(G | s, a)."""
        self.build_actor(feature_dim)
        size, count = self.spaces.action_size, self.config.candidates
        self.bins = ReturnBins()
        self.return_model = self.build_mlp(feature_dim + size, self.config.width, BINS)
        # Antithetic pairs, so that equally weighted candidates average to the component's mean.
        zero = torch.tensor(0)
        half = philox.sample_normal(zero, torch.arange(count // 2), zero, size)
        noise = torch.cat([half, -half, torch.zeros(count % 2, size)])
        self.register_buffer("fixed_noise", noise, persistent=False)

    def compute_loss(self, features: Tensor, actions: Tensor, returns: Tensor) -> Tensor:
        """Compute the sum of the two models' negative log-likelihoods."""
        log_probs = self.compute_log_probs(features, actions)
        logits = self._compute_return_logits(features, self.preprocessor.vectorize_actions(actions))
        return_loss = self.bins.compute_loss(logits, returns, self.backend)
        return return_loss - (self.config.focus * returns).softmax(0) @ log_probs

    def compute_actions(
        self, features: Tensor, tilt: float | None, generator: Generator | None, best: bool = False
    ) -> Tensor:
        """Score candidates `[batch, components, samples]`, and select or average them."""
        output = self.check_finite_output(self.actor(features, self.backend))
        actions = None
        if self.spaces.discrete:  # Each action is a component with one sample.
            log_weights = output.log_softmax(1)
            logits = self.return_model.forward_each_one_hot(features, self.backend)
        else:
            actions, log_weights = self._sample_candidates(output, generator)
            states = features[:, None].expand(-1, actions.shape[1] * actions.shape[2], -1)
            logits = self._compute_return_logits(states.flatten(0, 1), actions.flatten(0, 2))
        shape = (*log_weights.shape, 1 if actions is None else actions.shape[2])
        density = self.check_finite_output(logits).reshape(*shape, BINS), self.bins.values
        returns, second_moments = histogram.compute_moments(*density, self.backend)
        log_focus = histogram.compute_log_mean_exp(*density, self.config.focus, self.backend)
        log_prior, weights = log_weights[..., None] - log_focus, log_weights.exp()
        if tilt != 0 or best:
            # p(G | s, a) is untrained for actions that the dataset rarely takes.
            min_weight = weights.amax(1, keepdim=True).clamp(max=self.config.rarest)
            log_prior = log_prior.masked_fill((weights < min_weight)[..., None], -math.inf)
        if best:
            return _select_candidate(
                actions, returns.masked_fill(log_prior.isinf(), -math.inf), None
            )

        scores = mode_scores = log_prior + (_WITHIN_MODE_TILT if tilt is None else tilt) * returns
        if tilt is None:
            mean, square = ((weights * each.mean(2)).sum(1) for each in (returns, second_moments))
            tilts = (_TILT_PER_STD / compute_std(mean, square, MIN_RETURN_STD)).clamp(
                min=_WITHIN_MODE_TILT
            )
            scores = log_prior + tilts[:, None, None] * returns
        if generator is not None or actions is None:
            return _select_candidate(actions, scores, generator)
        return self._average_best_mode(output, actions, scores, mode_scores)

    def rescale_actions(self, rescaling: Rescaling) -> None:
        """Adjust the actor's outputs and the return model's inputs."""
        super().rescale_actions(rescaling)
        rescaling.adjust_last_inputs(self.return_model)

    def rescale_labels(self, rescaling: Rescaling) -> None:
        """Adjust the return model's outputs."""
        self.bins.rescale_logits(self.return_model, 0, rescaling)

    def _average_best_mode(
        self, output: Tensor, actions: Tensor, scores: Tensor, mode_scores: Tensor
    ) -> Tensor:
        """Select a component by `scores`, and average its mode's candidates by `mode_scores`."""
        component = scores.flatten(1).softmax(1).reshape(scores.shape).sum(2).argmax(1)
        weights = gather_rows(scores, component).softmax(1)
        center = (weights[..., None] * gather_rows(actions, component)).sum(1)
        _, means, log_stds = mixture.split_parameters(output, self.actor_size)
        penalties = mixture.compute_mode_penalties(means, log_stds.exp(), component)
        log_weights = (mode_scores - penalties[..., None]).flatten(1)
        radius = self.config.mode_radius
        return mean_shift(center, actions.flatten(1, 2), log_weights, radius, self.backend)

    def _sample_candidates(
        self, output: Tensor, generator: Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Return actions `[batch, components, samples, dim]`, and the components' log weights."""
        log_weights, means, log_stds = mixture.split_parameters(output, self.actor_size)
        noise = self.fixed_noise
        if generator is not None:
            noise = noise.new_empty((*means.shape[:2], *noise.shape)).normal_(generator=generator)
        actions = means[:, :, None] + log_stds.exp()[:, :, None] * noise
        return actions.clamp(-1, 1), log_weights

    def _compute_return_logits(self, features: Tensor, actions: Tensor) -> Tensor:
        return self.return_model(torch.cat([features, actions], dim=1), self.backend)


def _select_candidate(
    actions: Tensor | None, scores: Tensor, generator: Generator | None
) -> Tensor:
    indices = select_index(scores.flatten(1), generator)
    return indices if actions is None else gather_rows(actions.flatten(1, 2), indices)
