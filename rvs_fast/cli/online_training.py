"""The arguments and the two training stages that `uber` and `mscp` share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rvs_fast.cli import arguments

if TYPE_CHECKING:
    from rvs_fast.data.dataset import Dataset
    from rvs_fast.policy.online_policy import OnlinePolicy


def add_online_arguments(parser: ArgumentParser, command: str) -> None:
    """Register the shared options. `command` names the default output directory."""
    add = parser.add_argument
    add("--out", default=Path("runs", command), help="default: %(default)s", **arguments.DIRECTORY)
    add("--steps", help="pretraining steps (default: 20000)", **arguments.COUNT)
    add("--online-steps", help="environment steps (default: the algorithm's)", **arguments.COUNT)
    arguments.add_training_arguments(parser)
    arguments.add_evaluation_arguments(parser)


def get_model_options(args: Namespace) -> dict[str, Any]:
    """Return the keyword arguments of the model's constructor."""
    return arguments.get_options(args, "seed", "backend") | dict(args.option)


def train_online(args: Namespace, model: "OnlinePolicy", data: "Dataset | None") -> None:
    """Pretrain on `data` if there is any, train online, and print the final evaluation.

    Pretraining is a nested run in `--out`, so `--resume` and `--overwrite` cover both stages.
    """
    from rvs_fast import evaluate, fit, fit_online
    from rvs_fast.evaluation.evaluate import check_environment
    from rvs_fast.policy.serialization import POLICY_FILE
    from rvs_fast.training.run_directory import select_nested_directory

    model.to(arguments.select_device(args))
    model.task = model.task.override_environment(args.env, args.max_episode_steps)
    check_environment(model, args.env, **model.probe_kwargs)
    settings = arguments.get_options(args, *arguments.FIT_OPTIONS)
    if data is not None:
        out = select_nested_directory(args.out, "pretraining", args.resume, args.overwrite)
        fit(model, data, args.steps, out=out, **settings)
    steps = args.online_steps or model.config.online_steps
    settings |= dict(out=args.out, eval_every=arguments.get_eval_every(args, steps))
    replayed_data = data if model.replays_offline_dataset else None
    fit_online(model, args.env, steps, data=replayed_data, **settings)
    print(f"Wrote {args.out / POLICY_FILE}")
    print(f"{model.task.env_id}: {evaluate(model, args.env, episodes=args.episodes)}")
