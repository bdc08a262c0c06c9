"""Train a policy on a dataset, save it, and evaluate it if there is an environment."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from rvs_fast.algorithms import ALGORITHMS, get_algorithm_class
from rvs_fast.cli import arguments
from rvs_fast.cli.relabel import (
    VALUE_LABEL,
    add_relabeling_arguments,
    apply_value_labels,
    load_training_data,
)
from rvs_fast.cli.source import add_source_arguments

if TYPE_CHECKING:
    from rvs_fast import Policy


def add_arguments(parser: ArgumentParser) -> None:
    """Register the command's options."""
    add_source_arguments(parser)
    add = parser.add_argument
    add("--algo", type=str.lower, choices=ALGORITHMS, default="irvs", help="default: irvs")
    add("--out", help="default: runs/<dataset>-<algo>", **arguments.DIRECTORY)
    add("--steps", help="training steps (default: the algorithm's)", **arguments.COUNT)
    arguments.add_training_arguments(parser)
    add("--history", default=1, help="stacked observations per input", **arguments.COUNT)
    add("--preset", choices=["paper", "maze"], help="IRvS as in the D2D paper, or IQL for mazes")
    add("--eta", type=float, help="temperature of the tilt (default: from the data)")
    add("--tune-eta", action="store_true", help="select eta by evaluation after training")
    arguments.add_evaluation_arguments(parser)
    add("--no-env", action="store_true", help="do not evaluate, even if the dataset names an env")
    help_text = "fraction of episodes to exclude from training and measure the action error on"
    add("--held-out", type=float, metavar="FRACTION", help=help_text)
    add_relabeling_arguments(parser)


def run(args: Namespace) -> None:
    """Train and optionally tune eta. Rank 0 then saves the policy and prints its evaluation."""
    from rvs_fast import evaluate, fit, load_policy, tune_eta
    from rvs_fast.experiments.tune_eta import check_tunable
    from rvs_fast.policy.serialization import POLICY_FILE
    from rvs_fast.training.distributed import DistributedContext

    data = load_training_data(args)
    has_explicit_labels = args.source_label is not None or args.source_discount is not None
    if args.preset == "paper" and data.rewards is not None and not has_explicit_labels:
        data = data.relabel(label="average")
    options = arguments.get_options(args, "seed", "history", "preset", "backend", "eta")
    model = get_algorithm_class(args.algo).from_dataset(data, **options | dict(args.option))
    model.to(arguments.select_device(args))
    env = _resolve_environment(args, model)
    if args.tune_eta:
        check_tunable(model)
        if env is None:
            raise ValueError("--tune-eta needs an environment. Pass --env ID.")

    out = args.out or Path("runs", f"{arguments.format_short_name(args.source)}-{args.algo}")
    if args.source_label == VALUE_LABEL:
        if "returns" not in model.batch_fields:
            algorithm = type(model).__name__
            raise ValueError(f"This {algorithm} uses no labels, so --labels value does not apply.")
        data = apply_value_labels(args, data, out)
        model.calibrate(data.observations, data.actions, data.returns)
    steps = args.steps or model.config.compute_step_count(len(data), args.batch_size)
    settings = arguments.get_options(args, "held_out", *arguments.FIT_OPTIONS)
    eval_every = arguments.get_eval_every(args, steps)
    history = fit(model, data, steps, env=env, eval_every=eval_every, out=out, **settings)
    sweep = None
    if args.tune_eta:
        retraining = dict(data=data, steps=steps, seed=args.seed, batch_size=args.batch_size)
        retraining["held_out"] = args.held_out
        sweep = tune_eta(model, env, **({} if model.supports_inference_tilt else retraining))
    if DistributedContext(model.device).rank > 0:
        return
    if sweep is not None:
        print(sweep)
        model.save(out / POLICY_FILE)
    elif args.resume:
        # An earlier --tune-eta may have retrained the saved policy, which the checkpoint predates.
        task, model = model.task, load_policy(out, backend=args.backend, device=model.device)
        if task != model.task:
            model.task = task
            model.save(out / POLICY_FILE)
    print(f"Wrote {out / POLICY_FILE}")
    if env is not None:
        print(f"{env}: {evaluate(model, env, episodes=args.episodes)}")
    if sweep is not None:  # The logged action errors are those of the untuned policy.
        return
    for name, subset in ("action_error", "held-out"), ("training_action_error", "training"):
        if name in history.rows[-1]:
            print(f"Action error on {subset} episodes: {history.rows[-1][name]:.4g}")


def _resolve_environment(args: Namespace, model: "Policy") -> str | None:
    """Apply `--env` to the model's metadata. Returns the id to evaluate in, or None for none."""
    from rvs_fast.evaluation.evaluate import check_environment

    model.task = model.task.override_environment(args.env, args.max_episode_steps)
    if args.no_env or model.task.env_id is None:
        return None
    try:
        check_environment(model, args.env)
    except ValueError as error:
        if args.env:
            raise
        print(f"warning: training without the dataset's environment. {error}", file=sys.stderr)
        return None
    return model.task.env_id
