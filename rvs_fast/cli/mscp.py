"""Learn online to reach a goal, after pretraining on a dataset of observations only."""

from argparse import ArgumentParser, Namespace
from contextlib import closing

from rvs_fast.cli.online_training import add_online_arguments, get_model_options, train_online
from rvs_fast.cli.source import add_source_arguments, load_source


def add_arguments(parser: ArgumentParser) -> None:
    """Register the command's options."""
    add_source_arguments(parser)
    parser.add_argument(
        "--goal", type=float, nargs="+", required=True, metavar="X", help="a full observation"
    )
    add_online_arguments(parser, "mscp")


def run(args: Namespace) -> None:
    """Build MSCP for the environment's action space, and train it."""
    from rvs_fast import MSCP
    from rvs_fast.evaluation.environments import build_env_factory
    from rvs_fast.policy.spaces import EnvMetadata

    data = load_source(args)
    with closing(build_env_factory(EnvMetadata.from_dataset(data), args.env)()) as env:
        space = env.action_space
    model = MSCP.from_dataset(data, action_space=space, goal=args.goal, **get_model_options(args))
    train_online(args, model, data)
