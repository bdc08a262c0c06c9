"""The policy file: safetensors, with a JSON description and a checksum in its metadata.

A checkpoint is a policy file with more tensors, under "run/", and a "run" entry.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rvs_fast.filesystem import atomic_path
from rvs_fast.ops.tensor_checks import check_finite
from rvs_fast.policy.declared_sizes import validate_declared_sizes
from rvs_fast.policy.migrations import FORMAT_VERSION, MIGRATIONS

POLICY_FILE = "policy.safetensors"
RUN_PREFIX = "run/"
PathLike = str | os.PathLike[str]


def describe_policy(model: Any) -> dict[str, Any]:
    """Return everything but the tensors of a `Policy`, as it reads back from a file."""
    description = {
        "algorithm": model.name,
        "spaces": asdict(model.spaces),
        "options": asdict(model.config),
        "task": asdict(model.task),
        "custom_encoder": model.encoder is not None,
    }
    if (class_name := _get_external_class_name(type(model))) is not None:
        description["class"] = class_name
    if members := getattr(model, "members", ()):  # The policies in an UBER library.
        description["members"] = [describe_policy(member) for member in members]
    return json.loads(json.dumps(description))


def save_policy(
    model: nn.Module,
    path: PathLike,
    run: dict[str, Any] | None = None,
    run_tensors: dict[str, Tensor] | None = None,
) -> None:
    """Atomically write a policy file, or a checkpoint.

    Args:
        model: The `Policy`.
        path: The file to write.
        run: For a checkpoint, the training loop's JSON-serializable state.
        run_tensors: For a checkpoint, the training loop's tensors.

    Raises:
        ValueError: If a weight is not finite, or `load_policy` would reject the sizes.
    """
    from safetensors.torch import save

    tensors = model.state_dict() | {RUN_PREFIX + k: v for k, v in (run_tensors or {}).items()}
    # Copies, since safetensors rejects tied weights.
    tensors = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    check_finite(**{name: tensors[name] for name, _ in model.named_parameters()})
    description = json.dumps(describe_policy(model) | ({"run": run} if run else {}))
    try:
        validate_declared_sizes(describe_policy(model), tensors)
    except ValueError as error:
        raise ValueError(f"Cannot save {path}, since it would not load: {error}.") from None
    metadata = {
        "rvs_fast_format": str(FORMAT_VERSION),
        "description": description,
        "sha256": compute_checksum(description, tensors),
    }
    with atomic_path(path) as temporary_path:
        temporary_path.write_bytes(save(tensors, metadata))


def _get_external_class_name(policy_class: type) -> str | None:
    # FSDP and parametrizations replace an instance's class with one that torch generates.
    defined = next(
        each for each in policy_class.__mro__ if not each.__module__.startswith("torch.")
    )
    return None if defined.__module__.startswith("rvs_fast.") else defined.__name__


@contextmanager
def report_invalid_contents(path: Path) -> Iterator[None]:
    """Convert any error caused by the contents of `path` to a `ValueError` that names the file."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise ValueError(f"The contents of {path} do not fit the model: {error!s:.2000}") from error
    except ValueError as error:
        raise ValueError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error


def resolve_policy_path(path: PathLike) -> Path:
    """Return `path`, or the policy file in it if it is a run's output directory."""
    return Path(path) / POLICY_FILE if Path(path).is_dir() else Path(path)


def select_policy_tensors(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the policy's `state_dict` from the tensors of a policy file or a checkpoint."""
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(RUN_PREFIX)}


def read_file(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Read a file's description and tensors, verified and migrated to the current format.

    Raises:
        FileNotFoundError: If there is no file at `path`.
        ValueError: If the file is damaged, is not a policy, or has a newer format.
    """
    with _open_file(path) as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    if metadata.get("sha256") != compute_checksum(metadata.get("description", ""), tensors):
        raise ValueError(f"{path} is damaged: its checksum does not match. Copy it again.")
    with report_invalid_contents(path):
        description = json.loads(metadata["description"])
        validate_declared_sizes(description, tensors)
        for migrate in MIGRATIONS[int(metadata["rvs_fast_format"]) - 1 :]:
            migrate(description, tensors)
    return description, tensors


def read_description(path: Path) -> dict[str, Any]:
    """Read a file's description as stored, without its tensors, checksum or migrations."""
    with _open_file(path) as file, report_invalid_contents(path):
        return json.loads(file.metadata()["description"])


@contextmanager
def _open_file(path: Path) -> Iterator[Any]:
    from safetensors import SafetensorError, safe_open

    if not path.is_file():
        raise FileNotFoundError(f"There is no policy at {path}. Check the path.")
    try:
        with safe_open(path, "pt") as file:
            _check_version(path, (file.metadata() or {}).get("rvs_fast_format", ""))
            yield file
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a saved policy: {error}") from error


def compute_checksum(description: str, tensors: dict[str, Tensor]) -> str:
    """Compute the SHA-256 of `description` and of each tensor's name, dtype, shape and bytes."""
    digest = hashlib.sha256(description.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _check_version(path: Path, version: str) -> None:
    if not version.isdecimal():
        raise ValueError(f"{path} is a safetensors file, but not a policy saved by rvs_fast.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade rvs_fast."
        )
