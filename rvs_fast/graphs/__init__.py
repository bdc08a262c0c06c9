"""Graph capture and replay: a CUDA graph on a GPU, and a recorded call sequence on a CPU.

A graph is only an optimization. Callers build one inside `fall_back_to_eager`, and use it only
after `check_replay` has compared its first replay with eager execution. No other package uses
private torch APIs.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch

from rvs_fast.graphs import cpu_graph, cuda_graph
from rvs_fast.graphs.cuda_graph import get_capture_blocker as get_capture_blocker
from rvs_fast.graphs.cuda_graph import warm_up as warm_up
from rvs_fast.graphs.guards import CaptureError as CaptureError
from rvs_fast.graphs.guards import GraphGuard as GraphGuard
from rvs_fast.graphs.guards import check_replay as check_replay
from rvs_fast.graphs.guards import fall_back_to_eager as fall_back_to_eager
from rvs_fast.graphs.guards import get_capture_settings as get_capture_settings
from rvs_fast.graphs.guards import get_hooks as get_hooks

Replay = Callable[[], Any]


def capture(
    function: Callable[[], Any], device: torch.device, constants: Iterable[torch.Tensor] = ()
) -> Replay:
    """Capture `function`. On a CPU, this also runs it.

    Args:
        function: The function to capture. The caller keeps alive every tensor that it reads.
        device: The device that it runs on.
        constants: Tensors that never change. A CPU graph skips what depends only on them.

    Returns:
        A function that replays the graph and returns the result of `function`, refilled in place.

    Raises:
        CaptureError: If `function` does something that a graph cannot replay.
    """
    if device.type == "cpu":
        return cpu_graph.capture(function, constants)
    return cuda_graph.capture(function, device)
