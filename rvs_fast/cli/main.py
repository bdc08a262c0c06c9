"""Parses the command line, runs the command, and prints user errors without a traceback."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from importlib import import_module, metadata

from rvs_fast.cli.arguments import format_flag, format_message
from rvs_fast.cli.source import SOURCE_FLAGS

COMMANDS = ("demo", "inspect", "train", "evaluate", "compare", "export", "uber", "mscp", "rafa")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `rvs-fast`.

    Args:
        arguments: The command line without the program's name. Defaults to `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 on an error, 130 if interrupted.
    """
    parser = ArgumentParser(prog="rvs-fast", description="Turn logged episodes into a policy.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {_get_version()}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = import_module(f"rvs_fast.cli.{name}")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    try:
        args.run(args)
    except BrokenPipeError:  # The reader, such as `head`, closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ValueError, OSError) as error:
        message = format_message(error, _collect_flags(args))
        print(f"rvs-fast {args.command}: {message}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        hint = " Add --resume to continue." if "resume" in args else ""
        if args.command in ("compare", "rafa"):
            hint = " Run the command again to resume."
        print(f"\nInterrupted.{hint}", file=sys.stderr)
        return 130
    return 0


def _get_version() -> str:
    try:
        return metadata.version("rvs_fast")
    except metadata.PackageNotFoundError:
        return "(source tree, not installed)"


def _collect_flags(args: Namespace) -> dict[str, str]:
    """Map each option of the running command to its flag. A switch stands for `name=True`."""
    flags = {key: format_flag(name) for name in vars(args) for key in (name, f"{name}=True")}
    return SOURCE_FLAGS | flags if "source" in args else flags
