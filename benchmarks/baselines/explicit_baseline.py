"""RWR, RCP and RBC with default options and continuous actions, in eager PyTorch.

The weights are copied from a policy into `nn.Linear` layers. A step or an action then runs no code
of rvs_fast, and so none of its input checks.
"""

import math

import torch
from torch import nn
from torch.nn import functional

BIN_COUNT = 51
BIN_VALUES = torch.linspace(-1, 1, BIN_COUNT)


def build_step(model, data, batch_size, learning_rate):
    """Return a function that takes a clipped Adam step on a random batch and returns its loss."""
    policy = EagerPolicy(model)
    optimizer = torch.optim.Adam(policy.parameters(), learning_rate, fused=True)
    fields = [torch.tensor(field, dtype=torch.float32) for field in data[:]]

    def run_step():
        indices = torch.randint(len(fields[0]), (batch_size,))
        optimizer.zero_grad()
        loss = policy(*(field[indices] for field in fields))
        loss.backward()
        nn.utils.clip_grad_norm_(policy.parameters(), 1.0, foreach=True)
        optimizer.step()
        return loss.detach()

    return run_step


def build_act(model, observations):
    """Return a function that computes the greedy actions for a NumPy batch."""
    policy = EagerPolicy(model)
    return lambda: policy.act(torch.from_numpy(observations)).numpy()


class EagerPolicy(nn.Module):
    """A copy of an RWR, RCP or RBC `model` whose loss and actions use only PyTorch operators."""

    def __init__(self, model):
        super().__init__()
        self.algorithm, self.config = model.name, model.config
        self.state = {name: tensor.clone() for name, tensor in model.named_buffers()}
        self.actor, self.return_model = copy_mlp(model.actor), copy_mlp(model.return_model)

    def forward(self, observations, actions, returns):
        features = self.normalize(observations)
        actions = self.scale(actions, "preprocessor.action_scaler").clamp(-1, 1)
        returns = self.scale(returns, "preprocessor.return_scaler")
        actor_input = return_input = features
        if self.algorithm == "rcp":
            actor_input = torch.cat([features, returns[:, None]], 1)
        elif self.algorithm == "rbc":
            return_input = torch.cat([features, actions], 1)
        log_probs = compute_log_probs(*self.compute_mixture(actor_input), actions)
        logits = self.return_model(return_input)
        bins = ((returns + 1) * ((BIN_COUNT - 1) / 2)).round().clamp(0, BIN_COUNT - 1).long()
        return_loss = functional.cross_entropy(logits, bins)
        if self.algorithm == "rcp":
            return return_loss - log_probs.mean()
        if self.algorithm == "rbc":
            return return_loss - (self.config.focus * returns).softmax(0) @ log_probs
        mean, square = compute_moments(logits.detach())
        advantages = ((returns - mean) / compute_std(mean, square)).clamp(max=2.5)
        weights = (self.state["default_inverse_temperature"] * returns).softmax(0)
        return return_loss - weights.lerp((2 * advantages).softmax(0), 0.4) @ log_probs

    @torch.inference_mode()
    def act(self, observations):
        features = self.normalize(observations)
        if self.algorithm == "rcp":
            features = torch.cat([features, self.compute_target_returns(features)[:, None]], 1)
        log_weights, means, log_stds = self.compute_mixture(features)
        if self.algorithm == "rbc":
            actions = self.select_candidate(features, log_weights, means, log_stds)
        else:
            best = torch.arange(len(means)), log_weights.argmax(1)
            scores = log_weights - compute_mode_penalties(means, log_stds.exp(), best)
            actions = self.run_mean_shift(means[best], means, scores)
        low, high, center, half_range = (
            self.state[f"preprocessor.action_scaler.{name}"]
            for name in ("low", "high", "center", "half_range")
        )
        return center.addcmul(actions, half_range).clamp(low, high)

    def normalize(self, observations):
        centered = observations - self.state["preprocessor.observation_scaler.mean"]
        return centered / self.state["preprocessor.observation_scaler.std"]

    def scale(self, values, scaler):
        return (values - self.state[f"{scaler}.center"]) / self.state[f"{scaler}.half_range"]

    def compute_mixture(self, features):
        """Log weights [rows, components]; means and log stds [rows, components, action_dim]."""
        output, count = self.actor(features), self.config.components
        means, raw_stds = output[:, count:].unflatten(1, (2, count, -1)).unbind(1)
        log_stds = ((raw_stds - 1).clamp(max=20).exp() + 0.05).log()
        return output[:, :count].log_softmax(1), means, log_stds

    def compute_target_returns(self, features):
        logits = self.return_model(features)
        tilted = (logits + 2.5 * BIN_VALUES).masked_fill(logits.softmax(1) < 1e-3, -math.inf)
        indices = (tilted.softmax(1).cumsum(1) < self.config.ceiling).sum(1)
        return BIN_VALUES[indices.clamp(max=BIN_COUNT - 1)]

    def select_candidate(self, features, log_weights, means, log_stds):
        noise = self.state["fixed_noise"]
        actions = (means[:, :, None] + log_stds.exp()[:, :, None] * noise).clamp(-1, 1)
        states = features[:, None, None].expand(*actions.shape[:3], -1)
        logits = self.return_model(torch.cat([states, actions], 3))
        returns, squares = compute_moments(logits)
        log_focus = (logits.log_softmax(3) + self.config.focus * BIN_VALUES).logsumexp(3)
        weights = log_weights.exp()
        is_rare = weights < weights.amax(1, keepdim=True).clamp(max=self.config.rarest)
        log_prior = (log_weights[..., None] - log_focus).masked_fill(is_rare[..., None], -math.inf)
        std = compute_std(*((weights * moment.mean(2)).sum(1) for moment in (returns, squares)))
        scores = log_prior + (5 / std).clamp(min=10)[:, None, None] * returns
        best = torch.arange(len(scores)), scores.logsumexp(2).argmax(1)
        initial = (scores[best].softmax(1)[..., None] * actions[best]).sum(1)
        penalties = compute_mode_penalties(means, log_stds.exp(), best)
        mild_scores = (log_prior + 10 * returns - penalties[..., None]).flatten(1)
        return self.run_mean_shift(initial, actions.flatten(1, 2), mild_scores)

    def run_mean_shift(self, centers, points, log_weights):
        for _ in range(2):
            offsets = (points - centers[:, None]) / self.config.mode_radius
            weights = (log_weights - offsets.square().square().mean(2)).softmax(1)
            centers = (weights[..., None] * points).sum(1)
        return centers


def copy_mlp(network):
    """Copy the weights of one of the package's MLPs into an `nn.Sequential`."""
    parameters, layers = [parameter.detach() for parameter in network.parameters()], []
    for weight, bias in zip(parameters[0::2], parameters[1::2], strict=True):
        linear = nn.Linear(*weight.shape)
        linear.load_state_dict({"weight": weight.T, "bias": bias})
        layers += [linear, nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def compute_log_probs(log_weights, means, log_stds, actions):
    """The mixture's log-likelihood, with its gradients rescaled as the package rescales them."""
    means = means.detach().lerp(means, (2 * log_stds.detach()).exp() / 0.2**2)
    log_stds = log_stds.detach().lerp(log_stds, 0.1)
    errors = (actions[:, None] - means) * (-log_stds).exp()
    return (log_weights - log_stds.addcmul(errors, errors, value=0.5).sum(2)).logsumexp(1)


def compute_mode_penalties(means, stds, best):
    """Return the nats to subtract from each log-weight, given the `best` component's index."""
    offsets = (means - means[best][:, None]) / (stds + stds[best][:, None])
    return (offsets.square().sum(2) - 4).relu()


def compute_moments(logits):
    """Return E[G] and E[G²] of the return histogram with these `logits`."""
    probabilities = logits.softmax(-1)
    return probabilities @ BIN_VALUES, probabilities @ BIN_VALUES.square()


def compute_std(mean, square):
    """Return the standard deviation from E[G] and E[G²], bounded below by 1 / `BIN_COUNT`."""
    return (square - mean.square()).clamp(min=BIN_COUNT**-2).sqrt()
