"""Greedy acting by graph replay, since Python and kernel launches dominate a small model's latency.

Graphs read the weights in place, so training and `load_state_dict` need no new capture.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rvs_fast import graphs
from rvs_fast.graphs.module import get_graph_cache
from rvs_fast.ops.gpu import is_gpu
from rvs_fast.ops.tensor_checks import NonFiniteError
from rvs_fast.policy.conversion import convert_to_tensor
from rvs_fast.policy.finiteness import has_invalid_values
from rvs_fast.policy.trainable import TrainableModel

ActFunction = Callable[[Any], Any]

# A larger batch gains little from a graph, which would keep its memory.
MAX_CPU_ROWS, MAX_GPU_ROWS = 256, 1024
_SCALAR_TYPES = (type(None), bool, int, float, str)


def act_with_graph(
    model: TrainableModel,
    act_eagerly: ActFunction,
    observation: Any,
    tilt: float | None,
    act_kwargs: dict[str, Any],
) -> Any:
    """Compute `act_eagerly(observation)`, by replaying a graph if this call signature recurs.

    Args:
        model: The model that `act_eagerly` runs.
        act_eagerly: Computes greedy actions, with `tilt` and `act_kwargs` bound.
        observation: One flattened observation or a batch.
        tilt: The inverse temperature, which a graph freezes.
        act_kwargs: The algorithm's keyword arguments, which a graph freezes.

    Returns:
        The result of `act_eagerly`, bit for bit.
    """
    if (
        torch.compiler.is_compiling()
        or type(observation) not in (np.ndarray, Tensor)
        or (act_kwargs and not all(isinstance(v, _SCALAR_TYPES) for v in act_kwargs.values()))
    ):
        return act_eagerly(observation)
    cache = get_graph_cache(model)
    is_capturing = cache.device.type == "cuda" and torch.cuda.is_current_stream_capturing()
    # A thread that finds the graphs in use runs eagerly instead of waiting.
    if is_capturing or not cache.lock.acquire(blocking=False):
        return act_eagerly(observation)
    try:
        input_device = observation.device if type(observation) is Tensor else None
        settings = graphs.get_capture_settings(cache.device)
        key = (
            observation.shape,
            observation.dtype,
            input_device,
            settings,
            tilt,
            *act_kwargs.items(),
        )
        if (graph := cache.graphs.get(key)) is not None:
            try:
                return graph(observation)
            except NonFiniteError:  # The eager call names the cause.
                pass
        action = act_eagerly(observation)
        if cache.record_call(key) and graphs.get_capture_blocker(cache.device) is None:
            cache.add_graph(key, _capture_graph(model, act_eagerly, observation, action))
        return action
    finally:
        cache.lock.release()


class _TensorGraph:
    def __init__(self, buffer: Tensor, replay: Callable[[], Tensor]) -> None:
        self.buffer, self.replay = buffer, replay

    def __call__(self, observation: Tensor) -> Tensor:
        self.buffer.copy_(observation.detach())
        return self.replay().clone()


class _ArrayGraph:
    """Takes and returns NumPy. On a GPU, the graph includes the copies from and to the host."""

    def __init__(
        self, source: Tensor, buffer: Tensor, target: Tensor, replay: Callable[[], Tensor]
    ) -> None:
        self.source, self.target, self.replay = source.numpy(), target.numpy(), replay
        self.buffer = buffer  # The graph reads it, but does not keep it alive.
        self.is_gpu = is_gpu(buffer.device)
        self.stream = torch.cuda.current_stream(buffer.device) if buffer.is_cuda else None

    def __call__(self, observation: np.ndarray) -> Any:
        self.source[...] = observation
        self.replay()
        if self.is_gpu:
            is_finite = np.isfinite(observation).all()  # Overlaps with the GPU's work.
            if self.stream is not None:
                self.stream.synchronize()
            if not is_finite or has_invalid_values(self.target):
                raise NonFiniteError("The observation or a weight is NaN or infinite.")
        return self.target.copy()[()]


def _capture_graph(
    model: TrainableModel, act_eagerly: ActFunction, observation: Any, action: Any
) -> ActFunction | None:
    """Return a graph whose first replay reproduces the eager `action`, or None."""
    row_count = len(model.preprocessor.convert_to_batch(observation)[0])
    max_rows = MAX_GPU_ROWS if is_gpu(model.device) else MAX_CPU_ROWS
    if not (0 < row_count <= max_rows and model.supports_graph_capture()):
        return None
    with graphs.fall_back_to_eager("Acting", warn_if_unsupported=False):
        # Buffers created under inference_mode could not be written outside it.
        with torch.inference_mode(False):
            graph = _build_graph(model, act_eagerly, observation, action)
        actual, expected = ({"action": torch.as_tensor(a)} for a in (graph(observation), action))
        graphs.check_replay(actual, expected)
        return graph
    return None


def _build_graph(
    model: TrainableModel, act_eagerly: ActFunction, observation: Any, action: Any
) -> ActFunction:
    example = convert_to_tensor(observation, "observations", model.device)
    # Every element differs from `observation`, so a graph that freezes its input fails the check.
    buffer = (example == 0).to(example.dtype).contiguous()

    def act_on_buffer() -> Tensor:
        return act_eagerly(buffer)

    def capture(function: Callable[[], Tensor]) -> Callable[[], Tensor]:
        return graphs.capture(function, model.device, model.get_constant_buffers())

    graphs.warm_up(act_on_buffer, model.device)
    if type(observation) is Tensor:
        return _TensorGraph(buffer, capture(act_on_buffer))
    if not buffer.is_cuda:
        replay = capture(act_on_buffer)
        return _ArrayGraph(buffer, buffer, replay(), replay)
    source, target = (tensor.cpu().pin_memory() for tensor in (buffer, torch.tensor(action)))

    def act_with_host_copies() -> Tensor:
        buffer.copy_(source, non_blocking=True)
        return target.copy_(act_on_buffer(), non_blocking=True)

    return _ArrayGraph(source, buffer, target, capture(act_with_host_copies))
