"""Resumable runs over many tasks, with one record file per task."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from tqdm import tqdm

from rvs_fast.filesystem import atomic_path, lock_directory
from rvs_fast.rafa.agent import solve
from rvs_fast.rafa.model import Model
from rvs_fast.rafa.results import TABLE_COLUMNS, Interaction, Result, Results
from rvs_fast.rafa.task import Task

TABLE_FILENAME = "results.md"
_DIGEST_LENGTH = 16
_TASK_CONFIG_ATTRIBUTES = ("rules", "prediction_question", "value_question", "votes")


@dataclass(frozen=True)
class _Record:
    """The content of one `tasks/<digest>.json` file. The field names are its keys."""

    setup: dict[str, Any]
    task_config: dict[str, Any]
    result: Result


def run(
    tasks: Iterable[Task],
    model: Model,
    *,
    out: str | os.PathLike[str],
    progress: bool = True,
    **overrides: Any,
) -> Results:
    """Solve each task that has no result in `out`, or whose saved result is `failed`.

    Args:
        tasks: Tasks with distinct names and equal settings.
        model: The model that the planner queries.
        out: Output directory. Each result is saved under `tasks/` when its task ends, and
            `results.md` lists every result in the directory.
        progress: Whether to show a progress bar.
        **overrides: Fields of `Settings` that replace the tasks' own.

    Returns:
        The results of `tasks`, in the same order.

    Raises:
        ValueError: If `tasks` or `overrides` is invalid, or if `out` is locked by another run,
            contains an unrelated `results.md`, or contains results of a different configuration.
        ServerError: If the chat server fails. Saved results are kept.
    """
    tasks, output_directory = list(tasks), Path(out)
    setup = _build_setup(tasks, model, overrides)
    task_configs = {
        task.name: {name: getattr(task, name) for name in _TASK_CONFIG_ATTRIBUTES} for task in tasks
    }
    with lock_directory(output_directory):
        _validate_existing_table(output_directory / TABLE_FILENAME)
        results = {}
        for record in _read_records(output_directory):
            task_config = task_configs.get(record.result.task, record.task_config)
            _validate_resume(output_directory, record, setup, task_config)
            results[record.result.task] = record.result
        task_names = list(dict.fromkeys([*task_configs, *sorted(results)]))

        def write_table() -> None:
            table = Results(setup, [results[name] for name in task_names if name in results])
            with atomic_path(output_directory / TABLE_FILENAME) as temporary_path:
                temporary_path.write_text(f"{table}\n", encoding="utf-8")

        pending = [task for task in tasks if task.name not in results or results[task.name].failed]
        # Reruns come last, so that a task whose first prompt is refused cannot block new tasks.
        pending.sort(key=lambda task: task.name in results)
        finished_count = len(tasks) - len(pending)
        with tqdm(
            total=len(tasks), initial=finished_count, unit="task", disable=not progress
        ) as progress_bar:
            for task in pending:
                # A task can take minutes, so the progress bar is updated after each action.
                on_step = partial(_show_progress, progress_bar, count(1))
                result = results[task.name] = solve(task, model, on_step=on_step, **overrides)
                _write_record(output_directory, _Record(setup, task_configs[task.name], result))
                write_table()
                progress_bar.update()
        if not pending:
            write_table()  # An earlier run may have been interrupted after its last record.
    return Results(setup, [results[task.name] for task in tasks])


def load_results(out: str | os.PathLike[str]) -> Results:
    """Load every saved result of a complete or interrupted run.

    Args:
        out: The run's output directory.

    Returns:
        The results, sorted by task name.

    Raises:
        FileNotFoundError: If `out` contains no results.
        ValueError: If a record file is corrupt.
    """
    records = sorted(_read_records(Path(out)), key=lambda record: record.result.task)
    if not records:
        raise FileNotFoundError(f"{out} contains no results.")
    # The record of a failed task can predate a change of the request fields.
    setup = min(records, key=lambda record: record.result.failed).setup
    return Results(setup, [record.result for record in records])


def _build_setup(tasks: list[Task], model: Model, overrides: dict[str, Any]) -> dict[str, Any]:
    if not tasks:
        raise ValueError("There are no tasks to run.")
    name, task_count = Counter(task.name for task in tasks).most_common(1)[0]
    if task_count > 1:
        raise ValueError(f"{task_count} tasks are named {name!r}. Task names must be unique.")
    settings = {task.settings.replace(**overrides) for task in tasks}
    if len(settings) > 1:
        raise ValueError(
            f"The tasks of one run must have the same settings, but these have {len(settings)} "
            "different ones. Use one run for each."
        )
    return json.loads(json.dumps(model.run_config | asdict(settings.pop())))


def _validate_existing_table(path: Path) -> None:
    if path.exists():
        header = path.read_text(encoding="utf-8", errors="replace").partition("\n")[0]
        if tuple(map(str.strip, header.strip("|").split("|"))) != TABLE_COLUMNS:
            raise ValueError(
                f"{path} is not a RAFA results table, and this run would overwrite it. Use another "
                "output directory."
            )


def _validate_resume(
    output_directory: Path, record: _Record, setup: dict[str, Any], task_config: dict[str, Any]
) -> None:
    saved_config = task_config | record.task_config | record.setup
    current_config = task_config | setup
    for name in current_config | saved_config:
        if name == "request" and record.result.failed:
            continue  # Changing a request field such as max_tokens is how such a failure is fixed.
        saved_value, current_value = saved_config.get(name), current_config.get(name)
        if saved_value != current_value:
            raise ValueError(
                f"The run in {output_directory} was started with {name}={saved_value!r}, not "
                f"{current_value!r}. Resume it with that value, or use another output directory."
            )


def _show_progress(
    progress_bar: tqdm, action_counter: Iterator[int], interaction: Interaction
) -> None:
    progress_bar.set_postfix(trial=interaction.trial, actions=next(action_counter))


def _write_record(output_directory: Path, record: _Record) -> None:
    # A task name can contain any character, so the file is named by its digest.
    digest = hashlib.sha256(ascii(record.result.task).encode()).hexdigest()[:_DIGEST_LENGTH]
    with atomic_path(output_directory / "tasks" / f"{digest}.json") as temporary_path:
        temporary_path.write_text(json.dumps(asdict(record), indent=1))


def _read_records(output_directory: Path) -> Iterator[_Record]:
    for path in sorted(output_directory.glob(f"tasks/{'[0-9a-f]' * _DIGEST_LENGTH}.json")):
        try:
            fields = json.loads(path.read_text())
            interactions = [Interaction(**entry) for entry in fields["result"]["interactions"]]
            result = Result(**fields["result"] | {"interactions": interactions})
            yield _Record(dict(fields["setup"]), dict(fields.get("task_config", {})), result)
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is corrupt. Delete it to rerun its task.") from error
