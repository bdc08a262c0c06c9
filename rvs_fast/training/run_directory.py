"""A run's output directory: saving to it, resuming from it, and replacing the run in it.

A run that overwrites another writes to the staging subdirectory, and its files move into place
only when it finishes. Until then the previous run stays complete and resumable.
"""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor

from rvs_fast.filesystem import lock_directory
from rvs_fast.policy import serialization
from rvs_fast.policy.base import Policy
from rvs_fast.training.history import History, Metrics
from rvs_fast.training.run_config import find_checkpoint_differences
from rvs_fast.validation import OptionError

CHECKPOINT_FILE, BEST_POLICY_FILE = "checkpoint.safetensors", "best.safetensors"
METRICS_FILE, CURVE_FILE, TENSORBOARD_DIRECTORY = "metrics.csv", "curve.png", "tensorboard"
STAGING_DIRECTORY = ".replacement"
_RUN_FILES = (
    CHECKPOINT_FILE,
    serialization.POLICY_FILE,
    BEST_POLICY_FILE,
    METRICS_FILE,
    CURVE_FILE,
)
# Distinguishes a run's event files from those of other programs in the same directory.
_EVENT_SUFFIX = ".rvs_fast"
_EVENT_PATTERN = f"{TENSORBOARD_DIRECTORY}/events.out.tfevents.*{_EVENT_SUFFIX}"


class Trainer(Protocol):
    """A run's length in `steps`, and the state that its checkpoints store besides the policy."""

    steps: int

    def state_dict(self) -> dict[str, Tensor]:
        """Return the optimizer's tensors and any others, under flat names."""

    def load_state_dict(self, tensors: dict[str, Tensor]) -> None:
        """Copy the result of `state_dict` into place."""


@dataclass
class Checkpoint:
    """A checkpoint that matches the requested run.

    Attributes:
        tensors: The policy's tensors, and the trainer's under `run/`.
        history: The metrics up to the checkpoint.
        eta: For the resumed model: the saved value, unless the caller changed it.
    """

    tensors: dict[str, Tensor]
    history: History
    eta: float | None

    def restore(self, model: Policy, trainer: Trainer) -> None:
        """Load the tensors in place. Raises ValueError if they do not match `model`."""
        try:
            model.load_state_dict(serialization.select_policy_tensors(self.tensors))
        except RuntimeError as error:
            raise ValueError(f"The checkpoint was saved from a different model: {error}") from error
        trainer.load_state_dict(select_by_prefix(self.tensors, serialization.RUN_PREFIX))
        if model.supports_inference_tilt:
            model.eta = self.eta


class RunDirectory:
    """The files of one run.

    Args:
        root: The caller's `out`.
        run_config: The result of `build_run_config`, which a checkpoint must match.
        model: The policy to save.
        trainer: The state to save with it in checkpoints.

    Attributes:
        path: Where files are written: `root`, or its staging subdirectory.
    """

    def __init__(
        self, root: Path, run_config: dict[str, Any], model: Policy, trainer: Trainer
    ) -> None:
        self.model, self.trainer = model, trainer
        self.root, self.path, self.run_config = root, root, run_config
        self._exit_stack = ExitStack()
        self._writer: Any = None
        # A finished run's policy may have been tuned since, so resuming does not rewrite it.
        self.is_up_to_date = False

    def acquire(self, resume: bool, overwrite: bool) -> None:
        """Lock the directory, and choose where to write. Raises ValueError if it is in use."""
        self._exit_stack.enter_context(lock_directory(self.root))
        validate_output_directory(self.root, resume, overwrite)
        # Temporary files of `atomic_path` that a killed process left.
        staging = self.root / STAGING_DIRECTORY
        for directory in self.root, staging:
            for name in _RUN_FILES:
                for temporary_path in directory.glob(f".{Path(name).stem}.*.draft*"):
                    temporary_path.unlink()
        if overwrite:
            for path in _list_run_files(staging):  # An unfinished replacement.
                path.unlink()
            if _list_run_files(self.root):
                self.path = staging

    def read_checkpoint(self) -> Checkpoint | None:
        """Read the checkpoint of an unfinished replacement if it matches, or else `root`'s.

        Returns:
            None if the run has no checkpoint yet.

        Raises:
            ValueError: If every checkpoint was started with a different configuration.
        """
        differences = []
        for path in list_checkpoints(self.root):
            description, tensors = serialization.read_file(path)
            if "run" not in description:
                raise ValueError(f"{path} is a policy with no training state, so it cannot resume.")
            mismatches = find_checkpoint_differences(
                self.run_config, self.model, description, tensors
            )
            if (difference := next(mismatches, None)) is None:
                self.path = path.parent
                return self._build_checkpoint(description, tensors)
            differences.append(f"The run in {path.parent} was started with {difference}.")
        staging = self.root / STAGING_DIRECTORY
        if _list_nested_runs(staging) and not (staging / CHECKPOINT_FILE).exists():
            self.path = staging  # The replacement was interrupted in an earlier stage.
        elif differences:
            raise OptionError(
                f"{' '.join(differences)} Resume with the original settings, pass `overwrite=True` "
                "to replace the run, or choose another output directory."
            )
        return None

    def save(self, history: History) -> None:
        """Write the latest and best policy, the metrics and the checkpoint, each atomically."""
        if self.is_up_to_date:
            return
        if history.rows:
            self.model.save(self.path / serialization.POLICY_FILE)
            history.write_csv(self.path / METRICS_FILE)
            steps, returns = history.series("return")
            if returns and steps[np.argmax(returns)] == history.steps:
                self.model.save(self.path / BEST_POLICY_FILE)
        # Written last, so the other files are never older than the checkpoint.
        run = {"identity": self.run_config, "rows": history.rows}
        serialization.save_policy(
            self.model, self.path / CHECKPOINT_FILE, run, self.trainer.state_dict()
        )

    def commit(self) -> None:
        """Replace the previous run, if any, with this finished one."""
        if self.path != self.root:
            self._close_writer()
            _move_run(self.path, self.root)
            shutil.rmtree(self.path)
            self.path = self.root

    def open_tensorboard(self, history: History) -> None:
        """Open an event file that continues `history`."""
        from torch.utils.tensorboard import SummaryWriter

        # Hides what an interrupted run logged after its checkpoint.
        purge_step = history.steps + 1 if history.rows else None
        self._writer = SummaryWriter(
            str(self.path / TENSORBOARD_DIRECTORY),
            purge_step=purge_step,
            filename_suffix=_EVENT_SUFFIX,
        )

    def log_metrics(self, row: Metrics) -> None:
        """Write a row of metrics to TensorBoard, if it is open."""
        if self._writer is not None:
            for name in row.keys() - {"step"}:
                self._writer.add_scalar(name, row[name], row["step"])

    def close(self) -> None:
        """Close the event file and release the lock."""
        with self._exit_stack:
            self._close_writer()

    def _close_writer(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()

    def _build_checkpoint(
        self, description: dict[str, Any], tensors: dict[str, Tensor]
    ) -> Checkpoint:
        history = History(description["run"]["rows"])
        policy_path = self.path / serialization.POLICY_FILE
        saved_eta = checkpoint_eta = description["options"]["eta"]
        if policy_path.exists():
            saved_eta = serialization.read_description(policy_path)["options"]["eta"]
        eta = saved_eta if self.model.eta in (None, checkpoint_eta) else self.model.eta
        self.is_up_to_date = (
            history.steps == self.trainer.steps
            and eta == saved_eta
            and policy_path.exists()
            and (self.path / METRICS_FILE).exists()
        )
        return Checkpoint(tensors, history, eta)


def select_by_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, with the prefix removed."""
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def list_checkpoints(directory: Path) -> list[Path]:
    """List the checkpoints that a run in `directory` can resume from, the newest first."""
    paths = directory / STAGING_DIRECTORY / CHECKPOINT_FILE, directory / CHECKPOINT_FILE
    return [path for path in paths if path.exists()]


def validate_output_directory(directory: Path, resume: bool, overwrite: bool) -> None:
    """Raise ValueError if a run in `directory` would replace files without permission."""
    if (metrics_path := directory / METRICS_FILE).is_file():
        with metrics_path.open("rb") as file:
            is_unrelated = not file.read(64).startswith(b"step,seconds,loss")
        if is_unrelated and not list_checkpoints(directory):
            raise ValueError(
                f"{metrics_path} was not written by a run, and would be replaced. Move it, or "
                "choose another output directory."
            )
    existing, can_resume = _list_run_files(directory), bool(list_checkpoints(directory))
    if existing and not overwrite and not (resume and can_resume):
        resume_hint = "`resume=True` to continue, " if can_resume else ""
        raise OptionError(
            f"{directory} already holds {existing[0].name}. Pass {resume_hint}`overwrite=True` to "
            "replace that run, or choose another output directory."
        )


def select_nested_directory(directory: Path, name: str, resume: bool, overwrite: bool) -> Path:
    """Choose the output directory of a preliminary stage, such as pretraining, of a run.

    If the main run replaces another, the stage is staged with it and both are committed together.

    Args:
        directory: The main run's output directory.
        name: The stage's subdirectory.
        resume: The main run's `resume`.
        overwrite: The main run's `overwrite`.

    Returns:
        The subdirectory `name` of `directory`, or of its staging directory.

    Raises:
        ValueError: If `validate_output_directory` rejects `directory` for the main run.
    """
    staged = directory / STAGING_DIRECTORY / name
    if resume and (staged / CHECKPOINT_FILE).exists():
        return staged
    validate_output_directory(directory, resume, overwrite)
    return staged if overwrite and _list_run_files(directory) else directory / name


def _list_run_files(directory: Path) -> list[Path]:
    files = [directory / name for name in _RUN_FILES if (directory / name).exists()]
    return files + sorted(directory.glob(_EVENT_PATTERN))


def _list_nested_runs(directory: Path) -> list[Path]:
    return [path.parent for path in directory.glob(f"[!.]*/{CHECKPOINT_FILE}")]


def _move_run(source: Path, destination: Path) -> None:
    """Rename each file of the run in `source` over its counterpart in `destination`.

    The checkpoint moves last, so after a kill the run resumes in `source` and is moved again.
    """
    for nested in _list_nested_runs(source):
        _move_run(nested, destination / nested.name)
    rows = serialization.read_description(source / CHECKPOINT_FILE)["run"]["rows"]
    stale = list(destination.glob(_EVENT_PATTERN))
    if not any("return" in row for row in rows):
        stale.append(destination / BEST_POLICY_FILE)
    checkpoint, *other_files = _list_run_files(source)
    for path in other_files:
        target = destination / path.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    for path in stale:
        path.unlink(missing_ok=True)
    checkpoint.replace(destination / CHECKPOINT_FILE)
