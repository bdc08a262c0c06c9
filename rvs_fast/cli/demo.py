"""Record mixed-quality Pendulum episodes, train IRvS, and compare it with and without the tilt."""

import math
from argparse import ArgumentParser, Namespace

from rvs_fast.cli.arguments import COUNT, DIRECTORY


def add_arguments(parser: ArgumentParser) -> None:
    """Register the command's options."""
    parser.add_argument("--steps", default=4000, help="default: 4000", **COUNT)
    parser.add_argument("--out", default="runs/demo", help="default: runs/demo", **DIRECTORY)


def run(args: Namespace) -> None:
    """Train, then print and plot the mean returns."""
    from rvs_fast import IRvS, evaluate, fit
    from rvs_fast.evaluation.evaluate import Evaluation
    from rvs_fast.evaluation.plots import plot_bars
    from rvs_fast.tasks import record_pendulum

    data = record_pendulum()
    print(f"Recorded {data.num_episodes} episodes of {data.env_id}, most with a low return.")
    model = IRvS.from_dataset(data, seed=0)
    fit(model, data, args.steps)
    assert data.episode_returns is not None
    results = {
        "Dataset": Evaluation(data.episode_returns, data.episode_lengths),
        "IRvS, untilted": evaluate(model, episodes=30, eta=math.inf),
        "IRvS, tilted": evaluate(model, episodes=30),
    }
    for name, result in results.items():
        print(f"{name + ':':16}{result}")
    plot_path = args.out / "demo.png"
    plot_bars({name: (r.mean, r.standard_error) for name, r in results.items()}, plot_path)
    print(f"Wrote {plot_path}")
