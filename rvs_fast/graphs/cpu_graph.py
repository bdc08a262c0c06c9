"""The CPU counterpart of a CUDA graph: a recorded sequence of kernel and ATen operator calls.

A replay repeats the calls on the same memory. It skips the Python between them, validation,
autograd and allocation, which dominate a small network's step. Results are bitwise identical.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from rvs_fast.graphs.guards import CaptureError
from rvs_fast.ops import native
from rvs_fast.ops.launch_hook import install_hook
from rvs_fast.ops.tensor_checks import NonFiniteError

_TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")
# The non-pointwise operators whose `out=` overload is safe. Others, such as mse_loss, may resize
# `out` to use it as scratch memory.
_OUT_VARIANT_ALLOWLIST = {
    *("_log_softmax", "_log_softmax_backward_data", "_softmax", "amax", "amin", "argmax", "argmin"),
    *("cat", "cumsum", "gather", "index_add", "index_select", "mean", "randint", "sum"),
    *("mse_loss_backward", "searchsorted", "stack", "zeros"),
}
_DATA_DEPENDENT_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def capture(function: Callable[[], Any], constants: Iterable[Tensor] = ()) -> Callable[[], Any]:
    """Run `function` and record its calls.

    Args:
        function: The function to capture.
        constants: Tensors that never change. Calls that depend only on them are not replayed.

    Returns:
        A function that replays the calls and returns the result of `function`, refilled in place.
        It raises `NonFiniteError` if a kernel detects a non-finite value.

    Raises:
        CaptureError: If `function` reads a tensor's value or falls back to a reference op.
    """
    recorder = GraphRecorder()
    with install_hook(recorder), recorder:
        result = function()
    calls = _fold_constants(recorder.calls, _get_storage_pointers(*constants))
    calls = _eliminate_dead_calls(calls, _get_storage_pointers(result))
    steps = [call.run for call in calls]

    def replay(_keep_alive: object = recorder.tensors) -> Any:
        for step in steps:
            if step() is False:
                raise NonFiniteError(
                    "A weight or a result is not finite. If training diverged, lower the "
                    "learning rate."
                )
        return result

    return replay


class Call(NamedTuple):
    """A recorded call.

    Attributes:
        run: Repeats the call.
        reads: The addresses of the storages that it reads.
        writes: The addresses of the storages that it writes.
        is_pure: Whether it only fills new memory, as a deterministic function of `reads`.
    """

    run: Callable[[], Any]
    reads: set[int]
    writes: set[int]
    is_pure: bool


class GraphRecorder(TorchDispatchMode):
    """Records ATen operators as a dispatch mode, and the project's kernels as a `LaunchHook`."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        # Keeps every tensor alive, so that an address identifies one storage.
        self.tensors: list[Any] = []
        self.uninitialized: set[int] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise the first operator imports Dynamo, which takes seconds.

    def run_launch(self, launch: Callable[[], Any], fields: Mapping[str, Any]) -> Any:
        """Record and run a kernel. It writes its uninitialized tensors, or any if there is none."""
        self.tensors.append(fields)
        storages = _get_storage_pointers(*fields.values())
        self.calls.append(Call(launch, storages, storages & self.uninitialized or storages, False))
        self.uninitialized -= storages
        with _disable_current_modes():  # A Triton launcher's own operators are part of the launch.
            return launch()

    def notify_fallback(self, reason: str) -> None:
        """Raise `CaptureError`, because a replay would skip the reference's finiteness checks."""
        raise CaptureError(f"the reference's finiteness checks cannot be replayed, and {reason}")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "rvs_fast":  # Record the operator's allocations and launches instead.
            with self:
                return getattr(native, op._opname)(*args)
        if _DATA_DEPENDENT_TAGS & {*op.tags} and op.overloadpacket is not torch.ops.aten.index:
            raise CaptureError(f"{op} reads a value")
        result = op(*args, **kwargs or {})
        if op.namespace != "profiler" and torch.Tag.inplace_view not in op.tags:
            detached = tree_map_only(Tensor, Tensor.detach, (args, kwargs or {}, result))
            self._add_operator(op, *detached)
        return result

    def _add_operator(self, op: Any, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        self.tensors.append((args, kwargs, result))
        name, schema = op._opname, op._schema
        reads, writes = _get_storage_pointers(args, kwargs), _get_storage_pointers(result)
        if schema.is_mutable:
            arguments = dict(zip((a.name for a in schema.arguments), args, strict=False)) | kwargs
            mutated = [arguments.get(a.name) for a in schema.arguments if a.is_write]
            writes = _get_storage_pointers(mutated)
            self.calls.append(Call(partial(op._op, *args, **kwargs), reads, writes, False))
            self.uninitialized -= writes
        elif "empty" in name:
            self.uninitialized |= writes
        elif not writes <= reads:  # Otherwise the result is a view.
            is_pure = torch.Tag.nondeterministic_seeded not in op.tags
            reads_only_shape = name.startswith("new_") or name.endswith("_like")
            run = _bind_output(result, op, args, kwargs)
            self.calls.append(Call(run, set() if reads_only_shape else reads, writes, is_pure))


def _bind_output(result: Any, op: Any, args: Any, kwargs: dict[str, Any]) -> Callable[[], Any]:
    """Return a function that repeats the operator's call, writing into `result`."""
    if op._opname in ("clone", "contiguous", "_to_copy"):
        return partial(result.copy_, args[0])
    if op._opname in ("new_zeros", "zeros_like"):
        return result.zero_
    if (out_variant := _find_out_variant(op)) is None:
        if isinstance(result, Tensor):
            return lambda: result.copy_(op._op(*args, **kwargs))
        return partial(_run_and_copy, result, op, *args, **kwargs)
    variant, input_names, output_names = out_variant
    outputs = tree_leaves(result)
    if torch.Tag.pointwise in op.tags and outputs[0].dtype == torch.float32 and outputs[0].is_cpu:
        # A Python scalar would be wrapped in a tensor, and converted, on every call.
        args = [
            torch.tensor(value, dtype=torch.float32)
            if isinstance(value, int | float) and str(formal.type) == "Tensor"
            else value
            for value, formal in zip(args, op._schema.arguments, strict=False)
        ]
    options = {name: value for name, value in kwargs.items() if name in input_names}
    options.update(zip(output_names, outputs, strict=True))
    function = variant._op
    if output_names == ["out"] and torch.Tag.generated not in variant.tags:
        # torch's own binding, where there is one, parses its arguments in half the time.
        function = getattr(torch._C._VariableFunctions, op._opname, function)
    return partial(function, *args, **options)


@cache
def _find_out_variant(op: Any) -> tuple[Any, list[str], list[str]] | None:
    """Return the `out=` overload of `op`, with the names of its inputs and outputs."""

    def get_signature(formals: list[Any]) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in formals if a.name not in _TENSOR_OPTIONS]

    if torch.Tag.pointwise not in op.tags and op._opname not in _OUT_VARIANT_ALLOWLIST:
        return None
    for overload in op.overloadpacket.overloads():
        variant = getattr(op.overloadpacket, overload)
        inputs = [a for a in variant._schema.arguments if not a.is_out]
        outputs = [a.name for a in variant._schema.arguments if a.is_out]
        if outputs and get_signature(inputs) == get_signature(op._schema.arguments):
            return variant, [a.name for a in inputs], outputs
    return None


def _run_and_copy(result: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
        if isinstance(old, Tensor):
            old.copy_(new)


def _fold_constants(calls: list[Call], constants: set[int]) -> list[Call]:
    """Remove the calls whose results are the same in every replay."""
    overwritten = {storage for call in calls if not call.is_pure for storage in call.writes}
    remaining_calls = []
    for call in calls:
        if call.is_pure and call.reads <= constants and not call.writes & overwritten:
            constants = constants | call.writes
        else:
            remaining_calls.append(call)
    return remaining_calls


def _eliminate_dead_calls(calls: list[Call], live_storages: set[int]) -> list[Call]:
    """Remove the pure calls whose results are neither in `live_storages` nor read later."""
    remaining_calls = []
    for call in reversed(calls):
        if not call.is_pure or call.writes & live_storages:
            live_storages = live_storages | call.reads
            remaining_calls.append(call)
    return remaining_calls[::-1]


def _get_storage_pointers(*trees: Any) -> set[int]:
    tensors = [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Tensor)]
    return {tensor.untyped_storage().data_ptr() for tensor in tensors} - {0}
