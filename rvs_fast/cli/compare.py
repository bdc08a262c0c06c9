"""Train BC, RWR, RCP, RBC and IRvS on one dataset over several seeds; write a table and a plot."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from rvs_fast.algorithms import ALGORITHMS, D2D_ALGORITHMS
from rvs_fast.cli import arguments
from rvs_fast.cli.source import add_source_arguments, load_source


def add_arguments(parser: ArgumentParser) -> None:
    """Register the command's options."""
    add_source_arguments(parser)
    arguments.add_evaluation_arguments(parser)
    add = parser.add_argument
    add("--algos", nargs="+", type=str.lower, choices=ALGORITHMS, default=D2D_ALGORITHMS)
    add("--seeds", default=3, help="number of seeds (default: 3)", **arguments.COUNT)
    add("--steps", help="training steps (default: each algorithm's)", **arguments.COUNT)
    add("--out", help="default: runs/compare-<dataset>", **arguments.DIRECTORY)


def run(args: Namespace) -> None:
    """Run the comparison and print its table."""
    from rvs_fast import compare

    data, device = load_source(args), arguments.select_device(args)
    out = args.out or Path("runs", f"compare-{arguments.format_short_name(args.source)}")
    settings = arguments.get_options(args, "seeds", "steps", "episodes", "max_episode_steps")
    print(compare(data, args.env, out=out, algorithms=args.algos, device=device, **settings))
    print(f"\nWrote {out / 'comparison.md'} and {out / 'comparison.png'}")
