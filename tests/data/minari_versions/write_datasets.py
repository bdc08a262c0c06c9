"""Write the datasets in this directory with the Minari version that is first on the path.

pip install --no-deps --target /tmp/minari minari==0.4.3 portion sortedcontainers
PYTHONPATH=/tmp/minari python tests/data/minari_versions/write_datasets.py
"""

import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

import gymnasium as gym
import numpy as np

# Minari 0.4 imports these for uploads and for its DataCollector. Its storage uses neither.
for module in ("google", "google.cloud", "gymnasium.wrappers.record_episode_statistics"):
    sys.modules[module] = MagicMock()

import minari  # noqa: E402


def build_episode(index: int, length: int) -> dict:
    is_last = np.arange(length) == length - 1
    return {
        "observations": np.arange(3 * (length + 1), dtype=np.float32).reshape(-1, 3) / 16,
        "actions": np.full((length, 1), index - 0.5, np.float32),
        "rewards": np.full(length, index + 1.0),
        "terminations": is_last & (index == 1),
        "truncations": is_last & (index == 0),
    }


def write_datasets() -> None:
    os.environ["MINARI_DATASETS_PATH"] = str(Path(__file__).parent / minari.__version__)
    episodes = [build_episode(0, 3), build_episode(1, 2)]
    options = {"env": gym.make("Pendulum-v1"), "ref_min_score": -5.0, "ref_max_score": 7.0}
    if minari.__version__.startswith("0.4"):
        minari.create_dataset_from_buffers("pendulum-hdf5-v0", buffer=episodes, **options)
        return
    buffers = [minari.data_collector.EpisodeBuffer(**episode) for episode in episodes]
    for storage in ("hdf5", "arrow"):
        minari.create_dataset_from_buffers(
            f"pendulum-{storage}-v0", buffers, data_format=storage, **options
        )


if __name__ == "__main__":
    write_datasets()
