"""The PyTorch baselines: eager with autograd, or compiled with the analytic gradient.

Each `build_*` function here and in `jax_baseline` does its setup and returns the callable to time.
`compiled` selects `torch.compile`, and `dtype` names the dtype of the matmuls.
"""

from functools import partial

import torch

from benchmarks.baselines import formulas
from rvs_fast.ops import philox


class TorchOps:
    """The array namespace that `formulas` takes as `xp`."""

    relu, where, clip, exp, round = torch.relu, torch.where, torch.clip, torch.exp, torch.round
    minimum, maximum = torch.minimum, torch.maximum
    concatenate, searchsorted = torch.cat, torch.searchsorted

    @staticmethod
    def cast(x, dtype):
        return x.to(dtype)

    @staticmethod
    def log_softmax(x):
        return x.log_softmax(-1)

    @staticmethod
    def arange(count, like):
        return torch.arange(count, device=like.device)


def build_langevin(head, context, init, schedule, *, compiled, dtype):
    """Build `ops.langevin`. The callable returns the final points and their energies."""
    dtype = getattr(torch, dtype)
    head, context = _convert_head(head, dtype), context.to(dtype)
    run_chain, bound = _build_chain_runner(compiled), init.new_tensor(1.1)

    def run_langevin():
        x = run_chain(head, context, init, schedule, 0.0, -bound, bound)
        return x, formulas.compute_energy(TorchOps, head, context, x)

    return run_langevin


def build_infonce(head, context, positives, negatives, *, compiled, dtype):
    """Build `ops.infonce`. The callable returns the loss and the head and context gradients."""
    dtype = getattr(torch, dtype)
    inputs = [*_convert_head(head, dtype), context.detach().to(dtype)]
    inputs = [tensor.requires_grad_() for tensor in inputs]
    compute_loss = _bind_formula(formulas.compute_infonce, compiled)

    def compute_loss_and_gradients():
        loss = compute_loss(inputs[:3], inputs[3], positives, negatives)
        return loss.detach(), *torch.autograd.grad(loss, inputs, allow_unused=True)

    return compute_loss_and_gradients


def build_irvs_step(model, data, batch_size, learning_rate, *, compiled, dtype):
    """Build a training step on a copy of `model`'s weights. The callable returns the loss."""
    config, dtype, device = model.config, getattr(torch, dtype), model.device
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    parameters = [weights[name].requires_grad_() for name, _ in model.named_parameters()]
    optimizer = torch.optim.Adam(
        parameters, learning_rate, fused=True, capturable=device.type == "cuda"
    )
    fields = [torch.tensor(field, dtype=torch.float32, device=device) for field in data[:]]
    schedule, run_chain = model.sampler.training_schedule, _build_chain_runner(compiled)
    encode_observations = _bind_formula(formulas.encode_observations, compiled)
    resample_batch = _bind_formula(formulas.resample_batch, compiled)
    compute_loss = _bind_formula(formulas.compute_loss, compiled)

    def sample_negatives(head, context, positives, count, fix_return):
        init = 2 * torch.rand(batch_size, count, positives.shape[1], device=device) - 1
        init, *bounds = formulas.constrain_chains(TorchOps, positives, init, fix_return)
        return run_chain(head, context, init, schedule, 0.0, *bounds)

    def run_step():
        batch_indices = torch.randint(len(data), (batch_size,), device=device)
        observations, actions, returns = (field[batch_indices] for field in fields)
        encoding = head, context, logits, _ = encode_observations(
            weights, config, observations, dtype
        )
        positives = formulas.build_positives(TorchOps, weights, actions, returns)
        indices = resample_batch(config, logits.detach(), positives, torch.rand((), device=device))
        joint_negatives = sample_negatives(head, context, positives, config.joint_negatives, False)
        action_negatives = sample_negatives(
            head, context.detach()[indices], positives[indices], config.negatives, True
        )
        loss = compute_loss(config, encoding, positives, indices, joint_negatives, action_negatives)
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        return loss.detach()

    return run_step


def build_irvs_act(model, observations, *, compiled, dtype, capture=lambda function: function):
    """Build greedy `act` for a NumPy batch. The callable returns NumPy actions.

    `capture` wraps the on-device computation, for example in a CUDA graph.
    """
    config, dtype, device = model.config, getattr(torch, dtype), model.device
    weights, sampler = dict(model.state_dict()), model.sampler
    init = sampler.starts.repeat(len(observations), 1, 1)
    schedule, descent_schedule = sampler.acting_schedule, sampler.descent_schedule
    noise, lower = sample_greedy_noise(model), init.new_tensor(-1.0)

    def compute_chain_inputs(xp, batch):
        head, context, logits, _ = formulas.encode_observations(xp, weights, config, batch, dtype)
        tilt, upper = formulas.compute_tilt_and_upper_bound(xp, config, logits, init.shape[2])
        return head, context, tilt, upper

    compute_chain_inputs = _bind_formula(compute_chain_inputs, compiled)
    compute_greedy_action = _bind_formula(formulas.compute_greedy_action, compiled)
    run_chain, batch = _build_chain_runner(compiled), torch.from_numpy(observations).to(device)

    @capture
    @torch.no_grad()
    def compute_actions():
        head, context, tilt, upper = compute_chain_inputs(batch)
        points = run_chain(head, context, init, schedule, tilt, lower, upper, noise)
        unused_noise = noise[: len(descent_schedule)]  # The descent schedule has σ = 0.
        minima = run_chain(
            head, context, points, descent_schedule, tilt, lower, upper, unused_noise
        )
        return compute_greedy_action(weights, config, head, context, points, minima, tilt)

    def act():
        if batch.is_cuda:
            batch.copy_(torch.from_numpy(observations))
        return compute_actions().cpu().numpy()

    return act


def sample_greedy_noise(model):
    """Return the fixed noise of `model`'s greedy chains, `[steps, 1, chains, dim]`."""
    sampler = model.sampler
    chain_count, dim = sampler.starts.shape
    step_indices = torch.arange(len(sampler.acting_schedule), device=model.device)[:, None, None]
    chain_indices = torch.arange(chain_count, device=model.device)
    return philox.sample_paired_normal(sampler.fixed_seed, chain_indices, step_indices, dim)


def _compute_autograd_gradient(xp, head, context, x):
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad(formulas.compute_energy(xp, head, context, x).sum(), x)[0]


def _bind_formula(formula, compiled):
    function = partial(formula, TorchOps)
    return torch.compile(function, fullgraph=True, dynamic=False) if compiled else function


def _build_chain_runner(compiled):
    gradient_fn = formulas.compute_gradient if compiled else _compute_autograd_gradient
    apply_step = _bind_formula(
        partial(formulas.apply_langevin_step, gradient_fn=gradient_fn), compiled
    )

    @torch.no_grad()
    def run_chain(head, context, x, schedule, tilt, lower, upper, noise=None):
        # One call for all steps is faster than generating noise inside the compiled step.
        if noise is None:
            noise = torch.randn(len(schedule), *x.shape, device=x.device)
        head, context = [weight.detach() for weight in head], context.detach()
        for schedule_row, step_noise in zip(schedule, noise, strict=True):
            x = apply_step(head, context, x, schedule_row, step_noise, tilt, lower, upper)
        return x

    return run_chain


def _convert_head(head, dtype):
    return [weight.detach().to(dtype) for weight in (head.first, head.hidden, head.readout)]
