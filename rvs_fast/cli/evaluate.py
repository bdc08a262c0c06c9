"""Evaluate a saved policy in an environment."""

from argparse import ArgumentParser, Namespace

from rvs_fast.cli import arguments


def add_arguments(parser: ArgumentParser) -> None:
    """Register the command's options."""
    add = parser.add_argument
    add("policy", metavar="POLICY", help=arguments.POLICY_HELP)
    arguments.add_evaluation_arguments(parser)
    add("--seed", type=int, default=0, help="seed of the first episode (default: 0)")
    add("--eta", type=float, help=arguments.ETA_HELP)
    add("--sample", action="store_true", help="sample actions instead of acting greedily")


def run(args: Namespace) -> None:
    """Evaluate the policy and print its mean return."""
    from rvs_fast import evaluate, load_policy

    model = load_policy(args.policy, device=arguments.select_device(args))
    settings = arguments.get_options(args, "episodes", "seed", "max_episode_steps", "sample", "eta")
    print(f"{args.env or model.task.env_id}: {evaluate(model, args.env, **settings)}")
