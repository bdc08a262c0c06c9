"""IRvS's score when each default that differs from the paper is reverted, one at a time."""

from benchmarks.learning import trials
from rvs_fast import IRvS

PAPER_OPTIONS = IRvS.config_class.presets["paper"]
DATASETS = ("walker2d/medium-expert", "hopper/mixed")
# The options that each row reverts to the paper's values.
TRAINING_ABLATIONS = {
    "No encoder": ("encoder",),
    "Joint negatives only": ("negatives", "joint_negatives", "joint_weight"),
    "No focus": ("focus",),
    "No guidance": ("guidance",),
    "Learning rate 0.001": ("learning_rate",),
}
INFERENCE_ABLATIONS = {
    "No ceiling": ("ceiling",),
    "Best chain, not the mean of its mode": ("mode_radius",),
    "Acting chain of 100 constant steps": ("acting_steps", "acting_step_size"),
    "η = 1": ("eta",),
}
# Rows with the paper's long training chain match the default's training time, not its steps.
LONG_CHAIN_STEPS, PAPER_STEPS = 2000, 1400
# Guidance should accelerate learning, which is only visible in a short run.
SHORT_STEPS = 2000


def get_paper_options(names):
    """Return the values that `preset="paper"` gives the options in `names`."""
    return {name: PAPER_OPTIONS[name] for name in names}


def main():
    parser = trials.build_parser(__doc__, "locomotion")
    parser.add_argument("sets", nargs="*", default=DATASETS, help="regenerated datasets")
    args = parser.parse_args()
    rows = {"Default": {}}
    rows |= {
        row: {"trial_kwargs": get_paper_options(names)} for row, names in TRAINING_ABLATIONS.items()
    }
    rows["The paper's label"] = {"label": "average"}
    rows[f"Training chain of 100 constant steps, {LONG_CHAIN_STEPS:,} updates"] = {
        "trial_kwargs": get_paper_options(["chain_steps", "step_size"])
        | {"steps": LONG_CHAIN_STEPS}
    }
    rows |= {
        row: {"inference_options": get_paper_options(names)}
        for row, names in INFERENCE_ABLATIONS.items()
    }
    rows[f'`preset="paper"` and its label, {PAPER_STEPS:,} updates'] = {
        "label": "average",
        "trial_kwargs": {"preset": "paper", "steps": PAPER_STEPS},
    }
    short_run = {"steps": SHORT_STEPS}
    rows[f"Default, {SHORT_STEPS:,} updates"] = {"trial_kwargs": short_run}
    rows[f"No guidance, {SHORT_STEPS:,} updates"] = {"trial_kwargs": short_run | {"guidance": 0.0}}
    cells = [
        trials.Cell(row, name, trials.format_local_id(name), "irvs", args.seeds, **cell_kwargs)
        for row, cell_kwargs in rows.items()
        for name in args.sets
    ]
    print(trials.format_scores(trials.run_cells(cells, args)))


if __name__ == "__main__":
    main()
