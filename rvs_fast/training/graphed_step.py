"""The training step as the replay of a graph: no Python on a CPU, and one launch on a GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import torch
import torch.distributed as dist
from torch import Tensor

from rvs_fast import graphs
from rvs_fast.ops.gpu import is_gpu
from rvs_fast.training.step import TrainingStep

# A GPU accumulates the gradients of repeated rows in no fixed order, and Adam amplifies that
# rounding where a gradient is near zero. A CPU replay must match bit for bit.
_GPU_REPLAY_TOLERANCE = 0.01


class GraphedStep(TrainingStep):
    """A `TrainingStep` that captures a graph, and again if the objective or the settings change.

    Replays read the current state of torch's generator, so each has a new batch and new noise. With
    several processes there are two graphs, before and after the gradients' all-reduce. A process
    without a graph runs the same all-reduce, so each may fall back to eager steps independently.
    """

    _replay: Callable[[], Tensor] | None = None
    _guard: graphs.GraphGuard | None = None
    _capture_settings: object = None
    _next_step: int | None = None

    def __call__(self, step: int) -> Tensor:
        """Run the step with index `step`. The next step overwrites the returned loss."""
        device = self.device
        settings = graphs.get_capture_settings(device), [p.requires_grad for p in self.parameters]
        is_current = self._guard and self._guard.is_current(self.objective)
        if not is_current or settings != self._capture_settings:
            self._replay = None
            if self.objective.supports_graph_capture():
                self._prepare_replay(step, device)
            self._guard, self._capture_settings = graphs.GraphGuard(self.objective), settings
        if self._replay is None:
            return self._run_eagerly(step, self._all_reduce_gradients)
        if step != self._next_step:
            self._counter.fill_(step)
        self._next_step = step + 1
        return self._replay()

    def _prepare_replay(self, step: int, device: torch.device) -> None:
        """Set `_replay` if capture succeeds and its first replay matches eager execution."""
        rates = self.relative_rates.new_tensor([*map(self.get_learning_rate, range(self.steps))])
        self._schedule = (rates[:, None] * self.relative_rates).float().to(device)
        self._counter = torch.zeros(1, dtype=torch.int64, device=device)
        self._next_step = None
        constants = self.objective.get_constant_buffers()
        # No collective runs here, because the other processes may not be capturing.
        with self._preserve_state() as restore_state:
            # Outside the fallback, so that an error in the model or the data is raised as it is.
            expected = self._measure_changes(lambda: self._run_eagerly(step, lambda: None))
            with graphs.fall_back_to_eager("Training", warn_if_unsupported=is_gpu(device)):
                if blocker := graphs.get_capture_blocker(device):
                    raise graphs.CaptureError(blocker)
                # The weights and the generator have advanced, so a graph that freezes a value
                # cannot reproduce `expected`.
                stages = self._get_stages()
                graphs.warm_up(lambda: [stage() for stage in stages], device)
                replays = [graphs.capture(stage, device, constants) for stage in stages]
                restore_state()
                self._counter.fill_(step)
                actual = self._measure_changes(_join_stages(replays, lambda: None))
                graphs.check_replay(actual, expected, _GPU_REPLAY_TOLERANCE * is_gpu(device))
                self._replay = _join_stages(replays, self._all_reduce_gradients)

    def _run_eagerly(self, step: int, all_reduce: Callable[[], None]) -> Tensor:
        if self.parallel is None:
            return super().__call__(step)
        loss = self.compute_gradients(step, self.objective)
        self._flatten_gradients()
        all_reduce()
        self._unflatten_gradients()
        self.apply_optimizer_step()
        return loss

    def _get_stages(self) -> list[graphs.Replay]:
        """The parts of a step that need no other process. The first returns the loss."""

        def run_step() -> Tensor:
            loss = self._backpropagate_on_leaves()
            self._apply_scheduled_step()
            return loss

        def compute_gradients() -> Tensor:
            loss = self._backpropagate_on_leaves()
            self._flatten_gradients()
            return loss

        def apply_gradients() -> None:
            self._unflatten_gradients()
            self._apply_scheduled_step()

        return [run_step] if self.parallel is None else [compute_gradients, apply_gradients]

    @cached_property
    def _flat_gradient(self) -> Tensor:
        """The all-reduce buffer. An eager step allocates it, since one precedes every capture."""
        return self.parameters[0].new_zeros(sum(map(Tensor.numel, self.parameters)))

    def _flatten_gradients(self) -> None:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        torch.cat([gradient.flatten() for gradient in gradients], out=self._flat_gradient)

    def _all_reduce_gradients(self) -> None:
        dist.all_reduce(self._flat_gradient)

    def _unflatten_gradients(self) -> None:
        self._flat_gradient.div_(dist.get_world_size())
        slices = self._flat_gradient.split([parameter.numel() for parameter in self.parameters])
        for parameter, gradient in zip(self.parameters, slices, strict=True):
            if parameter.grad is not None:
                parameter.grad.copy_(gradient.view(parameter.shape))

    def _backpropagate_on_leaves(self) -> Tensor:
        # New leaf tensors, because a parameter that an earlier loss still references accumulates
        # its gradient on that loss's stream, which would invalidate the capture.
        parameters = {k: p for k, p in self.objective.named_parameters() if p.requires_grad}
        leaves = {name: p.detach().requires_grad_() for name, p in parameters.items()}
        loss = torch.func.functional_call(self.objective, leaves, tuple(self.sample_batch()))
        loss.backward()
        for name, parameter in self.objective.named_parameters():
            parameter.grad = leaves[name].grad if name in leaves else None
        return loss.detach()

    def _apply_scheduled_step(self) -> None:
        row = self._counter % self.steps
        torch.index_select(self._schedule, 0, row, out=self.optimizer.learning_rates[None])
        self._counter += 1
        self.apply_optimizer_step()

    def _get_state_tensors(self) -> dict[str, Tensor]:
        module = self.objective
        tensors = dict(module.named_parameters()) | dict(module.named_buffers()) | self.state_dict()
        return {name: tensor.detach() for name, tensor in tensors.items()}

    def _measure_changes(self, run_step: Callable[[], Tensor]) -> dict[str, Tensor]:
        """Run a step. Returns its loss and its float64 change to each tensor of the state."""
        state = self._get_state_tensors()
        before = {name: tensor.to(torch.float64, copy=True) for name, tensor in state.items()}
        loss = run_step().clone()
        changes = {name: tensor.double() - before[name] for name, tensor in state.items()}
        return {"loss": loss} | changes

    @contextmanager
    def _preserve_state(self) -> Iterator[Callable[[], None]]:
        """Yields a function that restores tensors and generators in place, and calls it on exit."""
        device = self.device
        generators = [torch.default_generator]
        if device.type == "cuda":
            generators.append(torch.cuda.default_generators[device.index])
        generator_states = [(generator, generator.get_state()) for generator in generators]
        copies = [(tensor, tensor.clone()) for tensor in self._get_state_tensors().values()]

        def restore_state() -> None:
            for tensor, value in copies:
                tensor.copy_(value)
            for generator, state in generator_states:
                generator.set_state(state)

        try:
            yield restore_state
        finally:
            restore_state()


def _join_stages(
    stages: list[graphs.Replay], all_reduce: Callable[[], None]
) -> Callable[[], Tensor]:
    if len(stages) == 1:
        return stages[0]
    compute_gradients, apply_gradients = stages

    def run_step() -> Tensor:
        loss = compute_gradients()
        all_reduce()
        apply_gradients()
        return loss

    return run_step
