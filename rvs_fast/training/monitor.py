"""The work of each logging step, on rank 0: evaluation, saving, progress and the callback."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rvs_fast.policy.base import Policy
from rvs_fast.training.distributed import DistributedContext
from rvs_fast.training.evaluators import Evaluator
from rvs_fast.training.history import History, Metrics
from rvs_fast.training.run import OutputConfig, open_progress_bar
from rvs_fast.training.run_directory import CURVE_FILE, RunDirectory, Trainer

Callback = Callable[[Policy, Metrics], bool | None]
SECONDS_BETWEEN_CHECKPOINTS = 5.0
# A save that takes longer, as with a replay buffer, lengthens that interval in proportion.
_EXPECTED_SAVE_SECONDS = 0.25


@dataclass
class Monitor:
    """Owns a run's history, output directory and progress bar.

    Attributes:
        model: The policy being trained.
        trainer: The run's length and optimizer state.
        evaluator: Computes the evaluation metrics, if there are any.
        eval_every: Steps between evaluations. The last step is always evaluated.
        callback: Called at each logging step. Returning True stops the run.
    """

    model: Policy
    trainer: Trainer
    evaluator: Evaluator | None
    eval_every: int | None
    callback: Callback | None

    def __post_init__(self) -> None:
        self.history, self._next_save_time = History(), 0.0
        self._directory: RunDirectory | None = None
        self._displayed_metrics: Metrics = {}

    def start(
        self,
        stack: ExitStack,
        context: DistributedContext,
        output: OutputConfig,
        build_config: Callable[[], dict[str, Any]],
    ) -> History:
        """Lock the output directory, and resume from it if requested. Every rank must call this.

        Args:
            stack: Closes the directory and the progress bar.
            context: The processes of the run.
            output: The caller's output arguments.
            build_config: Returns the run's configuration. Called only if there is a directory.

        Returns:
            The run's history, which is empty unless the run was resumed.

        Raises:
            ValueError: If the directory is locked, or holds a run that may not be replaced.
        """
        if output.out is not None:
            directory = RunDirectory(Path(output.out), build_config(), self.model, self.trainer)
            self._directory = stack.enter_context(closing(directory))
            context.run_on_rank_zero(lambda: directory.acquire(output.resume, output.overwrite))
            # Read once and broadcast, because other hosts may not see the directory.
            if output.resume and (saved := context.run_on_rank_zero(directory.read_checkpoint)):
                saved.restore(self.model, self.trainer)
                self.history = saved.history
            context.run_on_rank_zero(self._save_checkpoint)
            if output.tensorboard:
                context.run_on_rank_zero(lambda: directory.open_tensorboard(self.history))
        is_visible = output.progress and context.rank == 0
        bar = open_progress_bar(self.model, self.history.steps, self.trainer.steps, is_visible)
        self._progress_bar = stack.enter_context(bar)
        return self.history

    def log_metrics(self) -> tuple[Metrics, bool]:
        """Add any evaluation to the history's last row. Returns the row, and whether to stop."""
        rows, step = self.history.rows, self.history.steps
        previous_step = int(rows[-2]["step"]) if len(rows) > 1 else 0
        period = self.eval_every or self.trainer.steps
        is_due = step // period > previous_step // period or step == self.trainer.steps
        evaluation = self.evaluator() if self.evaluator and is_due else {}
        rows[-1] |= evaluation
        if self._directory is not None:
            self._directory.log_metrics(rows[-1])
            if evaluation or time.monotonic() > self._next_save_time:
                self._save_checkpoint()
        self._displayed_metrics |= {"loss": rows[-1]["loss"], **evaluation}
        self._progress_bar.set_postfix(self._displayed_metrics, refresh=False)
        self._progress_bar.update(step - previous_step)
        return rows[-1], bool(self.callback and self.callback(self.model, dict(rows[-1])) is True)

    def save(self, commit: bool = True) -> None:
        """Write the run's files. Without `commit`, a run that is being overwritten is kept."""
        if self._directory is not None:
            self._save_checkpoint()
            self.history.plot(self._directory.path / CURVE_FILE)
            if commit:
                self._directory.commit()

    def _save_checkpoint(self) -> None:
        assert self._directory is not None
        start_time = time.monotonic()
        self._directory.save(self.history)
        slowdown = max(1, (time.monotonic() - start_time) / _EXPECTED_SAVE_SECONDS)
        self._next_save_time = start_time + SECONDS_BETWEEN_CHECKPOINTS * slowdown
