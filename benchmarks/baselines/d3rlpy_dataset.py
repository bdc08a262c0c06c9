"""Dataset export for the scripts that run in d3rlpy's separate Python environment."""

import numpy as np


def write_dataset(data, path):
    """Save `data` to an .npz file whose keys are the arguments of d3rlpy's `MDPDataset`."""
    terminals, timeouts = np.zeros((2, len(data)), bool)
    terminals[data.episode_ends - 1] = data.terminated
    timeouts[data.episode_ends - 1] = ~data.terminated
    names = ("observations", "actions", "rewards")
    fields = {name: getattr(data, name).astype(np.float32) for name in names}
    np.savez(path, **fields, terminals=terminals, timeouts=timeouts)
