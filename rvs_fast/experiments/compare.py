"""Training several algorithms on one dataset, over several seeds."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from rvs_fast.algorithms import ALGORITHMS, D2D_ALGORITHMS, get_algorithm_class
from rvs_fast.data.dataset import Dataset
from rvs_fast.evaluation.evaluate import check_environment, compute_standard_error, evaluate
from rvs_fast.evaluation.plots import plot_bars
from rvs_fast.experiments.tables import format_markdown_table
from rvs_fast.filesystem import atomic_path
from rvs_fast.policy.serialization import compute_checksum, describe_policy
from rvs_fast.training.offline import fit
from rvs_fast.validation import check_count


@dataclass(frozen=True)
class Trial:
    """One run's evaluation `returns`, normalized `score` if any, and training `seconds`."""

    returns: list[float]
    score: float | None
    seconds: float


@dataclass(frozen=True)
class Summary:
    """Trials of one algorithm that differ only in seed."""

    trials: list[Trial]

    @property
    def mean(self) -> float:
        """The mean return over all trials."""
        return float(np.mean([trial.returns for trial in self.trials]))

    @property
    def standard_error(self) -> float:
        """The standard error across seeds or, for one seed, across episodes."""
        returns = np.array([trial.returns for trial in self.trials])
        return compute_standard_error(returns.mean(axis=1) if len(returns) > 1 else returns)

    @property
    def score(self) -> float | None:
        """The mean normalized score, or None without reference scores."""
        scores = [trial.score for trial in self.trials if trial.score is not None]
        return float(np.mean(scores)) if scores else None

    @property
    def seconds(self) -> float:
        """The mean training time."""
        return float(np.mean([trial.seconds for trial in self.trials]))


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`. It prints as a Markdown table.

    Attributes:
        results: Each algorithm's trials, by its lowercase name.
        data_return: The dataset's mean episode return.
    """

    results: dict[str, Summary]
    data_return: float

    def __str__(self) -> str:
        header = ["Algorithm", "Mean return", "Standard error", "Score", "Training (s)"]
        rows = []
        for name, result in self.results.items():
            numbers = result.mean, result.standard_error, result.score, result.seconds
            rows.append([ALGORITHMS[name], *("" if n is None else f"{n:.1f}" for n in numbers)])
        rows.append(["Dataset", f"{self.data_return:.1f}", "", "", ""])
        if not any(row[3] for row in rows):  # No reference scores.
            header, *rows = (row[:3] + row[4:] for row in (header, *rows))
        return format_markdown_table(header, rows)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Write a bar chart of the mean returns to `path`."""
        bars = {ALGORITHMS[name]: (r.mean, r.standard_error) for name, r in self.results.items()}
        plot_bars({"Dataset": (self.data_return, 0.0), **bars}, path)


def compare(
    data: Dataset,
    env: str | None = None,
    *,
    out: str | os.PathLike[str],
    algorithms: Sequence[str] = tuple(D2D_ALGORITHMS),
    seeds: int = 3,
    **settings: Any,
) -> Comparison:
    """Train and evaluate each algorithm with each seed. Calling it again resumes.

    Args:
        data: The episodes to train on, with rewards.
        env: A Gymnasium id, or None for the dataset's.
        out: The directory for each trial's run, `comparison.md` and `comparison.png`.
        algorithms: Lowercase names, such as "irvs".
        seeds: The number of seeds, starting at 0.
        **settings: `steps`, `episodes`, `max_episode_steps`, `device`, `progress`, and options of
            the algorithms.

    Returns:
        Every trial's result.

    Raises:
        ValueError: If an argument is invalid, or `out` holds runs with other settings.
    """
    check_count(seeds, "seeds")
    if data.episode_returns is None:
        raise ValueError(f"{data.name} has no rewards, so it can only be cloned, by BC or IRvS.")
    for name in algorithms:
        get_algorithm_class(name)
    output_directory = Path(out)
    results = {name: Summary([]) for name in algorithms}
    for name, seed in product(results, range(seeds)):
        trial_directory = output_directory / f"{name}-{seed}"
        results[name].trials.append(run_trial(data, env, name, seed, trial_directory, **settings))
    comparison = Comparison(results, float(data.episode_returns.mean()))
    with atomic_path(output_directory / "comparison.md") as temporary_path:
        temporary_path.write_text(f"{comparison}\n", encoding="utf-8")
    comparison.plot(output_directory / "comparison.png")
    return comparison


def run_trial(
    data: Dataset,
    env: str | None,
    algorithm: str,
    seed: int,
    directory: Path,
    *,
    steps: int | None = None,
    episodes: int = 20,
    max_episode_steps: int | None = None,
    device: str = "cpu",
    progress: bool = True,
    **options: Any,
) -> Trial:
    """Train without the environment, then evaluate, reusing finished work in `directory`.

    Args:
        data: The episodes to train on.
        env: A Gymnasium id, or None for the dataset's.
        algorithm: The algorithm's lowercase name.
        seed: Fixes the initial weights and the batches.
        directory: The run's output directory.
        steps: Training steps; by default, the algorithm's.
        episodes: Evaluation episodes.
        max_episode_steps: Overrides the environment's time limit.
        device: The device to train on.
        progress: Show a progress bar.
        **options: Options of the algorithm.

    Returns:
        The evaluation and the training time.

    Raises:
        ValueError: If an argument is invalid, or `directory` holds a run with other settings.
    """
    check_count(episodes, "episodes")
    model = get_algorithm_class(algorithm).from_dataset(data, seed=seed, **options).to(device)
    check_environment(model, env)
    history = fit(model, data, steps, seed=seed, out=directory, resume=True, progress=progress)
    cache_path = directory / "evaluation.json"
    # The weights are part of the key, so that retraining invalidates the cached result.
    checksum = compute_checksum(json.dumps(describe_policy(model)), model.state_dict())
    key = [env, episodes, max_episode_steps, checksum]
    if cache_path.exists() and (saved := json.loads(cache_path.read_text()))["key"] == key:
        return Trial(**saved["trial"])
    result = evaluate(model, env, episodes=episodes, max_episode_steps=max_episode_steps)
    trial = Trial(result.returns.tolist(), result.score, history.rows[-1]["seconds"])
    with atomic_path(cache_path) as temporary_path:
        temporary_path.write_text(json.dumps({"key": key, "trial": asdict(trial)}))
    return trial
