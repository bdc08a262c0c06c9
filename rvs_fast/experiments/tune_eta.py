"""Selecting the temperature η by evaluation."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rvs_fast.data.dataset import Dataset
from rvs_fast.evaluation.environments import Environment
from rvs_fast.evaluation.evaluate import SELECTION_SEED, Evaluation, evaluate
from rvs_fast.policy.base import Policy
from rvs_fast.policy.config import compute_inverse_temperature
from rvs_fast.training.offline import fit

DEFAULT_ETAS = (None, math.inf, 1.0, 0.3, 0.1, 0.03, 0.01)


@dataclass(frozen=True)
class EtaSweep:
    """The result of `tune_eta`.

    Attributes:
        eta: The selected η. None is the default, which is derived from the data.
        results: The evaluation of each η.
    """

    eta: float | None
    results: dict[float | None, Evaluation]

    def __str__(self) -> str:
        return "\n".join(
            f"eta {'from the data' if eta is None else eta}: {result}"
            + "  <- chosen" * (eta == self.eta)
            for eta, result in self.results.items()
        )


def tune_eta(
    model: Policy,
    env: Environment | None = None,
    *,
    etas: Sequence[float | None] = DEFAULT_ETAS,
    episodes: int = 10,
    data: Dataset | None = None,
    **fit_kwargs: Any,
) -> EtaSweep:
    """Evaluate each η, and set the best on `model`, so that `save` keeps it.

    Ties go to the first. Episode seeds start at 2³⁰, disjoint from those of `evaluate`.

    Args:
        model: The trained policy, changed in place.
        env: A Gymnasium id, a function that creates an environment, or None for the dataset's.
        etas: The values to try. None is derived from the data, and `math.inf` is no tilt.
        episodes: Evaluation episodes per η.
        data: Only for RWR, which is retrained from scratch for each η.
        **fit_kwargs: Passed to `fit` for that retraining.

    Returns:
        The selected η and every evaluation.

    Raises:
        ValueError: If `model` has no η, a value is invalid, or an argument does not apply to it.
    """
    check_tunable(model)
    if not len(etas):
        raise ValueError("etas is empty. Pass at least one.")
    for eta in etas:
        compute_inverse_temperature(1 if eta is None else eta)
    build_candidate: Callable[[float | None], Policy]
    if model.supports_inference_tilt:
        if fit_kwargs:
            raise ValueError(f"{type(model).__name__} is not retrained, so drop {[*fit_kwargs]}.")
        build_candidate = partial(_copy_with_eta, model)
    elif data is None:
        raise ValueError(f"{type(model).__name__} is retrained for each η. Pass data=.")
    elif fit_kwargs.get("out") is not None:
        raise ValueError(
            "out does not apply to tune_eta: each eta's run would replace the previous one. "
            "Call model.save(path) afterwards."
        )
    else:
        build_candidate = partial(_retrain_with_eta, model, data, fit_kwargs)

    candidates = {eta: build_candidate(eta) for eta in etas}
    results = {
        eta: evaluate(candidate, env, episodes=episodes, seed=SELECTION_SEED)
        for eta, candidate in candidates.items()
    }
    best = max(results, key=lambda eta: results[eta].mean)
    if model.supports_inference_tilt:
        model.eta = best
    else:
        _adopt_networks(model, candidates[best])
    return EtaSweep(best, results)


def check_tunable(model: Policy) -> None:
    """Raise ValueError if `model` has no η."""
    if "returns" not in model.batch_fields:
        raise ValueError(f"This {type(model).__name__} uses no returns, so it has no η to tune.")


def _copy_with_eta(model: Policy, eta: float | None) -> Policy:
    candidate = copy.copy(model)
    candidate.eta = eta
    return candidate


def _retrain_with_eta(
    model: Policy, data: Dataset, fit_kwargs: dict[str, Any], eta: float | None
) -> Policy:
    options = model.config.replace_eta(eta) | {"history": model.spaces.history}
    if model.spaces.action_bounds is not None:
        options["action_bounds"] = model.spaces.action_bounds
    if model.encoder is not None:
        options["encoder"] = copy.deepcopy(model.encoder)
    seed = fit_kwargs.get("seed", 0)
    candidate = type(model).from_dataset(data, seed=seed, backend=model.backend, **options)
    candidate.task = model.task
    fit(candidate.to(model.device), data, **fit_kwargs)
    return candidate.train(model.training)


def _adopt_networks(model: Policy, source: Policy) -> None:
    """Give `model` the submodules, config and buffers of `source`.

    RWR has a return network only if η is None, so `load_state_dict` alone could fail.
    """
    for name, _ in list(model.named_children()):
        delattr(model, name)
    for name, child in source.named_children():
        model.add_module(name, child)
    model.config = source.config
    model.load_state_dict(source.state_dict())
