"""Provable data sharing (PDS; Hu et al., 2023): pessimistic rewards for unlabeled datasets."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import torch

from rvs_fast.data.dataset import Dataset
from rvs_fast.data.transforms import check_compatible, concatenate_datasets, replace_rewards
from rvs_fast.relabeling.reward_ensemble import RewardEnsemble
from rvs_fast.training.distributed import DistributedContext
from rvs_fast.training.offline import OfflineTrainer
from rvs_fast.validation import check_count, check_optional_counts, check_type

METHODS = ("pds", "mean", "floor", "true", "none")
_BATCH_SIZE = 256


def share_data(
    labeled: Dataset,
    unlabeled: Dataset | Sequence[Dataset],
    *,
    method: str = "pds",
    pessimism: float = 25.0,
    floor: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    progress: bool = True,
    **options: Any,
) -> Dataset:
    """Estimate rewards for datasets that have none, and append them to a labeled dataset.

    PDS trains an ensemble of reward networks f on `labeled`, and assigns max(min f − k·std f,
    floor). For each dataset, k = pessimism · max(μ − mean min f, 0) / |μ|, where μ is the mean
    labeled reward.

    Args:
        labeled: Episodes with actions and rewards.
        unlabeled: One or more datasets of the same task, with actions.
        method: "pds", or a baseline: the ensemble's "mean", the "floor" everywhere, the datasets'
            "true" rewards, or "none", which shares nothing. Only "true" reads their rewards.
        pessimism: The scale of k.
        floor: The lowest estimate; by default, the minimum of 0 and the labeled rewards.
        steps: The ensemble's training steps; by default, 3 epochs but at least 400.
        seed: Fixes the ensemble's weights and batches.
        device: The device to train on.
        progress: Show a progress bar.
        **options: Options of the ensemble, such as `width` and `members`.

    Returns:
        The episodes of `labeled`, followed by those of each unlabeled dataset.

    Raises:
        ValueError: If an argument is invalid, or the datasets are incompatible or lack a field.
    """
    others: list[Any] = list(unlabeled) if isinstance(unlabeled, list | tuple) else [unlabeled]
    _validate_arguments(labeled, others, method, pessimism, floor)
    check_optional_counts(steps=steps)
    check_count(seed, "seed", minimum=0)
    labeled_rewards = labeled.clipped_rewards
    assert labeled_rewards is not None
    floor = min(0.0, labeled_rewards.min()) if floor is None else floor
    if method == "none":
        return labeled
    if method == "true":
        return concatenate_datasets([labeled, *others])
    if method == "floor":
        rewards = [np.full(len(other), floor) for other in others]
    else:
        widest = max([labeled, *others], key=lambda data: data.num_actions or 0)
        action_fields: Any = dict(num_actions=widest.num_actions, action_space=widest.action_space)
        reward_dataset = replace(labeled, **action_fields).relabel(returns=labeled_rewards)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            ensemble = RewardEnsemble(reward_dataset, **options).to(device)
        steps = steps or ensemble.config.compute_step_count(len(labeled), _BATCH_SIZE)
        context, rate = DistributedContext(ensemble.device), ensemble.config.learning_rate
        trainer = OfflineTrainer(ensemble, reward_dataset, context, steps, _BATCH_SIZE, rate, seed)
        trainer.train(progress)
        estimate = partial(_apply_pessimism, labeled_rewards.mean(), pessimism, floor)
        predictions = map(ensemble.predict_rewards, others)
        rewards = [each.mean(1) if method == "mean" else estimate(each) for each in predictions]
    return concatenate_datasets([labeled, *map(replace_rewards, others, rewards)])


def _apply_pessimism(mean: float, pessimism: float, floor: float, predictions: Any) -> np.ndarray:
    minimum = predictions.min(1)
    k = pessimism * max(mean - minimum.mean(), 0) / (abs(mean) + 1e-8)
    return np.maximum(minimum - k * predictions.std(1), floor)


def _validate_arguments(
    labeled: Any, others: list[Any], method: str, pessimism: Any, floor: Any
) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}.")
    if not isinstance(pessimism, Real) or not 0 <= float(pessimism) < math.inf:
        raise ValueError(f"pessimism must be finite and not negative, not {pessimism!r}.")
    if floor is not None and not (isinstance(floor, Real) and math.isfinite(floor)):
        raise ValueError(f"floor must be a finite number, not {floor!r}.")
    if not others:
        raise ValueError("unlabeled is empty. Pass at least one dataset.")
    for dataset in labeled, *others:
        check_type(dataset, Dataset, "load_dataset")
        if dataset.actions is None:
            raise ValueError(f"{dataset.name} has no actions, and a reward depends on the action.")
        if dataset.rewards is None and dataset is labeled:
            raise ValueError(f"{dataset.name} has no rewards. The labeled dataset comes first.")
        if dataset.rewards is None and method == "true":
            raise ValueError(f'{dataset.name} has no rewards, so method="true" does not apply.')
        check_compatible(labeled, dataset)
