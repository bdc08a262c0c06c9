"""Which modules may be captured, and the cache of each module's inference graphs."""

import inspect
import threading
from collections.abc import Callable, Hashable
from typing import Any, Self
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from rvs_fast.graphs import GraphGuard, get_hooks

MAX_CACHED_GRAPHS = 8  # Each graph keeps its memory.
# A capture costs as much as many calls, so a call signature must recur before it is captured.
CALLS_BEFORE_CAPTURE = 3
_MAX_COUNTED_KEYS = 256


class CapturableModule(nn.Module):
    """A module whose training step and inference may be replayed as graphs.

    Attributes:
        backend: "auto", "cpu", "triton" or "reference".
    """

    backend: str

    @property
    def device(self) -> torch.device:
        """The device of the weights."""
        return next(self.parameters()).device

    def get_captured_modules(self) -> list[nn.Module]:
        """Return the submodules that a captured step may run."""
        return list(self.modules())

    def supports_graph_capture(self) -> bool:
        """Return whether only this package's code runs, since a replay skips all Python.

        A subclass, a custom encoder, a hook, a patched method or the reference backend rules
        capture out.
        """
        # A ModuleList is defined by torch, but runs nothing.
        modules = [each for each in self.get_captured_modules() if type(each) is not nn.ModuleList]
        return (
            self.device.type in ("cpu", "cuda")
            and self.backend != "reference"
            and all(type(module).__module__.startswith("rvs_fast.") for module in modules)
            and not any(any(get_hooks(module)) for module in modules)
            and not any(inspect.isroutine(v) for module in modules for v in vars(module).values())
            and not any(
                p._backward_hooks or p._post_accumulate_grad_hooks for p in self.parameters()
            )
        )

    def get_constant_buffers(self) -> list[Tensor]:
        """Return the non-persistent buffers, which never change."""
        persistent = self.state_dict()
        return [tensor for name, tensor in self.named_buffers() if name not in persistent]

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        _caches.pop(self, None)  # Otherwise `.cpu()` would leave the graphs' memory on the GPU.
        return super()._apply(*args, **kwargs)


class GraphCache:
    """One module's inference graphs, by call signature. It holds no reference to the module.

    Attributes:
        graphs: The replay function for each signature, or None where capture failed.
        lock: Held during a replay or a capture, since graphs have fixed buffers.
    """

    def __init__(self, module: CapturableModule) -> None:
        self.guard, self.lock, self.device = GraphGuard(module), threading.Lock(), module.device
        self.graphs: dict[Hashable, Callable[[Any], Any] | None] = {}
        self._call_counts: dict[Hashable, int] = {}

    def record_call(self, key: Hashable) -> bool:
        """Count an eager call with the signature `key`, and return whether to capture it now."""
        if key in self.graphs:
            return False
        if len(self._call_counts) > _MAX_COUNTED_KEYS:
            self._call_counts.clear()
        self._call_counts[key] = self._call_counts.get(key, 0) + 1
        return self._call_counts[key] >= CALLS_BEFORE_CAPTURE

    def add_graph(self, key: Hashable, graph: Callable[[Any], Any] | None) -> None:
        """Store `graph`, evicting the oldest one if the cache is full."""
        if len(self.graphs) == MAX_CACHED_GRAPHS:
            self._call_counts.clear()
            del self.graphs[next(iter(self.graphs))]
        self.graphs[key] = graph


# Kept outside the modules, so that they can still be copied and pickled.
_caches: WeakKeyDictionary[CapturableModule, GraphCache] = WeakKeyDictionary()


def get_graph_cache(module: CapturableModule) -> GraphCache:
    """Return the cache of `module`, which is emptied whenever its guard detects a change."""
    cache = _caches.get(module)
    if cache is None or not cache.guard.is_current(module):
        cache = _caches[module] = GraphCache(module)
    return cache
