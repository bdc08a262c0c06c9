"""One eager update: a batch, its loss, gradient clipping and Adam."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rvs_fast.ops.adam import ClippedAdam
from rvs_fast.training.objective import Objective

_WARM_UP_STEPS = 100
_MAX_GRADIENT_NORM = 1.0


class TrainingStep:
    """Optimizes an objective with a linear warm-up and a cosine decay to zero.

    Args:
        objective: The loss and its parameters.
        sample_batch: Returns the arguments of `objective` for one step.
        learning_rate: The peak of the schedule.
        steps: The length of the schedule, which then repeats. 1 makes the rate constant.
        parallel: The `DistributedDataParallel` around `objective`, with several processes.
    """

    def __init__(
        self,
        objective: Objective,
        sample_batch: Callable[[], list[Tensor]],
        learning_rate: float,
        steps: int,
        parallel: nn.Module | None = None,
    ) -> None:
        assert isinstance(objective, nn.Module)
        self.objective, self.sample_batch, self.parallel = objective, sample_batch, parallel
        self.learning_rate, self.steps = learning_rate, steps
        groups = objective.get_parameter_groups()
        self.relative_rates = torch.tensor([group["lr"] for group in groups], dtype=torch.float64)
        parameter_groups = [group["params"] for group in groups]
        self.optimizer = ClippedAdam(parameter_groups, _MAX_GRADIENT_NORM, objective.backend)
        self.parameters = self.optimizer.parameters
        self.device = self.optimizer.learning_rates.device

    def __call__(self, step: int) -> Tensor:
        """Run the step with index `step`, counted from 0, and return its loss."""
        loss = self.compute_gradients(step, self.parallel or self.objective)
        self.apply_optimizer_step()
        return loss

    def get_learning_rate(self, step: int) -> float:
        """Return the scheduled learning rate of `step`."""
        step %= self.steps
        warm_up = min(1, (step + 1) / min(_WARM_UP_STEPS, self.steps / 10))
        return self.learning_rate * warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2

    def compute_gradients(self, step: int, compute_loss: Callable[..., Tensor]) -> Tensor:
        """Set the learning rate of `step`, backpropagate a batch, and return its loss."""
        self.optimizer.learning_rates.copy_(self.get_learning_rate(step) * self.relative_rates)
        for parameter in self.parameters:
            parameter.grad = None
        loss = compute_loss(*self.sample_batch())
        loss.backward()
        return loss.detach()

    def apply_optimizer_step(self) -> None:
        """Apply the gradients, then run the objective's hook."""
        self.optimizer.step()
        self.objective.after_step()

    def state_dict(self) -> dict[str, Tensor]:
        """Return the optimizer's tensors, not copies."""
        return self.optimizer.get_state()

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Copy the result of `state_dict` into place, so that a captured graph stays valid."""
        for name, tensor in self.state_dict().items():
            tensor.copy_(tensors[name])
