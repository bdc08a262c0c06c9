"""Exports a policy's greedy action as an ONNX graph, in the dataset's units."""

import copy
import json
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from rvs_fast.filesystem import atomic_path
from rvs_fast.networks.normalizers import ObservationScaler
from rvs_fast.policy.base import Policy
from rvs_fast.policy.serialization import describe_policy
from rvs_fast.validation import check_installed, check_type

_OPSET = 18


def export_onnx(
    model: Policy, path: str | os.PathLike[str], *, eta: float | None = None, **act_kwargs: Any
) -> None:
    """Write a graph from "observation", [batch, …], to "action", as `model.act` returns it.

    The input is float32, or float64 if a column's offset is too large for float32. A policy that
    executes chunks has a second output, "plan", as `model.plan` returns it.

    Args:
        model: The policy to export.
        path: The file to write, which is replaced atomically.
        eta: As in `act`. It is fixed in the graph.
        **act_kwargs: The algorithm's own arguments of `act`, also fixed.

    Raises:
        ValueError: If `act_kwargs` ask for sampling, a weight is not finite, or a custom encoder
            cannot be traced.
    """
    check_type(model, Policy, "load_policy")
    if "sample" in act_kwargs or "seed" in act_kwargs:
        raise ValueError("An exported policy is greedy, so sample and seed do not apply.")
    check_installed("onnxscript", "onnx")
    from onnx_ir.passes import common as passes
    from onnxscript import optimizer

    module = _GreedyPolicy(model, model.get_inverse_temperature(eta), act_kwargs).eval()
    scalers = [each for each in model.modules() if isinstance(each, ObservationScaler)]
    dtype = torch.float64 if any(scaler.needs_float64 for scaler in scalers) else torch.float32
    # Two rows, since the tracer specializes on a size of 1.
    example = (torch.zeros(2, *model.spaces.input_shape, dtype=dtype),)
    module(*example)  # Tracing skips the checks on values, such as of weights that are NaN.
    try:
        program = _trace(module, example)
    except RuntimeError as error:
        if all(each.encoder is None for each in model.modules() if isinstance(each, Policy)):
            raise
        raise ValueError(
            "The custom encoder cannot be exported. It must take a batch of any size, use only "
            f"operators that ONNX has, and not branch on a tensor's values. {error!s:.300}"
        ) from error
    # With no limit, the chain's noise becomes one constant however large it is.
    optimizer.optimize(program.model, input_size_limit=sys.maxsize, output_size_limit=sys.maxsize)
    # Unused constants inside the loop would be missed, and onnxruntime would warn of them.
    passes.LiftSubgraphInitializersToMainGraphPass()(program.model)
    passes.RemoveUnusedNodesPass()(program.model)
    # The metadata contains stack traces with local paths.
    passes.ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props["rvs_fast"] = json.dumps(describe_policy(model))
    with atomic_path(path) as temporary_path:
        program.save(temporary_path, external_data=False)


class _GreedyPolicy(nn.Module):
    """Its `forward` acts greedily. It copies the policy, so the caller's is unchanged."""

    def __init__(self, model: Policy, tilt: float | None, act_kwargs: dict[str, Any]) -> None:
        super().__init__()
        self.policy, self.tilt, self.act_kwargs = copy.deepcopy(model).cpu(), tilt, act_kwargs
        self.has_plan = model.steps_per_decision > 1
        for each in self.policy.modules():  # An UBER library contains other policies.
            if isinstance(each, Policy):
                each.backend = "reference"

    def forward(self, observation: Tensor) -> tuple[Tensor, ...]:
        """Return the actions, and for a policy that executes chunks also the plans."""
        act_kwargs = self.act_kwargs | ({"whole_chunk": True} if self.has_plan else {})
        actions = self.policy.compute_environment_actions(
            observation, self.tilt, None, **act_kwargs
        )
        return (actions[:, 0], actions) if self.has_plan else (actions,)


def _trace(module: _GreedyPolicy, example: tuple[Tensor]) -> "torch.onnx.ONNXProgram":
    shapes = ({0: torch.export.Dim("batch")},)
    with _silence_exporter():
        # Traced here, because the exporter's fallbacks would hide the cause of a failure.
        program = torch.onnx.export(
            torch.export.export(module, example, dynamic_shapes=shapes, strict=False),
            input_names=["observation"],
            output_names=["action", "plan"] if module.has_plan else ["action"],
            dynamic_shapes=shapes,
            opset_version=_OPSET,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    return program


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """Suppress messages about torchvision and deprecations, which no caller can act on."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            yield
    finally:
        logger.setLevel(level)
