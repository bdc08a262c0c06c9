"""Small environments with scripted behavior policies, for datasets that need no download.

Importing this registers their environments, such as "rvs_fast/TwoTargets-v0", with Gymnasium.
"""

from rvs_fast.tasks.fork import Fork, record_fork
from rvs_fast.tasks.maze import Maze, record_maze
from rvs_fast.tasks.pendulum import record_pendulum
from rvs_fast.tasks.recording import record
from rvs_fast.tasks.two_targets import TwoTargets, record_two_targets

__all__ = [
    "Fork",
    "Maze",
    "TwoTargets",
    "record",
    "record_fork",
    "record_maze",
    "record_pendulum",
    "record_two_targets",
]
