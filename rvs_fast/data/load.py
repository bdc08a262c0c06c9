"""`load_dataset`: detect a source's format, read it and validate the result."""

import os
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from rvs_fast.data.actions import infer_discrete
from rvs_fast.data.dataset import Dataset
from rvs_fast.data.formats import FORMAT_OPTIONS, open_source
from rvs_fast.validation import OptionError, check_optional_counts

Names = str | Sequence[str] | None


def load_dataset(
    source: Any,
    *,
    label: str | None = None,
    discount: float | None = None,
    max_episode_steps: int | None = None,
    split_on: str | None = None,
    ambiguous_endings: str | None = None,
    autoreset: str | None = None,
    reward_outliers: str | None = None,
    action_space: Any = None,
    discrete: bool | None = None,
    num_actions: int | None = None,
    action_bounds: tuple[ArrayLike, ArrayLike] | None = None,
    env_id: str | None = None,
    download: bool = False,
    observation_keys: Names = None,
    mask: str | None = None,
    observation_columns: Names = None,
    action_columns: Names = None,
    reward_column: str | None = None,
    episode_column: str | None = None,
    step_column: str | None = None,
    termination_column: str | None = None,
    truncation_column: str | None = None,
    done_column: str | None = None,
    ignore_columns: Names = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Dataset:
    """Read a dataset from a file, a directory or an object in memory.

    The options up to `env_id` apply to every format, and override what the source states. The rest
    are format-specific, and an error with any other format. In column names, `*` is a wildcard.

    Args:
        source: A path, a Minari id or dataset, a DataFrame, or a dict of arrays.
        label: "discounted" or "average"; see `return_labels`.
        discount: γ of discounted labels.
        max_episode_steps: The time limit.
        split_on: See `Dataset.from_arrays`.
        ambiguous_endings: See `Dataset.from_arrays`.
        autoreset: See `Dataset.from_arrays`.
        reward_outliers: See `Dataset.from_arrays`.
        action_space: A Gymnasium space or an `ActionSpace`.
        discrete: Whether actions are discrete.
        num_actions: The number of discrete actions.
        action_bounds: `(low, high)` of continuous actions.
        env_id: The Gymnasium id of the environment to evaluate in.
        download: Whether to download a Minari id that has no local copy.
        observation_keys: The parts of a Dict or Tuple observation to keep, in order.
        mask: The name of a robomimic list of demonstrations.
        observation_columns: A table's observation columns, in order.
        action_columns: Its action columns, in order; empty if it has none.
        reward_column: Its reward column; "" if it has none.
        episode_column: Its episode id column.
        step_column: Its step counter or timestamp column.
        termination_column: Its termination flag column.
        truncation_column: Its truncation flag column.
        done_column: Its column that flags either cause.
        ignore_columns: Columns to exclude.
        separator: A CSV file's cell separator. By default it is detected.
        decimal: A CSV file's decimal separator. By default it is detected.
        encoding: A CSV file's text encoding. Defaults to UTF-8.

    Returns:
        The dataset, with return labels if it has rewards.

    Raises:
        FileNotFoundError: If `source` does not exist.
        ValueError: If the data is invalid, or ambiguous in a way that changes the policy.
    """
    options = {name: value for name, value in locals().items() if value is not None}
    options.pop("source", None)
    if not download:
        options.pop("download", None)
    for name in options:
        if name.endswith(("_column", "_columns", "_keys")):
            options[name] = _convert_to_names(options[name])
    if num_actions is not None or action_bounds is not None:
        options.setdefault("discrete", num_actions is not None)
    check_optional_counts(max_episode_steps=max_episode_steps)
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else type(source).__name__
    try:
        return _read_source(source, name, options)
    except ValueError as error:
        raise OptionError(f"{name}: {getattr(error, 'template', error)}") from error


def _read_source(source: Any, name: str, options: dict[str, Any]) -> Dataset:
    overrides = {key: value for key, value in options.items() if key not in FORMAT_OPTIONS}
    with open_source(source) as (source_format, content):
        for key in options:
            if key in FORMAT_OPTIONS and key not in source_format.options:
                raise OptionError(f"`{key}` does not apply to {source_format.name}. Omit it.")
        keys = options.keys() & {*source_format.options, *source_format.shared_options}
        fields = source_format.read(content, **{key: options[key] for key in keys})
        fields.setdefault("name", name)
        # An override also discards the stored metadata that it contradicts.
        if "action_space" in overrides:
            for key in "discrete", "num_actions", "action_bounds":
                fields.pop(key, None)
        if "discrete" in overrides:
            fields.pop("action_bounds" if overrides["discrete"] else "num_actions", None)
        if overrides.get("env_id") not in (None, fields.get("env_id")):
            fields.pop("env_kwargs", None)
        fields |= overrides
        is_kind_unknown = fields.keys().isdisjoint({"discrete", "action_space"})
        if is_kind_unknown and "actions" in fields and not source_format.has_reliable_dtypes:
            fields["discrete"] = infer_discrete(fields["actions"])
        return Dataset.from_arrays(**fields)


def _convert_to_names(names: Any) -> list[str]:
    return [str(names)] if isinstance(names, str | int) else list(map(str, names))
