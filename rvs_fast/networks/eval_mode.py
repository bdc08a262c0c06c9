"""A thread-safe, temporary switch to evaluation mode."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import nn

_mode_lock = threading.RLock()
# A child forked while another thread held the lock would deadlock on it.
os.register_at_fork(
    before=_mode_lock.acquire, after_in_parent=_mode_lock.release, after_in_child=_mode_lock.release
)


@contextmanager
def evaluation_mode(module: nn.Module) -> Iterator[None]:
    """Disable dropout and batch-norm updates in `module`, then restore each submodule's mode.

    A lock serializes the callers, or one could restore training mode while another is running.
    """
    # A traced graph cannot hold a lock, and needs none: its mode is fixed when it is traced.
    with nullcontext() if torch.compiler.is_compiling() else _mode_lock:
        training_modules = [each for each in module.modules() if each.training]
        for each in training_modules:
            each.training = False
        try:
            yield
        finally:
            for each in training_modules:
                each.training = True
