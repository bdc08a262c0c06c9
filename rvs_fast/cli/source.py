"""The arguments that name a dataset and configure its reader."""

import sys
import warnings
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from rvs_fast.cli.arguments import format_flag, format_message
from rvs_fast.validation import OptionMessage

if TYPE_CHECKING:
    from rvs_fast.data.dataset import Dataset


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _parse_character(text: str) -> str:
    return "\t" if text in ("tab", r"\t") else text


_NAMES = {"type": _parse_names, "metavar": "A,B"}
_NAME = {"metavar": "NAME"}
_INTEGER = {"type": int, "metavar": "N"}
_CHARACTER = {"metavar": "CHARACTER"}
# For each argument group: an option of `load_dataset`, its help, and keywords for `add_argument`.
_OPTIONS: dict[str, list[tuple[str, str, dict[str, Any]]]] = {
    "reading the dataset": [
        ("download", "download a Minari id that is not stored locally", {"action": "store_true"}),
        ("max_episode_steps", "the time limit of the dataset's episodes", _INTEGER),
        ("split_on", "the flags that end an episode", {"choices": ("either", "truncations")}),
        (
            "ambiguous_endings",
            "how episodes ended, where neither a flag nor the data determines it",
            {"choices": ("terminated", "truncated")},
        ),
        (
            "autoreset",
            "whether a vector environment's reset rows are present (default: detect)",
            {"choices": ("next_step", "none")},
        ),
        ("reward_outliers", "how to treat isolated extreme rewards", {"choices": ("keep", "clip")}),
        ("num_actions", "the number of discrete actions", _INTEGER),
        (
            "action_bounds",
            "the range of continuous actions",
            {"type": float, "nargs": 2, "metavar": ("LOW", "HIGH")},
        ),
        ("observation_keys", "the keys of a Dict or Tuple observation to keep", _NAMES),
        ("mask", "a robomimic filter key, such as train", _NAME),
        ("label", "discounted, average or, in train, value", {"metavar": "KIND"}),
        ("discount", "the discount of discounted labels", {"type": float, "metavar": "GAMMA"}),
    ],
    "tables (common column names are detected without these)": [
        ("observation_columns", "the observation, in order; * is a wildcard", _NAMES),
        ("action_columns", "the action, in order", _NAMES),
        ("reward_column", "the reward", _NAME),
        ("episode_column", "the episode id", _NAME),
        ("step_column", "the step index within an episode", _NAME),
        ("termination_column", "a flag for a terminal state", _NAME),
        ("truncation_column", "a flag for a time limit", _NAME),
        ("done_column", "a flag for termination or truncation", _NAME),
        ("ignore_columns", "columns to exclude", _NAMES),
        ("separator", "a CSV file's delimiter", {"type": _parse_character, **_CHARACTER}),
        ("decimal", "a CSV file's decimal mark", _CHARACTER),
        ("encoding", "a CSV file's encoding (default: utf-8)", _NAME),
    ],
}
_OPTION_NAMES = [option for group in _OPTIONS.values() for option, _, _ in group]
SOURCE_FLAGS = {option: format_flag(option) for option in _OPTION_NAMES} | {
    "max_episode_steps": "--step-limit",
    "label": "--labels",
    "download=True": "--download",
    "discrete=True": "--discrete",
    "discrete=False": "--continuous",
}


def add_source_arguments(parser: ArgumentParser, required: bool = True) -> None:
    """Register SOURCE and the options of `load_dataset`, which are stored as `source_<option>`."""
    parser.add_argument(
        "source",
        metavar="SOURCE",
        nargs=None if required else "?",
        help="a Minari id or directory, or a .csv, .parquet, .hdf5, .h5 or .npz file",
    )
    groups = [parser.add_argument_group(title) for title in _OPTIONS]
    for group, options in zip(groups, _OPTIONS.values(), strict=True):
        for option, text, settings in options:
            group.add_argument(SOURCE_FLAGS[option], dest=f"source_{option}", help=text, **settings)
    add = groups[0].add_mutually_exclusive_group().add_argument
    switch: dict[str, Any] = dict(dest="source_discrete", action="store_const")
    add("--discrete", const=True, help="actions are indices", **switch)
    add("--continuous", const=False, help="actions are real-valued", **switch)


def load_source(args: Namespace, **overrides: Any) -> "Dataset":
    """Call `load_source_with_warnings`, print the warnings to stderr, and return the dataset."""
    data, messages = load_source_with_warnings(args, **overrides)
    for message in messages:
        print(f"warning: {message}", file=sys.stderr)
    return data


def load_source_with_warnings(args: Namespace, **overrides: Any) -> tuple["Dataset", list[str]]:
    """Load SOURCE.

    Args:
        args: The parsed command line.
        **overrides: Arguments of `load_dataset` that replace the command line's.

    Returns:
        The dataset, and the reader's warnings with options spelled as flags.

    Raises:
        ValueError: If the dataset or an option is invalid.
        FileNotFoundError: If SOURCE does not exist.
    """
    from rvs_fast.data.array_checks import DataWarning
    from rvs_fast.data.load import load_dataset

    options = {name: getattr(args, f"source_{name}") for name in [*_OPTION_NAMES, "discrete"]}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", DataWarning)
        try:
            data = load_dataset(**{"source": args.source} | options | overrides)
        except OptionMessage as error:
            # Not left to `main`, where `max_episode_steps` is the environment's flag instead.
            error_type = FileNotFoundError if isinstance(error, FileNotFoundError) else ValueError
            raise error_type(error.format_message(SOURCE_FLAGS)) from error
    return data, [format_message(warning.message, SOURCE_FLAGS) for warning in caught]
