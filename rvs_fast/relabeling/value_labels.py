"""Labels from a value learner, which give the D2D algorithms trajectory stitching."""

import os
from typing import Any

import numpy as np

from rvs_fast.algorithms import get_algorithm_class
from rvs_fast.data.dataset import Dataset
from rvs_fast.policy.value_based import ValuePolicy
from rvs_fast.training.offline import fit
from rvs_fast.validation import check_type

# For each learner: its algorithm, and the options that override that algorithm's defaults.
LEARNERS: dict[str, tuple[str, dict[str, Any]]] = {
    "iql": ("iql", {"expectile": 0.9}),
    "vem": ("vem", {}),
    "td": ("iql", {"expectile": 0.5}),
}
KINDS = ("blend", "advantage", "q")
# A policy scales labels by their range, which a few extreme advantages would otherwise set.
_OUTLIER_QUANTILES = (0.01, 0.99)
# The highest advantages are mostly estimation errors, so a blend keeps only the lower half.
_ADVANTAGE_CLIP_QUANTILES = (0.05, 0.5)
_RETURN_WEIGHT = 0.5


def value_labels(
    data: Dataset,
    learner: str | ValuePolicy = "iql",
    *,
    kind: str = "blend",
    steps: int | None = None,
    seed: int = 0,
    batch_size: int = 256,
    device: str = "cpu",
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> Dataset:
    """Replace each step's label G with an estimate from a value learner.

    Args:
        data: Episodes with actions and rewards.
        learner: "iql", "vem", "td" for the behavior policy's value, or a trained IQL or VEM.
        kind: "q" is the action value, and "advantage" is that minus the state value. "blend"
            penalizes low advantages, and ranks the other steps by their original labels.
        steps: The learner's training steps; by default, its own.
        seed: Fixes the learner's weights and batches.
        batch_size: Rows per update.
        device: The device to train on.
        out: The output directory of the learner's run.
        resume: Continue the run in `out`.
        overwrite: Replace the run in `out`.
        progress: Show a progress bar.
        **options: Options of the learner, such as `expectile`.

    Returns:
        A copy of `data` with new `returns`.

    Raises:
        ValueError: If an argument is invalid, or training arguments come with a trained learner.
    """
    if kind not in KINDS:
        raise ValueError(f"kind must be one of {KINDS}, not {kind!r}.")
    check_type(data, Dataset, "load_dataset")
    if isinstance(learner, ValuePolicy):
        if options or steps or out:
            raise ValueError("This learner is trained, so steps, out and options do not apply.")
        model = learner
    elif isinstance(learner, str) and learner in LEARNERS:
        algorithm, defaults = LEARNERS[learner]
        algorithm_class: Any = get_algorithm_class(algorithm)
        model = algorithm_class.from_dataset(data, seed=seed, **defaults | options).to(device)
        output: dict[str, Any] = dict(
            out=out, resume=resume, overwrite=overwrite, progress=progress
        )
        fit(model, data, steps, seed=seed, batch_size=batch_size, **output)
    else:
        raise ValueError(
            f"learner must be one of {', '.join(LEARNERS)}, or a trained IQL or VEM, "
            f"not {learner!r:.40}."
        )
    labels = model.compute_action_values(data)
    if kind == "q":
        return data.relabel(returns=labels)
    labels -= model.compute_state_values(data)
    quantiles = _ADVANTAGE_CLIP_QUANTILES if kind == "blend" else _OUTLIER_QUANTILES
    labels = labels.clip(*np.quantile(labels, quantiles))
    if kind == "blend":
        original_labels = data.relabel().returns if data.returns is None else data.returns
        labels = _normalize_range(labels) + _RETURN_WEIGHT * _normalize_range(original_labels)
    return data.relabel(returns=labels)


def _normalize_range(values: Any) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)
