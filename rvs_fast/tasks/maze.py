"""Gymnasium-Robotics' point mazes with a fixed start and goal, and undirected datasets for them."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import gymnasium as gym
import numpy as np

from rvs_fast.data.dataset import Dataset
from rvs_fast.data.transforms import apply_goal
from rvs_fast.tasks.recording import record
from rvs_fast.tasks.registry import make_registered
from rvs_fast.validation import check_count

Cell = tuple[int, int]  # Row, column.
GOAL_RADIUS = 0.45
_POSITION_GAIN, _VELOCITY_GAIN, _ACTION_NOISE_STD = 10.0, 1.0, 0.5


class MazeLayout(NamedTuple):
    """A maze's id, the PointMaze id that it wraps, its start and goal cells, and its time limit."""

    env_id: str
    source_id: str
    start: Cell
    goal: Cell
    time_limit: int


LAYOUTS = {
    "umaze": MazeLayout("rvs_fast/UMaze-v0", "PointMaze_UMaze-v3", (3, 1), (1, 1), 300),
    "medium": MazeLayout("rvs_fast/MediumMaze-v0", "PointMaze_Medium-v3", (1, 1), (6, 6), 600),
}


class Maze(gym.Env[np.ndarray, np.ndarray]):
    """Observes (x, y, vx, vy). The reward is −1 per step, and 0 on terminating at the goal.

    Args:
        size: "umaze" or "medium".
        explore: Start in a random cell and never terminate, to record a dataset.

    Raises:
        ValueError: If `size` is unknown, or gymnasium-robotics is not installed.
    """

    def __init__(self, size: str = "medium", explore: bool = False) -> None:
        self.layout, self.explore = _get_layout(size), explore
        self.point_maze = cast(Any, make_registered(self.layout.source_id).unwrapped)
        self.observation_space = self.point_maze.observation_space["observation"]
        self.action_space = self.point_maze.action_space
        self.walls = np.array(self.point_maze.maze.maze_map) == 1
        self.goal = self.get_cell_center(self.layout.goal)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Start an episode. Returns the observation and an empty info dictionary."""
        super().reset(seed=seed)
        cells = {"reset_cell": np.array(self.layout.start), "goal_cell": np.array(self.layout.goal)}
        observation, _ = self.point_maze.reset(seed=seed, options=None if self.explore else cells)
        return observation["observation"], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        """Apply `action`. Returns Gymnasium's five-tuple."""
        state = self.point_maze.point_env.step(action)[0]
        terminated = not self.explore and math.dist(state[:2], self.goal) <= GOAL_RADIUS
        return state, terminated - 1.0, terminated, False, {}

    def close(self) -> None:
        """Close the simulator."""
        self.point_maze.close()

    def get_cell_center(self, cell: Cell) -> np.ndarray:
        """Return the (x, y) of a cell's center."""
        return self.point_maze.maze.cell_rowcol_to_xy(np.array(cell))

    def get_cell(self, state: np.ndarray) -> Cell:
        """Return the cell that contains an observation's (x, y)."""
        row, column = self.point_maze.maze.cell_xy_to_rowcol(state[:2])
        return int(row), int(column)

    def compute_distances(self, goal: Cell) -> dict[Cell, int]:
        """Compute the shortest path length, in cells, from each open cell to `goal`."""
        distances, frontier = {goal: 0}, [goal]
        for cell in frontier:
            for neighbor in _list_neighbors(cell):
                if not self.walls[neighbor] and neighbor not in distances:
                    distances[neighbor] = distances[cell] + 1
                    frontier.append(neighbor)
        return distances


def record_maze(
    size: str = "medium", steps: int = 200_000, seed: int = 0, rewards: bool = True
) -> Dataset:
    """Record a noisy PD controller that follows shortest paths to a sequence of random cells.

    Args:
        size: "umaze" or "medium".
        steps: The minimum number of steps. Each episode lasts the maze's time limit.
        seed: Fixes the start cells, goals and noise.
        rewards: Whether to label steps by the maze's own goal, which the controller ignores.

    Returns:
        A dataset for the maze's environment.

    Raises:
        ValueError: If `size` or `steps` is invalid.
    """
    check_count(steps, "steps")
    layout, maze = _get_layout(size), Maze(size)
    maze.close()  # Only its wall map is needed.
    make_env = partial(gym.make, layout.env_id, explore=True, disable_env_checker=True)
    data = record(
        make_env, partial(_RandomGoalController, maze), math.ceil(steps / layout.time_limit), seed
    )
    data = (
        apply_goal(data, maze.goal, GOAL_RADIUS)
        if rewards
        else replace(data, rewards=None, returns=None)
    )
    return replace(data, env_id=layout.env_id, name=layout.env_id)


class _RandomGoalController:
    def __init__(self, maze: Maze, generator: np.random.Generator) -> None:
        self.maze, self.generator = maze, generator
        self.distances: dict[Cell, int] = {}

    def __call__(self, state: np.ndarray) -> np.ndarray:
        cell = self.maze.get_cell(state)
        while not self.distances.get(cell):
            row, column = self.generator.choice(np.argwhere(~self.maze.walls))
            self.distances = self.maze.compute_distances((int(row), int(column)))
        waypoint = min(
            _list_neighbors(cell), key=lambda neighbor: self.distances.get(neighbor, math.inf)
        )
        force = (
            _POSITION_GAIN * (self.maze.get_cell_center(waypoint) - state[:2])
            - _VELOCITY_GAIN * state[2:]
        )
        return force.clip(-1, 1) + self.generator.normal(0, _ACTION_NOISE_STD, 2)


def _list_neighbors(cell: Cell) -> list[Cell]:
    row, column = cell
    return [(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)]


def _get_layout(size: str) -> MazeLayout:
    if size not in LAYOUTS:
        raise ValueError(f"There is no maze {size!r}. Choose from {', '.join(LAYOUTS)}.")
    return LAYOUTS[size]


for _size, _layout in LAYOUTS.items():
    gym.register(
        _layout.env_id,
        f"{__name__}:Maze",
        max_episode_steps=_layout.time_limit,
        kwargs={"size": _size},
    )
