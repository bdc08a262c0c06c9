"""Adam with gradient-norm clipping, fused into two passes over the parameters."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from rvs_fast.ops import first_use, native
from rvs_fast.ops.backends import should_use_kernels
from rvs_fast.ops.gpu import is_gpu

_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8
_MAX_TENSORS_ON_GPU = 32  # The Triton kernel is compiled with a branch for each tensor.

# One parameter's tensors, under the kernels' field names.
_Fields = dict[str, Tensor]


class ClippedAdam:
    """Adam with β = (0.9, 0.999) and ε = 1e-8. All state is in tensors that are updated in place.

    Args:
        groups: The parameters, in groups that share a learning rate.
        max_norm: The bound on the L2 norm of all gradients together.
        backend: "auto", "cpu", "triton" or "reference".

    Attributes:
        parameters: The parameters of all groups, in order.
        learning_rates: One for each group, float32 [groups]. Fill it in place before a step.
    """

    def __init__(self, groups: Sequence[Sequence[Tensor]], max_norm: float, backend: str) -> None:
        self.parameters = [parameter for group in groups for parameter in group]
        self.max_norm, self.backend = max_norm, backend
        self.learning_rates = torch.zeros(len(groups), device=self.parameters[0].device)
        self._group_rates = self.learning_rates.unbind()
        self._states = [
            dict(
                parameter=parameter,
                learning_rate=learning_rate,
                step=self.learning_rates.new_zeros(()),
                exp_avg=torch.zeros_like(parameter),
                exp_avg_sq=torch.zeros_like(parameter),
            )
            for group, learning_rate in zip(groups, self._group_rates, strict=True)
            for parameter in group
        ]

    def get_state(self) -> dict[str, Tensor]:
        """Return the state tensors, not copies, keyed by "<parameter index>/<name>"."""
        return {
            f"{index}/{name}": state[name]
            for name in ("step", "exp_avg", "exp_avg_sq")
            for index, state in enumerate(self._states)
        }

    @torch.no_grad()
    def step(self) -> None:
        """Update every parameter that has a gradient."""
        states = [
            state | {"gradient": gradient}
            for state in self._states
            if (gradient := state["parameter"].grad) is not None
        ]
        device, sizes = self.learning_rates.device, [state["gradient"].numel() for state in states]
        # A custom encoder's parameters may have any device, dtype and memory format.
        is_supported = all(
            tensor.device == device and tensor.dtype == torch.float32 and tensor.is_contiguous()
            for state in states
            for tensor in (state["parameter"], state["exp_avg"], state["gradient"])
        ) and (not is_gpu(device) or 0 < len(sizes) <= _MAX_TENSORS_ON_GPU)
        if is_supported and should_use_kernels(self.backend, self.learning_rates, "adam", *sizes):
            self._run_kernels(states, sizes)
        else:
            self._run_reference(states)

    def _run_kernels(self, states: list[_Fields], sizes: list[int]) -> None:
        device = self.learning_rates.device
        options = dict(beta1=_BETA1, beta2=_BETA2, epsilon=_EPSILON, max_norm=self.max_norm)
        if is_gpu(device):  # One launch takes all parameters, so each field is a tuple.
            fields = {name: tuple(state[name] for state in states) for name in states[0]}
            native.run_kernel("adam", device, **options, **fields)
            return
        norm = dict(squared_norm=self.learning_rates.new_empty(()).zero_())
        for state, size in zip(states, sizes, strict=True):
            native.run_kernel("sum_squares", device, size=size, values=state["gradient"], **norm)
        for state, size in zip(states, sizes, strict=True):
            native.run_kernel("adam", device, size=size, **options, **state, **norm)

    def _run_reference(self, states: list[_Fields]) -> None:
        nn.utils.clip_grad_norm_(self.parameters, self.max_norm, foreach=True)
        for learning_rate in self._group_rates:
            parameters, gradients, exp_avgs, exp_avg_sqs, steps = (
                [state[name] for state in states if state["learning_rate"] is learning_rate]
                for name in ("parameter", "gradient", "exp_avg", "exp_avg_sq", "step")
            )
            adam(
                *(parameters, gradients, exp_avgs, exp_avg_sqs, [], steps),
                fused=True,
                amsgrad=False,
                beta1=_BETA1,
                beta2=_BETA2,
                lr=learning_rate,
                weight_decay=0.0,
                eps=_EPSILON,
                maximize=False,
            )


def _check_kernels(sample: first_use.Sampler, _: int, *sizes: int) -> first_use.Comparisons:
    gradients_by_step = [[sample(size) for size in sizes] for _ in range(2)]

    def compute_outputs(backend: str) -> list[Tensor]:
        parameters = [torch.zeros_like(gradient) for gradient in gradients_by_step[0]]
        optimizer = ClippedAdam([parameters], 1.0, backend)
        optimizer.learning_rates.fill_(1)
        for gradients in gradients_by_step:
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient.clone()
            optimizer.step()
        return [torch.cat(parameters), torch.cat([state["exp_avg"] for state in optimizer._states])]

    return first_use.compare_backends(compute_outputs)


first_use.register_check("adam", _check_kernels)
