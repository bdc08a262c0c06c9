"""IRvS's computations, written once for the PyTorch and JAX baselines.

Arguments shared by these functions:
    xp: The array namespace, `torch_baseline.TorchOps` or `jax_baseline.JaxOps`.
    head: The energy head's weights `(first, hidden, readout)`, already in the matmul dtype.
    context: Per-state biases, `[states, depth, width]`.
    x: Points, `[states, points, dim]`, with the return last. Always float32, as in the kernels.
    weights, config: An IRvS policy's state dict and config.
"""

from rvs_fast.algorithms.irvs.samplers import BARRIER_PENALTY, GAP_PENALTY, MAX_ENERGY_GAP
from rvs_fast.networks.return_bins import BINS


def compute_activations(xp, head, context, x):
    """Return each hidden layer's output, `[states, points, width]`."""
    first, hidden, _ = head
    layers = [xp.relu(xp.cast(x, first.dtype) @ first.T + context[:, None, 0])]
    for index in range(len(hidden)):
        layers.append(xp.relu(layers[-1] @ hidden[index].T + context[:, None, index + 1]))
    return layers


def compute_energy(xp, head, context, x):
    """Return the energies, `[states, points]`."""
    return xp.cast(compute_activations(xp, head, context, x)[-1] @ head[2], x.dtype)


def compute_gradient(xp, head, context, x):
    """Return the energy's analytic gradient with respect to `x`, which is faster than autograd."""
    first, hidden, readout = head
    layers = compute_activations(xp, head, context, x)
    delta = xp.where(layers[-1] > 0, readout, 0)
    for index in reversed(range(len(hidden))):
        delta = xp.where(layers[index] > 0, delta @ hidden[index], 0)
    return xp.cast(delta @ first, x.dtype)


def apply_langevin_step(
    xp, head, context, x, schedule_row, noise, tilt, lower, upper, gradient_fn=compute_gradient
):
    """Return `x` after one step. `schedule_row` is (α, σ); `lower == upper` fixes a coordinate."""
    force = 0.5 * (gradient_fn(xp, head, context, x) - tilt) + schedule_row[1] * noise
    return xp.minimum(xp.maximum(x - schedule_row[0] * xp.clip(force, -0.5, 0.5), lower), upper)


def compute_infonce(xp, head, context, positives, negatives):
    """Return the mean loss of positives `[states, dim]` against negatives `[states, n, dim]`."""
    points = xp.concatenate([positives[:, None], negatives], 1)
    return -xp.log_softmax(-compute_energy(xp, head, context, points))[:, 0].mean()


def encode_observations(xp, weights, config, observations, dtype):
    """Return the head, the context, the return logits and the predicted action."""
    mean, std = (weights[f"preprocessor.observation_scaler.{name}"] for name in ("mean", "std"))
    x = xp.cast((observations - mean) / std, dtype)
    for layer in range(len(config.encoder) + 1):
        weight, bias = (weights[f"conditioner.{name}{layer}"] for name in ("weight", "bias"))
        x = (xp.relu(x) if layer else x) @ xp.cast(weight, dtype) + xp.cast(bias, dtype)
    context_size = config.depth * config.width
    context = x[:, :context_size].reshape(-1, config.depth, config.width)
    predictions = xp.cast(x[:, context_size:], observations.dtype)
    head = tuple(xp.cast(weights[f"head.{name}"], dtype) for name in ("first", "hidden", "readout"))
    return head, context, predictions[:, :BINS], predictions[:, BINS:]


def build_positives(xp, weights, actions, returns):
    """Return the scaled actions and returns as points, `[states, dim]`."""

    def scale(values, scaler):
        center, half_range = _get_scaler(weights, scaler)
        return (values - center) / half_range

    columns = [scale(actions, "action_scaler"), scale(returns, "return_scaler")[:, None]]
    return xp.concatenate(columns, 1)


def resample_batch(xp, config, logits, positives, offset):
    """Return batch indices that oversample high returns, by systematic resampling.

    `offset` is a scalar drawn uniformly from [0, 1).
    """
    batch_size, returns = len(positives), positives[:, -1]
    probabilities, bin_values = _compute_softmax(xp, logits), _build_bin_values(xp, logits)
    mean = probabilities @ bin_values
    std = xp.clip(probabilities @ bin_values**2 - mean**2, BINS**-2, None) ** 0.5
    advantages = xp.clip((returns - mean) / std, None, 2.5)
    sample_weights = 0.87 * _compute_softmax(xp, config.focus * returns)
    sample_weights = sample_weights + 0.13 * _compute_softmax(xp, 2 * advantages)
    quantiles = (xp.arange(batch_size, offset) + offset) / batch_size
    return xp.clip(xp.searchsorted(sample_weights.cumsum(0), quantiles), 0, batch_size - 1)


def constrain_chains(xp, positives, init, fix_return):
    """Return the training chains' initial points, lower bounds and upper bounds.

    With `fix_return`, each chain's return coordinate is fixed at its positive's.
    """
    dim = positives.shape[1]
    is_fixed = xp.arange(dim, init) >= dim - fix_return
    init = xp.where(is_fixed, positives[:, None], init)
    return init, xp.where(is_fixed, init, -1.1), xp.where(is_fixed, init, 1.1)


def compute_loss(xp, config, encoding, positives, indices, joint_negatives, action_negatives):
    """Return the training loss, from the outputs of `encode_observations` and `resample_batch`."""
    head, context, logits, predicted_actions = encoding
    is_target_bin = xp.round((positives[:, -1:] + 1) * (BINS - 1) / 2) == xp.arange(BINS, logits)
    return (
        compute_infonce(xp, head, context[indices], positives[indices], action_negatives)
        + config.joint_weight * compute_infonce(xp, head, context, positives, joint_negatives)
        + config.guidance * ((predicted_actions - positives[:, :-1])[indices] ** 2).mean()
        - 0.1 * xp.where(is_target_bin, xp.log_softmax(logits), 0).sum(1).mean()
    )


def compute_tilt_and_upper_bound(xp, config, logits, dim):
    """Return the inference chains' tilt `[dim]` and upper bound `[states, 1, dim]`."""
    is_rare = _compute_softmax(xp, logits) < 1e-3
    tilted_logits = xp.where(is_rare, -1e30, logits + 2.5 * _build_bin_values(xp, logits))
    ceiling_bin = (_compute_softmax(xp, tilted_logits).cumsum(1) < config.ceiling).sum(1)
    ceiling = xp.clip(ceiling_bin * (2 / (BINS - 1)) - 1, -1, 1)[:, None, None]
    is_return = xp.arange(dim, logits) == dim - 1
    return 100.0 * is_return, xp.where(is_return, ceiling, 1.0)


def compute_greedy_action(xp, weights, config, head, context, points, minima, tilt):
    """Return actions from the chains' final `points` and the `minima` that those descend to."""

    def compute_costs(x):
        return compute_energy(xp, head, context, x) - (x - points[:, :1]) @ tilt

    costs = compute_costs(minima)
    best = xp.arange(len(points), points), costs.argmin(1)
    best_cost, midpoints = costs[best][:, None], (minima + minima[best][:, None]) / 2
    barriers = xp.relu(compute_costs(midpoints) - xp.maximum(costs, best_cost))
    gaps = xp.relu(costs - best_cost - MAX_ENERGY_GAP)
    penalties, actions = BARRIER_PENALTY * barriers + GAP_PENALTY * gaps, points[..., :-1]
    center = actions[best[0], (compute_costs(points) + penalties).argmin(1)]
    for _ in range(2):
        distances = (((actions - center[:, None]) / config.mode_radius) ** 4).mean(-1)
        center = (_compute_softmax(xp, -distances - penalties)[..., None] * actions).sum(1)
    action_center, half_range = _get_scaler(weights, "action_scaler")
    return center * half_range + action_center


def _get_scaler(weights, scaler):
    return weights[f"preprocessor.{scaler}.center"], weights[f"preprocessor.{scaler}.half_range"]


def _compute_softmax(xp, logits):
    return xp.exp(xp.log_softmax(logits))


def _build_bin_values(xp, like):
    return xp.arange(BINS, like) * (2 / (BINS - 1)) - 1
