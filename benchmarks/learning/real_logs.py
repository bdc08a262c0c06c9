"""Each algorithm on public datasets. The Door row is in scores, and the others are in returns."""

from pathlib import Path

from benchmarks.learning import trials
from rvs_fast.algorithms import ALGORITHMS, D2D_ALGORITHMS

# Title: (relative path, environment id, extra keyword arguments of `run_trial`).
DATASETS = {
    "CartPole": ("d3rlpy/cartpole_v1.1.0.h5", "CartPole-v1", {"max_episode_steps": 200}),
    "Pendulum": ("d3rlpy/pendulum_v1.1.0.h5", "Pendulum-v1", {}),
    "Pendulum, expert": ("stable_baselines/expert_pendulum.npz", "Pendulum-v1", {}),
    "Acrobot": ("csv/acrobot_dataset.csv", "Acrobot-v1", {}),
    "Door": ("minari/D4RL/door/human-v2", None, {}),
}


def main():
    parser = trials.build_parser(__doc__, "real-logs")
    parser.add_argument("directory", type=Path, help="contains the files listed in docs/results.md")
    parser.add_argument("--algos", nargs="+", choices=ALGORITHMS, default=D2D_ALGORITHMS)
    parser.add_argument("--logs", nargs="+", choices=DATASETS, default=DATASETS)
    args = parser.parse_args()
    cells = [
        trials.Cell(
            row,
            ALGORITHMS[name],
            str(args.directory / path),
            name,
            args.seeds,
            env,
            trial_kwargs=trial_kwargs,
        )
        for row, (path, env, trial_kwargs) in DATASETS.items()
        if row in args.logs
        for name in args.algos
    ]
    print(trials.format_scores(trials.run_cells(cells, args)))


if __name__ == "__main__":
    main()
