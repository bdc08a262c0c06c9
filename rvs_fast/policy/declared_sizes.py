"""Checks the sizes that a policy file declares against the tensors that it holds."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Options that size a weight, so none can exceed the number of stored values.
_WEIGHT_OPTIONS = ("width", "depth", "components", "behaviours", "chunk", "flow_width", "couplings")
# Options that size a sampler's constants, which are not stored, so they have fixed limits.
_STEP_OPTIONS = ("chain_steps", "acting_steps")
_SAMPLE_OPTIONS = ("acting_chains", "candidates")
MAX_SAMPLER_STEPS = 100_000
MAX_SAMPLER_VALUES = 2**20  # Samples times action size, summed over the policies in a file.
MAX_ENCODER_INPUT_VALUES = 2**24

_SHAPE_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
_ALLOCATIONS_PER_VALUE = 2
_ALLOCATION_SLACK = 2**22
# Charged for each tensor, which bounds the time spent on a deep, narrow network.
_TENSOR_OVERHEAD = 512


def validate_declared_sizes(description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Reject sizes that `tensors` cannot account for, before anything is allocated from them.

    Args:
        description: A policy file's description, of any format.
        tensors: The file's tensors.

    Raises:
        ValueError: If a size exceeds the number of stored values, or a fixed limit.
    """
    value_count = sum(tensor.numel() for tensor in tensors.values())
    sampler_values = 0
    for policy_count, policy in enumerate(list_descriptions(description), start=1):
        if policy_count > len(tensors):
            raise ValueError(f"it declares more members than its {len(tensors)} tensors")
        spaces, options = policy["spaces"], policy["options"]
        sizes = {name: options.get(name) for name in _WEIGHT_OPTIONS}
        sizes |= {name: spaces[name] for name in ("action_dim", "num_actions")}
        sizes["encoder"] = max(options.get("encoder", ()), default=0)
        for name, size in sizes.items():
            _validate_size(name, size, value_count, "the number of values in its tensors")
        input_limit = MAX_ENCODER_INPUT_VALUES if policy["custom_encoder"] else value_count
        input_size = 1
        for size in (spaces["history"], *spaces["obs_shape"]):
            input_size *= int(size)
            _validate_size(
                "history * obs_shape", input_size, input_limit, "the limit for this file"
            )
        for name in _STEP_OPTIONS:
            _validate_size(name, options.get(name), MAX_SAMPLER_STEPS, "the limit")
        action_size = int(spaces["action_dim"] or spaces["num_actions"])
        for name in _SAMPLE_OPTIONS:
            sampler_values += max(0, int(options.get(name, 0)) * action_size)
            _validate_size(f"{name} * action size", sampler_values, MAX_SAMPLER_VALUES, "the limit")


def list_descriptions(description: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield `description` and those of its members, recursively."""
    yield description
    for member in description.get("members", ()):
        yield from list_descriptions(member)


class AllocationLimit(TorchFunctionMode):
    """Stops a constructor before it allocates much more than the file's tensors can fill.

    Sizes that are plausible one at a time can multiply, and an algorithm defined outside this
    package has size options of its own. This bounds both without knowing the architecture.
    """

    def __init__(self, tensors: dict[str, Tensor], has_custom_encoder: bool) -> None:
        super().__init__()
        self.value_count = sum(tensor.numel() for tensor in tensors.values())
        expected = self.value_count + _TENSOR_OVERHEAD * len(tensors)
        self.remaining = _ALLOCATIONS_PER_VALUE * expected + _ALLOCATION_SLACK
        self.remaining += MAX_ENCODER_INPUT_VALUES * has_custom_encoder

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if args and func in _SHAPE_FACTORIES:
            shape = args[0] if isinstance(args[0], Sequence) else args
            self.remaining -= math.prod(shape) + _TENSOR_OVERHEAD
            if self.remaining < 0:
                raise ValueError(
                    "it declares a network larger than the "
                    f"{self.value_count} values in its tensors"
                )
        return func(*args, **kwargs or {})


def _validate_size(name: str, size: Any, limit: int, limit_name: str) -> None:
    if size is not None and size > limit:
        raise ValueError(f"it declares {name} = {size}, which exceeds {limit}, {limit_name}")
