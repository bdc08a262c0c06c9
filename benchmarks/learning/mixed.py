"""The regenerated mixed datasets: IQL against d3rlpy's IQL, and IRvS with value labels.

d3rlpy's column needs RVS_FAST_D3RLPY_PYTHON, the Python of its environment.
"""

import os
import subprocess
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import rvs_fast
from benchmarks.baselines.d3rlpy_dataset import write_dataset
from benchmarks.learning import grid, trials
from rvs_fast.evaluation.evaluate import compute_standard_error
from rvs_fast.filesystem import atomic_path

D3RLPY_SCRIPT = Path(__file__).parents[1] / "baselines" / "d3rlpy_iql.py"


def train_d3rlpy_iql(data, task, seed, args):
    """Train d3rlpy's IQL in a subprocess, and wrap it in a policy that `evaluate` accepts."""
    dataset_path = args.out / "d3rlpy" / f"{task}.npz"
    policy_path = args.out / "d3rlpy" / f"{task}-{args.steps}-{seed}.pt"
    if not policy_path.exists():
        with atomic_path(dataset_path) as temporary_path:
            write_dataset(data, temporary_path)
        with atomic_path(policy_path) as temporary_path:
            python = os.environ["RVS_FAST_D3RLPY_PYTHON"]
            command = [python, D3RLPY_SCRIPT, dataset_path, args.steps, seed, temporary_path]
            subprocess.run(list(map(str, command)), check=True, capture_output=True)
    model, act = rvs_fast.BC.from_dataset(data), torch.jit.load(policy_path)
    model.act = lambda observations: (
        act(torch.tensor(observations, dtype=torch.float32)).detach().numpy()
    )
    return model


def train_iql(data, task, seed, args):
    """Train the package's IQL with d3rlpy's network width."""
    return trials.train_policy("iql", data, args.out / task, seed, args.steps, width=256)


def train_irvs_with_value_labels(data, task, seed, args):
    """Train IRvS with default value labels."""
    directory = args.out / task / "value"
    relabeled_data = rvs_fast.value_labels(
        data, seed=seed, out=directory / f"values-{seed}", resume=True, progress=False
    )
    return trials.train_policy("irvs", relabeled_data, directory, seed, None)


COLUMNS = {
    "d3rlpy": ("d3rlpy's IQL", train_d3rlpy_iql),
    "iql": ("IQL", train_iql),
    "irvs": ("IRvS, value labels", train_irvs_with_value_labels),
}


def main():
    parser = trials.build_parser(__doc__, "mixed")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=list(COLUMNS))
    parser.set_defaults(steps=10_000)
    args, table = parser.parse_args(), defaultdict(dict)
    if "d3rlpy" in args.columns and "RVS_FAST_D3RLPY_PYTHON" not in os.environ:
        parser.error("Set RVS_FAST_D3RLPY_PYTHON, or leave d3rlpy out of --columns.")
    for task in grid.TASKS:
        data = rvs_fast.load_dataset(trials.format_local_id(f"{task}/mixed"))
        for title, train_model in map(COLUMNS.get, args.columns):
            models = (train_model(data, task, seed, args) for seed in range(args.seeds))
            scores = [rvs_fast.evaluate(model, episodes=args.episodes).score for model in models]
            print(task, title, np.round(scores, 1), flush=True)
            table[f"{task}/mixed"][title] = np.mean(scores), compute_standard_error(scores)
    rows = list(table.values())
    table["Mean"] = {title: trials.average_scores(row[title] for row in rows) for title in rows[0]}
    print(trials.format_scores(table))


if __name__ == "__main__":
    main()
