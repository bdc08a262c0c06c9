"""The expert npz files of stable-baselines 2."""

from typing import Any

import numpy as np

from rvs_fast.data.array_checks import check_length, convert_to_flags
from rvs_fast.data.episodes import compute_ends_from_starts
from rvs_fast.data.readers.npz import Archive


def read_stable_baselines(arrays: Archive) -> dict[str, Any]:
    """Read flat arrays, where `episode_starts` flags each episode's first step."""
    observations = np.atleast_1d(arrays["obs"])
    if observations.dtype.kind in "SU":
        raise ValueError(
            "obs holds the paths of image files, which are not opened. Load the images yourself "
            "and pass them to Dataset.from_arrays."
        )
    is_first = convert_to_flags(arrays["episode_starts"], "episode_starts")
    check_length(is_first, "episode_starts", len(observations))
    if not is_first.any():
        raise ValueError("episode_starts is never set. Set it on each episode's first step.")
    return {
        "observations": observations,
        "actions": arrays["actions"],
        "rewards": arrays.get("rewards"),
        "episode_ends": compute_ends_from_starts(is_first),
    }
