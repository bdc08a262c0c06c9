"""The D2D paper's Table 2: each algorithm and BC, by default on 15 regenerated datasets."""

from benchmarks.learning import trials
from rvs_fast.algorithms import D2D_ALGORITHMS

TASKS = ("halfcheetah", "hopper", "walker2d")
MAIN_QUALITIES, OTHER_QUALITIES = ("medium", "mixed", "medium-expert"), ("random", "expert")


def main():
    parser = trials.build_parser(__doc__, "locomotion")
    parser.add_argument(
        "sources",
        nargs="*",
        metavar="SOURCE[=ENV]",
        help="Minari ids, or files with their environment (default: local/...)",
    )
    args = parser.parse_args()
    main_datasets = [f"{task}/{quality}" for task in TASKS for quality in MAIN_QUALITIES]
    if args.sources:
        sources = [source.partition("=") for source in args.sources]
        datasets = [(source, source, env or None, args.seeds) for source, _, env in sources]
    else:
        datasets = [
            (name, trials.format_local_id(name), None, args.seeds) for name in main_datasets
        ]
        other_datasets = [f"{task}/{quality}" for task in TASKS for quality in OTHER_QUALITIES]
        datasets += [(name, trials.format_local_id(name), None, 1) for name in other_datasets]
    cells = [
        trials.Cell(row, title, source, algorithm, seed_count, env)
        for row, source, env, seed_count in datasets
        for algorithm, title in D2D_ALGORITHMS.items()
    ]
    table = trials.run_cells(cells, args)
    averaged_rows = list(table) if args.sources else main_datasets
    table[f"Mean of the first {len(averaged_rows)}"] = {
        title: trials.average_scores(table[row][title] for row in averaged_rows)
        for title in D2D_ALGORITHMS.values()
    }
    print(trials.format_scores(table))


if __name__ == "__main__":
    main()
