"""Arguments that several commands share, and their conversion to Python options."""

import json
import os
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rvs_fast.validation import OptionMessage

POLICY_HELP = "a .safetensors file, or a run's output directory"
ETA_HELP = "temperature of the tilt; inf for no tilt"
FIT_OPTIONS = ("seed", "batch_size", "resume", "overwrite", "tensorboard")
_DEFAULT_EVALUATION_COUNT = 5


def parse_count(text: str) -> int:
    """Parse a positive integer, as an argparse `type`."""
    if int(text) < 1:
        raise ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse_option(text: str) -> tuple[str, Any]:
    """Parse `NAME=JSON` into a name and a value, as an argparse `type`."""
    name, _, value = text.partition("=")
    try:
        return name.replace("-", "_"), json.loads(value)
    except json.JSONDecodeError:
        raise ArgumentTypeError(f"{text!r} is not NAME=JSON, such as encoder=[512,512]") from None


# Keyword arguments of `add_argument`.
COUNT: dict[str, Any] = dict(type=parse_count, metavar="N")
DIRECTORY: dict[str, Any] = dict(type=Path, metavar="DIR")
OPTIONS: dict[str, Any] = dict(type=parse_option, action="append", default=[], metavar="NAME=JSON")


def add_training_arguments(parser: ArgumentParser) -> None:
    """Register the options of `fit` and `fit_online`."""
    add = parser.add_argument
    add("--seed", type=int, default=0, help="default: 0")
    add("--batch-size", default=256, help="default: 256", **COUNT)
    add("--backend", default="auto", choices=["auto", "cpu", "triton", "reference"])
    add("--option", help="any option of the algorithm, such as width=256; repeatable", **OPTIONS)
    add("--eval-every", help="steps between evaluations (default: a fifth of the run)", **COUNT)
    add("--tensorboard", action="store_true", help="also write metrics for TensorBoard")
    add("--resume", action="store_true", help="resume the run in DIR")
    add("--overwrite", action="store_true", help="replace the run in DIR")


def add_evaluation_arguments(parser: ArgumentParser) -> None:
    """Register the options of `evaluate`, and the device."""
    add = parser.add_argument
    add("--env", metavar="ID", help="a Gymnasium id (default: the dataset's)")
    add("--episodes", default=20, help="evaluation episodes (default: 20)", **COUNT)
    add("--max-episode-steps", help="overrides the environment's time limit", **COUNT)
    add("--device", help="cpu or cuda (default: cuda if there is a GPU)")


def get_options(args: Namespace, *names: str) -> dict[str, Any]:
    """Return the named arguments as keyword arguments, omitting those that are None."""
    return {name: getattr(args, name) for name in names if getattr(args, name) is not None}


def get_eval_every(args: Namespace, steps: int) -> int:
    """Return `--eval-every`, or its default for a run of `steps` steps."""
    return args.eval_every or max(1, steps // _DEFAULT_EVALUATION_COUNT)


def select_device(args: Namespace) -> str:
    """Resolve `--device`. Under `torchrun`, "cuda" is the GPU of the process's local rank.

    Raises:
        ValueError: If torch cannot allocate on the device.
    """
    import torch

    device = args.device or ("cuda" if torch.cuda.is_available() else "cpu")
    if device == "cuda":
        device = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device {args.device} cannot be used: {error!s:.200}") from error
    return device


def format_short_name(source: str) -> str:
    """Name a default output directory: a file's stem, or a Minari id with dashes for slashes."""
    path = Path(source)
    return path.resolve().stem if path.exists() else source.replace("/", "-")


def format_flag(option: str) -> str:
    """Spell a Python option as a flag: `held_out` is `--held-out`."""
    return f"--{option.replace('_', '-')}"


def format_message(error: object, flags: Mapping[str, str]) -> str:
    """Return the message of an error or warning, with the options that it carries as `flags`."""
    return error.format_message(flags) if isinstance(error, OptionMessage) else str(error)
