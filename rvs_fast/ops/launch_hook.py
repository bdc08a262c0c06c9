"""A per-thread hook through which every kernel launch passes."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol


class LaunchHook(Protocol):
    """Intercepts launches, and may repeat them later without the Python code around them.

    While a hook is installed, the ops therefore do not read tensor values on the host.
    """

    def run_launch(self, launch: Callable[[], Any], fields: Mapping[str, Any]) -> Any:
        """Call `launch`, which is bound to the kernel arguments `fields`, and return its result."""

    def notify_fallback(self, reason: str) -> None:
        """Handle `backend="auto"` replacing a C++ kernel with the reference. May raise."""


class _ThreadState(threading.local):
    hook: LaunchHook | None = None


thread_state = _ThreadState()


@contextmanager
def install_hook(hook: LaunchHook) -> Iterator[None]:
    """Route this thread's launches through `hook` inside a `with` block."""
    previous_hook, thread_state.hook = thread_state.hook, hook
    try:
        yield
    finally:
        thread_state.hook = previous_hook


def run_launch(launch: Callable[[], Any], fields: Mapping[str, Any]) -> Any:
    """Call `launch`, through this thread's hook if one is installed."""
    hook = thread_state.hook
    return launch() if hook is None else hook.run_launch(launch, fields)
