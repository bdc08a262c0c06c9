"""MSCP in the U-maze, pretrained on a dataset without actions or rewards."""

from dataclasses import replace

import numpy as np

import rvs_fast
from benchmarks.learning import online_runs
from rvs_fast.tasks.maze import Maze, record_maze


def compute_goal_distances(maze, states):
    """Return each state's path length to the goal in cells, or infinity inside a wall.

    The path is straight to the center of the same or an adjacent cell, then follows the grid.
    """
    cell_distances, distances = maze.compute_distances(maze.layout.goal), []
    for state in states:
        row, column = maze.get_cell(state)
        path_lengths = [
            distance + np.linalg.norm(maze.get_cell_center(cell) - state[:2])
            for cell, distance in cell_distances.items()
            if abs(cell[0] - row) + abs(cell[1] - column) <= 1
        ]
        distances.append(min(path_lengths) if (row, column) in cell_distances else np.inf)
    return np.array(distances)


def compute_progress_rate(model, maze, states):
    """Return the fraction of `states` whose subgoal is closer to the goal than the state is."""
    subgoal_distances = compute_goal_distances(maze, model.subgoal(states))
    return np.mean(subgoal_distances < compute_goal_distances(maze, states))


def main():
    parser = online_runs.build_parser(__doc__, "mscp", online_steps=60_000, seeds=1, episodes=50)
    args = parser.parse_args()
    maze, data = Maze("umaze"), replace(record_maze("umaze", rewards=False), actions=None)
    options = dict(action_space=maze.action_space, goal=[*maze.goal, 0, 0], width=online_runs.WIDTH)
    states = record_maze("umaze", 20_000, seed=1).observations[::10]

    for seed in range(args.seeds):
        untrained = rvs_fast.MSCP.from_dataset(data, seed=seed, **options)
        pretrained = rvs_fast.MSCP.from_dataset(data, seed=seed, **options)
        online_runs.pretrain(pretrained, data, args, "planners", seed)
        unguided = rvs_fast.MSCP.from_dataset(data, guidance=0.0, **options)
        unguided.load_state_dict(pretrained.state_dict())
        variants = {
            "mscp": (pretrained, data),
            "control": (untrained, None),
            "unguided": (unguided, data),
        }
        for name, (model, offline_data) in variants.items():
            progress_rate = compute_progress_rate(model, maze, states)
            rate_from_rest = compute_progress_rate(model, maze, states * [1, 1, 0, 0])
            history = online_runs.train_online(
                model, None, args, name, seed, data=offline_data, eval_every=5000
            )
            lengths = rvs_fast.evaluate(model, episodes=args.episodes).lengths
            success_rate = np.mean(lengths < maze.layout.time_limit)
            print(
                f"{name}, seed {seed}: {progress_rate:.0%} of subgoals are closer to the goal, "
                f"{rate_from_rest:.0%} from rest; {success_rate:.0%} success, "
                f"{lengths.mean():.0f} steps per episode; "
                f"returns every 5,000 steps: {np.round(history.series('return')[1])}",
                flush=True,
            )


if __name__ == "__main__":
    main()
