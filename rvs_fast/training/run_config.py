"""The configuration that determines a run, and its comparison with a checkpoint's on resume."""

import json
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from rvs_fast.data.dataset import Dataset
from rvs_fast.policy import serialization
from rvs_fast.policy.base import Policy
from rvs_fast.policy.online_policy import OnlinePolicy
from rvs_fast.validation import find_config_differences

if TYPE_CHECKING:
    import gymnasium as gym

# `mode_radius` affects only greedy actions. The others only give `steps` its default.
_UNCOMPARED_OPTIONS = ("mode_radius", "training_steps", "most_epochs", "online_steps")
# Returns are comparable, and `best.safetensors` is valid, only if these are unchanged. They do not
# affect the weights, so a resumed run may start or stop evaluating.
_EVALUATION_KEYS = ("eval_env", "eval_episodes")


def build_run_config(model: Policy, data: Dataset | None, **settings: Any) -> dict[str, Any]:
    """Collect the options and settings that must be unchanged for a run to resume.

    Args:
        model: The policy being trained.
        data: The training episodes, which are stored as a checksum.
        **settings: The training loop's own arguments.

    Returns:
        A flat dictionary, as it reads back from JSON.
    """
    description = serialization.describe_policy(model)
    config = {
        "algorithm": model.name,
        "class": description.get("class"),
        "online": False,
        "members": [member["algorithm"] for member in description.get("members", ())],
        "custom_encoder": description["custom_encoder"],
        **description["spaces"],
        **{k: v for k, v in description["options"].items() if k not in _UNCOMPARED_OPTIONS},
    }
    if model.supports_inference_tilt:
        del config["eta"]
    if model.encoder is not None:
        parameters = model.encoder.named_parameters()
        config["frozen_parameters"] = [name for name, p in parameters if not p.requires_grad]
    config |= settings | {"data": compute_data_checksum(model, data)}
    return json.loads(json.dumps(config, default=_convert_to_json))


def compute_data_checksum(model: Policy, data: Dataset | None) -> int:
    """Compute the CRC-32 of the arrays of `data` that `model` trains on."""
    checksum = 0
    for name in (*model.source_fields, "episode_ends"):
        if (array := getattr(data, name, None)) is not None:
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def describe_environment(env: "gym.Env") -> dict[str, Any] | None:
    """Return the id, time limit and arguments of `env`, or None if it has no spec."""
    if (spec := env.spec) is None:
        return None
    kwargs = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    return {"id": spec.id, "max_episode_steps": spec.max_episode_steps, "kwargs": kwargs}


def find_checkpoint_differences(
    config: dict[str, Any], model: Policy, description: dict[str, Any], tensors: dict[str, Tensor]
) -> Iterator[str]:
    """Compare a requested run with a checkpoint.

    Args:
        config: The result of `build_run_config` for `model`.
        model: The policy that the checkpoint would be loaded into.
        description: The checkpoint's description.
        tensors: The checkpoint's tensors.

    Yields:
        Phrases that complete "The run was started with ...".
    """
    saved_config = {"online": False, "members": []} | description["run"]["identity"]
    requested = {
        name: value
        for name, value in config.items()
        if name not in _EVALUATION_KEYS or None not in (value, saved_config.get(name))
    }
    checksum = requested.pop("data")
    yield from find_config_differences(saved_config, requested)
    if saved_config.get("data", checksum) != checksum:
        yield "other data"

    # Restoring would silently replace these inputs of the run with the checkpoint's.
    members = serialization.describe_policy(model).get("members", ())
    saved_members = description.get("members", ())
    for index, (member, saved) in enumerate(zip(members, saved_members, strict=False)):
        for difference in find_config_differences(saved["options"], member["options"]):
            yield f"{difference}, in added policy {index}"
    fixed = model.get_fixed_tensors() if isinstance(model, OnlinePolicy) else {}
    for name in config.get("frozen_parameters", ()):
        fixed[f"encoder.{name}"] = model.get_parameter(f"encoder.{name}")
    for name, tensor in fixed.items():
        if name not in tensors or not tensors[name].equal(tensor.to(tensors[name])):
            yield _describe_tensor_difference(name, tensors.get(name), tensor)


def _describe_tensor_difference(name: str, saved: Tensor | None, requested: Tensor) -> str:
    if name.startswith("members."):
        return f"a different added policy {name.split('.')[1]} (tensor {name} differs)"
    if saved is None or name.startswith("encoder."):
        return f"different values of the frozen tensor {name}"
    saved_text, requested_text = (
        np.array2string(tensor.cpu().numpy(), separator=", ", max_line_width=2**20)
        for tensor in (saved, requested)
    )
    return f"{name}={saved_text}, not {requested_text}"


def _convert_to_json(value: Any) -> Any:
    """An arbitrary object, such as an environment's argument, is identified by its type."""
    is_array = isinstance(value, np.ndarray | np.generic | Tensor)
    return value.tolist() if is_array else type(value).__name__
