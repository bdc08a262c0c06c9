"""Learn a task online, starting from behaviors in a reward-free dataset or from saved policies."""

from argparse import ArgumentParser, Namespace

from rvs_fast.cli.online_training import add_online_arguments, get_model_options, train_online
from rvs_fast.cli.source import add_source_arguments, load_source


def add_arguments(parser: ArgumentParser) -> None:
    """Register the command's options."""
    add_source_arguments(parser, required=False)
    parser.add_argument(
        "--policy", action="append", default=[], help="a saved policy to add; repeatable"
    )
    add_online_arguments(parser, "uber")


def run(args: Namespace) -> None:
    """Build UBER's library from SOURCE and each `--policy`, and train it."""
    from rvs_fast import UBER, load_policy

    policies = [load_policy(path, backend=args.backend) for path in args.policy]
    if args.source is None:
        if not policies:
            raise ValueError("Pass a dataset to extract behaviors from, a --policy, or both.")
        train_online(args, UBER.from_policies(policies, **get_model_options(args)), None)
        return
    data = load_source(args)
    model = UBER.from_dataset(data, **get_model_options(args))
    for policy in policies:
        model.add(policy)
    train_online(args, model, data)
