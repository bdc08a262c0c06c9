"""Helpers for the offline experiments: resumable trials, one per core, and tables of scores."""

import dataclasses
import functools
import os
import re
import warnings
from argparse import ArgumentParser
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch
from filelock import FileLock

import rvs_fast
from rvs_fast.algorithms import get_algorithm_class
from rvs_fast.evaluation.evaluate import normalize_score
from rvs_fast.experiments.compare import Summary, Trial, run_trial
from rvs_fast.experiments.tables import format_markdown_table
from rvs_fast.ops import cpu

# D4RL's (random, expert) returns, which its HDF5 files do not store.
D4RL_REFERENCE_SCORES = {
    "Hopper": (-20.272305, 3234.3),
    "HalfCheetah": (-280.178953, 12135.0),
    "Walker2d": (1.629008, 4592.3),
}


@dataclasses.dataclass(frozen=True)
class Cell:
    """One cell of a results table: trials that differ only in their seed.

    Attributes:
        row: The row's title.
        column: The column's title.
        source: The dataset, as `load_dataset` takes it.
        algorithm: The algorithm's lowercase name.
        seed_count: The number of trials.
        env: The evaluation environment's id, if the dataset names none.
        label: The return label, as `load_dataset` takes it.
        trial_kwargs: Keyword arguments of `run_trial`, including the algorithm's options.
        inference_options: Options that are changed after training, before evaluation.
        chain_form: The `form` of `ops.cpu.force`.
    """

    row: str
    column: str
    source: str
    algorithm: str
    seed_count: int
    env: str | None = None
    label: str | None = None
    trial_kwargs: dict = dataclasses.field(default_factory=dict)
    inference_options: dict = dataclasses.field(default_factory=dict)
    chain_form: str = "auto"


def build_parser(description, directory_name):
    """Return a parser with the common flags. `--out` defaults to `runs/<directory_name>`."""
    parser = ArgumentParser(description=description)
    parser.add_argument("--out", type=Path, default=Path("runs", directory_name))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="parallel trials")
    parser.add_argument("--steps", type=int, help="training updates")
    parser.add_argument("--episodes", type=int, default=20, help="evaluation episodes")
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds")
    return parser


def format_local_id(name):
    """Return the Minari id of a regenerated locomotion dataset, such as "hopper/mixed"."""
    return f"local/{name}-v0"


def run_cells(cells, args):
    """Run every trial of `cells`, reusing those already finished under `args.out`.

    Returns:
        `{row: {column: (mean, standard_error)}}`, in normalized scores if the dataset has
        reference scores, and otherwise in returns.
    """
    jobs = [(cell, seed) for seed in range(args.seeds) for cell in cells if seed < cell.seed_count]
    trials, reference_scores = defaultdict(list), {}
    with ProcessPoolExecutor(args.jobs, get_context("spawn")) as pool:
        results = pool.map(functools.partial(_run_job, args), jobs)
        for (cell, seed), result in zip(jobs, results, strict=True):
            trial, reference_scores[cell.row, cell.column] = result
            trials[cell.row, cell.column].append(trial)
            value = Summary([trial]).mean if trial.score is None else trial.score
            print(
                f"{cell.row}, {cell.column}, seed {seed}: {value:.1f}, {trial.seconds:.0f} s",
                flush=True,
            )
    table = defaultdict(dict)
    for (row, column), cell_trials in trials.items():
        summary, scale = Summary(cell_trials), reference_scores[row, column]
        mean, error = summary.mean, summary.standard_error
        if scale:
            mean, error = normalize_score(mean, scale), normalize_score(scale[0] + error, scale)
        table[row][column] = mean, error
    return dict(table)


def train_policy(algorithm, data, output_directory, seed, steps, **options):
    """Return a trained policy, of width 128 by default. A run in `output_directory` is resumed."""
    model = get_algorithm_class(algorithm).from_dataset(data, seed=seed, **{"width": 128} | options)
    run_directory = output_directory / _slugify(f"{algorithm} {steps or ''} {options or ''} {seed}")
    rvs_fast.fit(model, data, steps, seed=seed, out=run_directory, resume=True, progress=False)
    return model


def format_scores(table):
    """Return the Markdown of a table in the format that `run_cells` returns."""
    columns = list(next(iter(table.values())))
    rows = [
        [row, *("{:.1f} ± {:.1f}".format(*cells[column]) for column in columns)]
        for row, cells in table.items()
    ]
    return format_markdown_table(["", *columns], rows)


def average_scores(scores):
    """Return the mean of independent `(mean, standard_error)` pairs, with its standard error."""
    means, errors = zip(*scores, strict=True)
    return sum(means) / len(means), sum(error**2 for error in errors) ** 0.5 / len(means)


@functools.lru_cache(maxsize=2)
def _load_dataset(source, env, label):
    with warnings.catch_warnings(action="ignore"):
        data = rvs_fast.load_dataset(source, label=label)
    if env is None:
        return data
    reference_scores = data.reference_scores or D4RL_REFERENCE_SCORES.get(env.partition("-")[0])
    return dataclasses.replace(data, env_id=env, reference_scores=reference_scores)


def _slugify(text):
    return re.sub(r"[^\w.]+", "-", text).strip("-.")


def _run_job(args, job):
    torch.set_num_threads(1)
    cell, seed = job
    data = _load_dataset(cell.source, cell.env, cell.label)
    # The name depends on the training configuration and not on the row or column, so different
    # tables, and cells that differ only in `inference_options`, share a run directory.
    name = f"{cell.source} {cell.algorithm} {cell.label or ''} {cell.trial_kwargs or ''} {seed}"
    name = _slugify(name if cell.chain_form == "auto" else f"{name} {cell.chain_form}")
    run_directory = args.out / name
    kwargs = dict(steps=args.steps, episodes=args.episodes, progress=False) | cell.trial_kwargs
    with FileLock(args.out / f"{name}.lock"), cpu.force(form=cell.chain_form):
        trial = run_trial(data, None, cell.algorithm, seed, run_directory, **kwargs)
    if cell.inference_options:
        saved_model = rvs_fast.load_policy(run_directory)
        options = vars(saved_model.config) | cell.inference_options
        model = type(saved_model).from_dataset(data, **options)
        model.load_state_dict(saved_model.state_dict())
        result = rvs_fast.evaluate(model, episodes=args.episodes)
        trial = Trial(result.returns.tolist(), result.score, trial.seconds)
    return trial, data.reference_scores
