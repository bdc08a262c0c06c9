"""The JAX baselines: one jitted function per operation, with the chain as a `scan`.

The builders mirror those of `torch_baseline`. `unroll` is passed to `jax.lax.scan`.
"""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.baselines import formulas
from benchmarks.baselines.torch_baseline import sample_greedy_noise


class JaxOps:
    """The array namespace that `formulas` takes as `xp`."""

    relu, log_softmax, cast = jax.nn.relu, jax.nn.log_softmax, jnp.astype
    where, clip, exp, round = jnp.where, jnp.clip, jnp.exp, jnp.round
    minimum, maximum = jnp.minimum, jnp.maximum
    concatenate, searchsorted = jnp.concatenate, jnp.searchsorted

    @staticmethod
    def arange(count, like):
        return jnp.arange(count)


def build_langevin(head, context, init, schedule, *, dtype, unroll=1):
    """Build `ops.langevin`. The callable returns the final points and their energies."""

    @jax.jit
    def run_langevin(head, context, init, schedule, key):
        noise = jax.random.normal(key, (len(schedule), *init.shape))
        x = _run_chain(head, context, init, schedule, noise, 0.0, -1.1, 1.1, unroll)
        return x, formulas.compute_energy(JaxOps, head, context, x)

    inputs = _convert_head(head, dtype), _to_jax(context, dtype), _to_jax(init), _to_jax(schedule)
    key = jax.random.key(0)
    return lambda: jax.block_until_ready(run_langevin(*inputs, key))


def build_infonce(head, context, positives, negatives, *, dtype):
    """Build `ops.infonce`. The callable returns the loss and the head and context gradients."""

    @jax.jit
    def compute_loss_and_gradients(*inputs):
        differentiate = jax.value_and_grad(formulas.compute_infonce, (1, 2))
        loss, (head_gradients, context_gradient) = differentiate(JaxOps, *inputs)
        return loss, *head_gradients, context_gradient

    head, context = _convert_head(head, dtype), _to_jax(context, dtype)
    inputs = head, context, _to_jax(positives), _to_jax(negatives)
    return lambda: jax.block_until_ready(compute_loss_and_gradients(*inputs))


def build_irvs_step(model, data, batch_size, learning_rate, *, dtype, unroll=1):
    """Build a training step on a copy of `model`'s weights. The callable returns the loss."""
    config, schedule = model.config, _to_jax(model.sampler.training_schedule)
    buffers = {name: _to_jax(tensor) for name, tensor in model.state_dict().items()}
    parameters = {name: buffers.pop(name) for name, _ in model.named_parameters()}
    fields = [jnp.asarray(field, "float32") for field in data[:]]

    def sample_negatives(key, head, context, positives, count, fix_return):
        shape, keys = (batch_size, count, positives.shape[1]), jax.random.split(key)
        init = jax.random.uniform(keys[0], shape, minval=-1)
        init, *bounds = formulas.constrain_chains(JaxOps, positives, init, fix_return)
        noise = jax.random.normal(keys[1], (len(schedule), *shape))
        head, context = jax.lax.stop_gradient((head, context))
        return _run_chain(head, context, init, schedule, noise, 0.0, *bounds, unroll)

    def compute_loss(parameters, fields, key):
        keys, weights = jax.random.split(key, 4), buffers | parameters
        batch_indices = jax.random.randint(keys[0], (batch_size,), 0, len(data))
        observations, actions, returns = (field[batch_indices] for field in fields)
        encoding = formulas.encode_observations(JaxOps, weights, config, observations, dtype)
        head, context, logits, _ = encoding
        positives = formulas.build_positives(JaxOps, weights, actions, returns)
        offset = jax.random.uniform(keys[1])
        indices = formulas.resample_batch(JaxOps, config, logits, positives, offset)
        joint_negatives = sample_negatives(
            keys[2], head, context, positives, config.joint_negatives, False
        )
        action_negatives = sample_negatives(
            keys[3], head, context[indices], positives[indices], config.negatives, True
        )
        return formulas.compute_loss(
            JaxOps, config, encoding, positives, indices, joint_negatives, action_negatives
        )

    def update_state(state, fields):
        """Apply Adam to the gradients, after clipping their norm to 1."""
        parameters, means, squares, step = state
        key, step = jax.random.fold_in(jax.random.key(0), step), step + 1
        loss, gradients = jax.value_and_grad(compute_loss)(parameters, fields, key)
        scale = jnp.minimum(1, jax.lax.rsqrt(sum((g**2).sum() for g in gradients.values())))
        means = {name: 0.9 * means[name] + 0.1 * scale * g for name, g in gradients.items()}
        squares = {
            name: 0.999 * squares[name] + 0.001 * (scale * g) ** 2 for name, g in gradients.items()
        }
        step_size, correction = learning_rate / (1 - 0.9**step), 1 / (1 - 0.999**step)
        parameters = {
            name: weight - step_size * means[name] / (jnp.sqrt(correction * squares[name]) + 1e-8)
            for name, weight in parameters.items()
        }
        return (parameters, means, squares, step), loss

    update_state = jax.jit(update_state, donate_argnums=0)
    moments = (jax.tree.map(jnp.zeros_like, parameters) for _ in range(2))
    state = parameters, *moments, jnp.int32(0)

    def run_step():
        nonlocal state
        state, loss = update_state(state, fields)
        return loss.block_until_ready()

    return run_step


def build_irvs_act(model, observations, *, dtype, unroll=1):
    """Build greedy `act` for a NumPy batch. The callable returns NumPy actions."""
    config, sampler = model.config, model.sampler
    weights = {name: _to_jax(tensor) for name, tensor in model.state_dict().items()}
    init = _to_jax(sampler.starts.repeat(len(observations), 1, 1))
    schedule, noise = _to_jax(sampler.acting_schedule), _to_jax(sample_greedy_noise(model))
    descent_schedule = _to_jax(sampler.descent_schedule)
    zero_noise = jnp.zeros(len(descent_schedule))

    @jax.jit
    def compute_actions(batch):
        head, context, logits, _ = formulas.encode_observations(
            JaxOps, weights, config, batch, dtype
        )
        tilt, upper = formulas.compute_tilt_and_upper_bound(JaxOps, config, logits, init.shape[2])
        points = _run_chain(head, context, init, schedule, noise, tilt, -1.0, upper, unroll)
        minima = _run_chain(
            head, context, points, descent_schedule, zero_noise, tilt, -1.0, upper, unroll
        )
        return formulas.compute_greedy_action(
            JaxOps, weights, config, head, context, points, minima, tilt
        )

    return lambda: np.asarray(compute_actions(observations))


def _to_jax(tensor, dtype="float32"):
    return jnp.asarray(tensor.detach().cpu().numpy(), dtype)


def _convert_head(head, dtype):
    return [_to_jax(weight, dtype) for weight in (head.first, head.hidden, head.readout)]


def _run_chain(head, context, x, schedule, noise, tilt, lower, upper, unroll):
    def apply_step(x, step_inputs):
        x = formulas.apply_langevin_step(JaxOps, head, context, x, *step_inputs, tilt, lower, upper)
        return x, None

    return jax.lax.scan(apply_step, x, (schedule, noise), unroll=unroll)[0]
