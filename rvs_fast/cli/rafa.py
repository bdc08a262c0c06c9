"""Solve puzzles or text games by planning with a language model."""

import json
import os
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from rvs_fast.cli.arguments import COUNT, DIRECTORY, format_flag, get_options

if TYPE_CHECKING:
    from rvs_fast.rafa import Model, Task

_SETTING_HELP = {
    "proposals": "actions expanded from each search state",
    "beam": "paths kept at each depth",
    "depth": "search depth, in actions",
    "steps": "maximum steps per trial",
    "trials": "maximum trials per task",
    "max_calls": "maximum model calls per task",
}


def add_arguments(parser: ArgumentParser) -> None:
    """Register the command's options."""
    tasks = parser.add_mutually_exclusive_group(required=True)
    tasks.add_argument("--puzzles", help="random Game of 24 puzzles", **COUNT)
    tasks.add_argument("--numbers", nargs="+", metavar='"A B C D"', help="explicit puzzles")
    tasks.add_argument("--games", nargs="+", metavar="PATH", help="game files or directories")
    parser.add_argument("--seed", type=int, default=0, help="for --puzzles and --scripted")
    parser.add_argument("--out", default="runs/rafa", help="default: runs/rafa", **DIRECTORY)

    model = parser.add_argument_group("model")
    model.add_argument("--base-url", metavar="URL", help="OpenAI-compatible endpoint")
    model.add_argument("--model", metavar="NAME", help="model name on the server")
    model.add_argument(
        "--api-key-env", metavar="VARIABLE", help="contains the API key (default: no key)"
    )
    model.add_argument("--timeout", type=float, metavar="SECONDS", help="default: 120")
    model.add_argument("--retries", type=int, metavar="N", help="per request (default: 2)")
    model.add_argument("--max-tokens", help="per reply (default: 512)", **COUNT)
    model.add_argument("--request", type=json.loads, metavar="JSON", help="extra request fields")
    model.add_argument("--concurrency", help="parallel calls (default: 4)", **COUNT)
    model.add_argument("--scripted", action="store_true", help="use a mock model, no server")

    search = parser.add_argument_group("search (defaults depend on the task)")
    for name, help_text in _SETTING_HELP.items():
        search.add_argument(format_flag(name), help=help_text, **COUNT)


def run(args: Namespace) -> None:
    """Solve the tasks and print the results table.

    Args:
        args: The parsed options.

    Raises:
        ValueError: If an option is invalid, or if any task's result is `failed`.
        ServerError: If the chat server fails.
    """
    from rvs_fast import rafa
    from rvs_fast.rafa.runs import TABLE_FILENAME

    overrides = get_options(args, *_SETTING_HELP)
    try:
        results = rafa.run(_build_tasks(args), _build_model(args), out=args.out, **overrides)
    except rafa.ServerError as error:
        hint = f"Finished tasks are kept in {args.out}. Run the command again to resume."
        raise rafa.ServerError(f"{error} {hint}") from None
    print(f"{results}\n\nWrote {args.out / TABLE_FILENAME}")
    if failed_count := sum(result.failed for result in results.results):
        raise ValueError(
            f"{failed_count} of {len(results.results)} tasks failed because their model calls "
            "failed. Run the command again to rerun them. Truncated replies need a larger "
            "--max-tokens, and a new --out if any task has finished."
        )


def _build_tasks(args: Namespace) -> list["Task"]:
    from rvs_fast.rafa import Game24, TextGame

    if args.games:
        return [*TextGame.find(*args.games)]
    return [
        *(map(Game24, args.numbers) if args.numbers else Game24.sample(args.puzzles, args.seed))
    ]


def _build_model(args: Namespace) -> "Model":
    from rvs_fast.rafa import Chat, LanguageModel, ScriptedModel

    if args.scripted and not (args.base_url or args.model):
        return ScriptedModel(args.seed)
    if args.scripted or not (args.base_url and args.model):
        raise ValueError("Pass either both --base-url and --model, or --scripted.")
    api_key = os.environ.get(args.api_key_env) if args.api_key_env else None
    if args.api_key_env and api_key is None:
        # The argument is not quoted, because it could be the key itself.
        raise ValueError("--api-key-env must name an environment variable that is set.")
    options = get_options(args, "timeout", "retries", "max_tokens", "request")
    chat = Chat(args.base_url, args.model, api_key=api_key, **options)
    return LanguageModel(chat, **get_options(args, "concurrency"))
