"""Trajectory stitching on the Fork task: the success rate of each method and of its control."""

from collections import defaultdict

import numpy as np

import rvs_fast
from benchmarks.learning import trials
from rvs_fast.experiments.tables import format_markdown_table
from rvs_fast.tasks import record_fork

VALUE_STEPS, REFRESH_COUNT = 10_000, 8


def train_models(seed, args):
    """Return every method's trained policy, by title."""
    data = record_fork(seed=seed)
    iql = trials.train_policy("iql", data, args.out, seed, VALUE_STEPS, expectile=0.9)
    models = {"IQL": iql}
    datasets = {"value": rvs_fast.value_labels(data, iql), "Monte Carlo": data}
    for algorithm in "rwr", "rcp", "rbc", "irvs":
        for label, dataset in datasets.items():
            output_directory = args.out / label.split()[0].lower()
            model = trials.train_policy(algorithm, dataset, output_directory, seed, args.steps)
            models[f"{type(model).__name__}, {label} labels"] = model
    vem_options = dict(expectile=0.9, refresh_every=args.steps // REFRESH_COUNT)
    for title, memory in ("VEM", True), ("VEM, one-step targets", False):
        models[title] = trials.train_policy(
            "vem", data, args.out, seed, args.steps, memory=memory, **vem_options
        )
        print(f"{title}: V at the start state is {models[title].value([-1.0, 0.0]):.2f}")
    return models


def main():
    parser = trials.build_parser(__doc__, "fork")
    parser.set_defaults(seeds=1, steps=5000, episodes=100)
    args, success_rates = parser.parse_args(), defaultdict(list)
    for seed in range(args.seeds):
        for title, model in train_models(seed, args).items():
            # The start state is fixed, so all greedy episodes are identical.
            greedy = rvs_fast.evaluate(model, episodes=1)
            sampled = rvs_fast.evaluate(model, episodes=args.episodes, sample=True)
            success_rates[title].append([np.mean(r.returns == 1) for r in (greedy, sampled)])
    rows = [
        [title, *(f"{rate:.0%}" for rate in np.mean(rates, axis=0))]
        for title, rates in success_rates.items()
    ]
    print(format_markdown_table(["Method", "Greedy", "Sampled"], rows))


if __name__ == "__main__":
    main()
