"""D4RL's flat arrays, in an HDF5 file, an npz file or a dict."""

from typing import Any

from rvs_fast.data.array_checks import check_finite, check_length, convert_to_flags, warn
from rvs_fast.data.episodes import compute_ends_from_flags
from rvs_fast.data.observations import convert_observations, infer_layout
from rvs_fast.data.time_limit import infer_time_limit

_ARRAY_NAMES = {
    "observations": ("observations", "obs", "states", "observation", "state"),
    "actions": ("actions", "acts", "action"),
    "rewards": ("rewards", "rews", "reward"),
    "terminations": ("terminals", "terminations", "terminated", "terminal"),
    "truncations": ("timeouts", "truncations", "truncated", "timeout"),
    "dones": ("dones", "done"),
    "episode_ends": ("episode_ends",),
    "next_observations": ("next_observations", "next_obs", "next_states"),
}


def read_d4rl(arrays: Any, *, max_episode_steps: int | None = None) -> dict[str, Any]:
    """Read flat arrays under D4RL's names, or their common synonyms."""
    fields = {}
    for field, names in _ARRAY_NAMES.items():
        if name := next((name for name in names if name in arrays), None):
            is_lazy = field == "next_observations" and hasattr(arrays, "open_lazily")
            fields[field] = arrays.open_lazily(name) if is_lazy else arrays[name]
    if "observations" not in fields:
        raise ValueError(
            f"No known format has these keys: {', '.join(map(str, list(arrays)[:12])) or 'none'}. "
            "Name the arrays observations, actions, rewards, terminals and timeouts, or pass them "
            "to Dataset.from_arrays."
        )
    if missing := [field for field in ("actions", "rewards") if field not in fields]:
        known = {name for names in _ARRAY_NAMES.values() for name in names} | {"infos", "metadata"}
        if unused := [str(key) for key in arrays if str(key).partition("/")[0] not in known]:
            warn(
                f"No array is named {' or '.join(missing)}, and these were ignored: "
                f"{', '.join(unused[:12])}. To use one, pass the arrays to Dataset.from_arrays."
            )
    end_fields = {"truncations", "dones", "episode_ends", "next_observations"}
    if max_episode_steps is None and "terminations" in fields and not fields.keys() & end_fields:
        fields["max_episode_steps"] = _infer_max_episode_steps(fields)
    return fields


def _infer_max_episode_steps(fields: dict[str, Any]) -> int | None:
    terminations = convert_to_flags(fields["terminations"], "terminations")
    if terminations.all() or not terminations.any():
        return None
    layout = infer_layout(fields["observations"])
    observations = convert_observations(fields["observations"], layout, "observations")
    check_length(terminations, "terminations", len(observations))
    check_finite(observations, "observations", compute_ends_from_flags(terminations))
    return infer_time_limit(observations, terminations, has_rewards="rewards" in fields)
