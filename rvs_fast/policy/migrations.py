"""Migrations of saved files. Each converts a description and its tensors to the next format."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from rvs_fast.networks.normalizers import NO_LIMIT, loses_precision_in_float32

Tensors = dict[str, Tensor]
# Format 2's tensor names and their replacements, relative to each policy in a file.
_RENAMED_TENSORS = {
    "observation_scaler.deviation": "observation_scaler.std",
    "value_scaler.deviation": "value_scaler.std",
    "action_scaler.centre": "action_scaler.center",
    "return_scaler.centre": "return_scaler.center",
    "td3.unit": "td3.value_scaler.std",
    "td3.offset": "td3.value_scaler.mean",
    "td3.has_begun": "td3.is_initialized",
    "slow.unit": "slow.offset_scale",
    "fast.unit": "fast.offset_scale",
    "lowest_kept": "min_selected_label",
    "data_tilt": "default_inverse_temperature",
    "run/explorer/records": "run/explorer/mean_returns",
    "run/explorer/played": "run/explorer/episode_counts",
    "run/replay/left": "run/replay/remaining_steps",
}
_PREPROCESSOR_MEMBERS = ("observation_scaler", "action_scaler", "return_scaler", "calibrated")


def _migrate_format_1(description: dict[str, Any], tensors: Tensors, prefix: str = "") -> None:
    """UBER had no leader, and its critic's outputs were not normalized."""
    members = description.get("members", ())
    for index, member in enumerate(members):
        _migrate_format_1(member, tensors, f"{prefix}members.{index}.")
    if description["algorithm"] != "uber":
        return
    q, target = (tensors[f"{prefix}td3.{name}.0.weight0"] for name in ("q", "target_q.copy"))
    tensors[f"{prefix}leader"] = torch.tensor(-1)
    tensors[f"{prefix}td3.offset"] = torch.tensor(0.0)
    tensors[f"{prefix}td3.unit"] = torch.tensor(1.0)
    tensors[f"{prefix}td3.has_begun"] = torch.tensor(not q.equal(target))
    if "run/episodes" in tensors and not prefix:
        candidate_count = description["options"]["behaviours"] + len(members) + 1
        tensors["run/explorer/records"] = torch.zeros(candidate_count, dtype=torch.float64)
        tensors["run/explorer/played"] = torch.zeros(candidate_count, dtype=torch.int64)


def _migrate_format_2(description: dict[str, Any], tensors: Tensors, prefix: str = "") -> None:
    """Observations were never clipped, and no scaler changed after calibration.

    The description has no `action_space`, since actions were returned as they are encoded.
    """
    for index, member in enumerate(description.get("members", ())):
        _migrate_format_2(member, tensors, f"{prefix}members.{index}.")
    # Spelled out, because the constructor's default rejects counts that format 2 allowed.
    if (count := description["spaces"]["num_actions"]) is not None:
        description["spaces"]["action_space"] = dict(
            kind="Discrete", shape=[], counts=[count], starts=[0], dtype="int64"
        )
    scaler = f"{prefix}observation_scaler."
    mean, std = tensors[f"{scaler}mean"], tensors[f"{scaler}deviation"]
    tensors[f"{scaler}mean_residual"] = torch.zeros_like(mean)
    tensors[f"{scaler}lower_limit"] = torch.full_like(mean, -NO_LIMIT)
    tensors[f"{scaler}upper_limit"] = torch.full_like(mean, NO_LIMIT)
    tensors[f"{scaler}imputation_limit"] = torch.full_like(mean, NO_LIMIT)
    # A standard deviation of exactly 1 marks a constant column.
    is_imprecise = loses_precision_in_float32(mean.double().numpy(), std.double().numpy())
    tensors[f"{scaler}needs_float64"] = (torch.as_tensor(is_imprecise) & (std != 1)).any()
    # The file does not say who set `action_bounds`, and a caller's bounds must hold.
    tensors[f"{prefix}preprocessor.has_dataset_bounds"] = torch.tensor(False)
    if description["algorithm"] == "lpd":
        action_low = tensors[f"{prefix}action_scaler.low"]
        tensors[f"{prefix}flow_scale"] = torch.ones_like(action_low)
        tensors[f"{prefix}flow_shift"] = torch.zeros_like(action_low)
    for name in [name for name in tensors if name.startswith(prefix)]:
        new_name = _RENAMED_TENSORS.get(name.removeprefix(prefix), name.removeprefix(prefix))
        if new_name.partition(".")[0] in _PREPROCESSOR_MEMBERS:
            new_name = f"preprocessor.{new_name}"
        tensors[prefix + new_name] = tensors.pop(name)


MIGRATIONS: list[Callable[[dict[str, Any], Tensors], None]] = [_migrate_format_1, _migrate_format_2]
FORMAT_VERSION = len(MIGRATIONS) + 1
