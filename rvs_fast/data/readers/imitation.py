"""The npz files of the imitation library. For its tables, see `table.trajectories`."""

from typing import Any

import numpy as np

from rvs_fast.data.array_checks import (
    convert_to_column,
    convert_to_ends,
    convert_to_flags,
    convert_to_numbers,
)
from rvs_fast.data.readers.npz import Archive


def read_imitation(arrays: Archive) -> dict[str, Any]:
    """Read concatenated trajectories, each with T + 1 observations for its T actions."""
    observations, actions = (convert_to_numbers(arrays[name], name) for name in ("obs", "acts"))
    boundaries = arrays["indices"]
    boundaries = convert_to_column(boundaries, "indices") if boundaries.size else np.arange(0)
    ends = convert_to_ends(np.append(boundaries, len(actions)), len(actions))
    is_complete = convert_to_flags(arrays["terminal"], "terminal")
    if len(observations) != len(actions) + len(ends) or len(is_complete) != len(ends):
        raise ValueError(
            f"{len(actions)} acts in {len(ends)} episodes require {len(actions) + len(ends)} obs "
            f"and {len(ends)} terminal flags, not {len(observations)} and {len(is_complete)}. "
            "Write the file again."
        )
    final_rows = ends + np.arange(len(ends))
    return {
        "observations": np.delete(observations, final_rows, axis=0),
        "final_observations": observations[final_rows],
        "actions": actions,
        "rewards": arrays.get("rews"),
        "episode_ends": ends,
        # `terminal` is set at a time limit too: it only says that the episode is not a fragment.
        "dones": is_complete,
    }
