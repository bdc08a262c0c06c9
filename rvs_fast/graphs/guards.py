"""The conditions under which a graph is valid, and the fallback to eager execution."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import getitem, is_
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from rvs_fast.ops import cpu, gpu


class CaptureError(Exception):
    """The function does something that a graph cannot replay."""


class ReplayMismatchError(RuntimeError):
    """A graph's first replay differs from eager execution."""


def check_replay(
    actual: Mapping[str, Tensor], expected: Mapping[str, Tensor], tolerance: float = 0.0
) -> None:
    """Compare a replay's results with those of eager execution on the same inputs.

    Args:
        actual: The replay's tensors, by name.
        expected: The eager tensors, under the same names.
        tolerance: The largest norm of a tensor's error, relative to its expected norm.

    Raises:
        ReplayMismatchError: If a tensor differs in shape, dtype or value. NaN equals NaN.
    """
    for name, reference in expected.items():
        result = actual[name]
        if (result.shape, result.dtype) == (reference.shape, reference.dtype):
            if torch.allclose(result, reference, rtol=0, atol=0, equal_nan=True):
                continue
            error = (result.double() - reference.double()).norm()
            if error < tolerance * reference.double().norm():
                continue
        raise ReplayMismatchError(f"the first replay differs from eager execution in {name}")


@contextmanager
def fall_back_to_eager(activity: str, warn_if_unsupported: bool) -> Iterator[None]:
    """Suppress any failure to capture or validate a graph, so that the caller runs eagerly.

    Args:
        activity: The subject of the warning, such as "Training".
        warn_if_unsupported: Whether to warn of `CaptureError`. Other errors always warn.
    """
    try:
        yield
    except Exception as error:  # torch, Triton and the driver raise many types.
        if warn_if_unsupported or not isinstance(error, CaptureError):
            warnings.warn(
                f"{activity} without a graph, which is slower: {type(error).__name__}: {error}. "
                "Pass use_graph=False to skip the capture.",
                stacklevel=4,
            )


def get_capture_settings(device: torch.device) -> tuple[object, ...]:
    """Return the process-wide settings that a graph on `device` is valid for."""
    # Replays are ordered only within a stream, so streams must not share a graph's buffers.
    is_cuda = device.type == "cuda"
    settings = (torch.accelerator.current_stream(device.index),) if is_cuda else cpu.get_settings()
    return *settings, gpu.get_precision()


class GraphGuard:
    """A snapshot of what a graph assumes of a module: attributes, hooks and tensor addresses.

    It holds the tensors' memory, so that no address is reused, but no reference to the module.

    Args:
        module: The module, in the state that is captured.
    """

    def __init__(self, module: nn.Module) -> None:
        submodules = list(module.modules())
        tables: list[dict[Any, Any]] = [t for m in submodules for t in (m._parameters, m._buffers)]
        # Parallel flat lists here and below, because `is_current` runs before every replay.
        slots = [(table, name) for table in tables for name in table if table[name] is not None]
        self.tensor_tables, self.tensor_names = [t for t, _ in slots], [name for _, name in slots]
        self.tensors = [table[name].detach() for table, name in slots]
        self.addresses = [tensor.data_ptr() for tensor in self.tensors]
        tables = [table for m in submodules for table in get_hooks(m)]
        tables += [m._modules for m in submodules]
        # Most are empty, and testing for that is several times cheaper than a comparison.
        self.empty_tables = list({id(table): table for table in tables if not table}.values())
        self.tables = [table for table in tables if table]
        self.table_copies = [table.copy() for table in self.tables]
        self.root_attributes = _get_plain_attributes(module)
        self.namespaces = [vars(m) for m in submodules[1:]]
        slots = [(vars(m), name) for m in submodules[1:] for name in _get_plain_attributes(m)]
        self.owners, self.names = [owner for owner, _ in slots], [name for _, name in slots]
        self.values = list(map(dict.get, self.owners, self.names))
        self.attribute_count = sum(map(len, self.namespaces), len(vars(module)))

    def is_current(self, module: nn.Module) -> bool:
        """Return whether `module` and its submodules still match the snapshot."""
        root, root_attributes = vars(module), self.root_attributes
        tensors = map(getitem, self.tensor_tables, self.tensor_names)
        try:
            return (
                list(map(Tensor.data_ptr, tensors)) == self.addresses
                and not any(self.empty_tables)
                and self.tables == self.table_copies
                and sum(map(len, self.namespaces), len(root)) == self.attribute_count
                and all(map(is_, map(root.get, root_attributes), root_attributes.values()))
                and all(map(is_, map(dict.get, self.owners, self.names), self.values))
            )
        except (KeyError, TypeError):  # A tensor was deleted or set to None.
            return False


def get_hooks(module: nn.Module) -> tuple[dict[int, Any], ...]:
    """Return the hook dictionaries that a call to `module` runs: its own and the global ones."""
    return (
        module._forward_pre_hooks,
        module._forward_hooks,
        module._backward_pre_hooks,
        module._backward_hooks,
        torch_module._global_forward_pre_hooks,
        torch_module._global_forward_hooks,
        torch_module._global_backward_pre_hooks,
        torch_module._global_backward_hooks,
    )


def _get_plain_attributes(module: nn.Module) -> dict[str, Any]:
    return {
        name: value
        for name, value in vars(module).items()
        if name not in ("training", "_is_full_backward_hook") and not isinstance(value, dict | set)
    }
