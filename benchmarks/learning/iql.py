"""IQL on the regenerated hopper/mixed, against its behavior cloning control (β = 0)."""

from benchmarks.learning import trials

DATASET = "hopper/mixed"


def main():
    parser = trials.build_parser(__doc__, "iql")
    parser.set_defaults(steps=20_000)
    args = parser.parse_args()
    cells = [
        trials.Cell(
            DATASET, title, trials.format_local_id(DATASET), "iql", args.seeds, trial_kwargs=options
        )
        for title, options in [("IQL", {"width": 128}), ("β = 0", {"width": 128, "beta": 0})]
    ]
    print(trials.format_scores(trials.run_cells(cells, args)))


if __name__ == "__main__":
    main()
