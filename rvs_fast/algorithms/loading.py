"""Constructs a policy from a saved file."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from rvs_fast.algorithms import get_algorithm_class
from rvs_fast.ops.tensor_checks import check_finite
from rvs_fast.policy.base import Policy
from rvs_fast.policy.declared_sizes import AllocationLimit, list_descriptions
from rvs_fast.policy.serialization import (
    PathLike,
    read_file,
    report_invalid_contents,
    resolve_policy_path,
    select_policy_tensors,
)
from rvs_fast.policy.spaces import EnvMetadata


def load_policy(
    path: PathLike,
    *,
    encoder: nn.Module | None = None,
    backend: str = "auto",
    device: str | torch.device = "cpu",
    policy_class: type[Policy] | Sequence[type[Policy]] = (),
) -> Policy:
    """Open a saved policy. No code in the file is run, and nothing that it names is imported.

    Args:
        path: A policy file, a checkpoint, or a run's output directory.
        encoder: For a policy with a custom encoder, a module of the same structure. It receives
            the saved weights.
        backend: "auto", "cpu", "triton" or "reference".
        device: The device of the returned policy.
        policy_class: The class to construct, for a subclass or an algorithm defined outside this
            package. Its `name` must be the saved algorithm's. For a library whose members have
            such classes, a list, which is matched to the saved class names.

    Returns:
        The policy, in evaluation mode.

    Raises:
        FileNotFoundError: If there is no policy at `path`.
        ValueError: If the file is corrupt, its description does not match its tensors, or it
            needs an `encoder` or a `policy_class` that was not given.
    """
    path = resolve_policy_path(path)
    description, tensors = read_file(path)
    tensors = select_policy_tensors(tensors)
    with report_invalid_contents(path):
        has_encoder = any(each["custom_encoder"] for each in list_descriptions(description))
        if has_encoder != isinstance(encoder, nn.Module):
            raise ValueError(
                "it has a custom encoder. Pass a module like it: load_policy(path, encoder=…)"
                if has_encoder
                else "it has no custom encoder, so encoder= does not apply"
            )
        classes = _resolve_classes(description, policy_class)
        with torch.random.fork_rng(devices=[]), AllocationLimit(tensors, has_encoder):
            model = _build_policy(description, classes, encoder, backend)
        model.load_state_dict(tensors)
    check_finite(**dict(model.named_parameters()))
    return model.to(device).eval()


def _build_policy(
    description: dict[str, Any],
    classes: Iterator[type[Policy]],
    encoder: nn.Module | None,
    backend: str,
) -> Policy:
    arguments = description["spaces"] | description["options"] | {"backend": backend}
    if description["custom_encoder"]:
        arguments["encoder"] = encoder
    model: Any = next(classes)(arguments.pop("obs_shape"), **arguments)
    model.task = EnvMetadata(**description["task"])
    for member in description.get("members", ()):
        model.add(_build_policy(member, classes, encoder, backend))
    return model


def _resolve_classes(
    description: dict[str, Any], policy_class: type[Policy] | Sequence[type[Policy]]
) -> Iterator[type[Policy]]:
    """Return the class of each policy, in the order of `list_descriptions`."""
    candidates = list(policy_class) if isinstance(policy_class, Sequence) else [policy_class]
    if not all(isinstance(each, type) and issubclass(each, Policy) for each in candidates):
        raise ValueError(f"policy_class takes subclasses of Policy, not {policy_class!r:.80}")
    classes_by_name = {(each.name, each.__name__): each for each in candidates}
    classes = []
    for policy in list_descriptions(description):
        algorithm, class_name = policy["algorithm"], policy.get("class")
        if (
            policy is description
            and isinstance(policy_class, type)
            and candidates[0].name == algorithm
        ):
            classes.append(candidates[0])
        elif class_name is None:
            classes.append(get_algorithm_class(algorithm))
        elif (algorithm, class_name) in classes_by_name:
            classes.append(classes_by_name[algorithm, class_name])
        else:
            raise ValueError(
                f"it holds a policy of class {class_name}, which rvs_fast does not define. "
                f"Pass that class: load_policy(path, policy_class={class_name})"
            )
    if isinstance(policy_class, type) and policy_class not in classes:
        raise ValueError(
            f"it holds the algorithm {description['algorithm']!r}, but policy_class="
            f"{policy_class.__name__} implements {policy_class.name!r}"
        )
    return iter(classes)
