"""The arguments of `train` that replace a dataset's rewards or labels with a model's estimates."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from rvs_fast.cli import arguments
from rvs_fast.cli.source import load_source

if TYPE_CHECKING:
    from rvs_fast.data.dataset import Dataset

VALUE_LABEL = "value"


def add_relabeling_arguments(parser: ArgumentParser) -> None:
    """Register the options of `value_labels` and `share_data`."""
    add = parser.add_argument_group("value labels (--labels value) and data sharing").add_argument
    add("--value-learner", choices=["iql", "vem", "td"], help="default: iql")
    add("--value-steps", help="training steps (default: the learner's)", **arguments.COUNT)
    add("--value-option", help="a learner's option, such as expectile=0.8", **arguments.OPTIONS)
    help_text = "add a reward-free dataset, with pessimistic reward estimates"
    add("--share", action="append", default=[], metavar="SOURCE", help=help_text)


def load_training_data(args: Namespace) -> "Dataset":
    """Load SOURCE and append each `--share` dataset. Value labels are not applied yet.

    Raises:
        ValueError: If a `--value-…` flag is given without `--labels value`.
    """
    from rvs_fast import share_data

    labeling = dict(label=args.source_label, discount=args.source_discount)
    if args.source_label == VALUE_LABEL:
        labeling = dict.fromkeys(labeling)
    elif args.value_learner or args.value_steps or args.value_option:
        raise ValueError("The --value-… flags need --labels value.")
    data = load_source(args, **labeling)
    if not args.share:
        return data
    no_rewards = dict.fromkeys(("label", "discount", "reward_column"))
    unlabeled = [load_source(args, source=source, **no_rewards) for source in args.share]
    device = arguments.select_device(args)
    return share_data(data, unlabeled, seed=args.seed, device=device).relabel(**labeling)


def apply_value_labels(args: Namespace, data: "Dataset", output_directory: Path) -> "Dataset":
    """Train the value learner, as a nested run in `output_directory`, and relabel `data`."""
    from rvs_fast import value_labels
    from rvs_fast.training.run_directory import select_nested_directory

    out = select_nested_directory(output_directory, "values", args.resume, args.overwrite)
    names = ("seed", "batch_size", "history", "backend", "resume", "overwrite")
    settings = arguments.get_options(args, *names)
    settings |= {} if args.source_discount is None else {"discount": args.source_discount}
    settings |= dict(steps=args.value_steps, device=arguments.select_device(args), out=out)
    return value_labels(data, args.value_learner or "iql", **settings | dict(args.value_option))
