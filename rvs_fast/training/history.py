"""The metrics of a training run."""

import csv
import os
from dataclasses import dataclass, field

from rvs_fast.filesystem import atomic_path

Metrics = dict[str, float]
_TITLES = {
    "loss": "Training loss",
    "return": "Return",
    "exploring_return": "Return while exploring",
    "action_error": "Held-out action error",
    "training_action_error": "Training action error",
}


@dataclass
class History:
    """The metrics of a training run.

    Attributes:
        rows: One dictionary per logging step, with `step`, the cumulative training `seconds`, and
            the mean `loss` since the previous row. An evaluation adds `return` and `score`,
            `action_error`, or `training_action_error`. `fit_online` adds `exploring_return` and
            the explorer's metrics, and its `loss` is NaN during the warm-up.
    """

    rows: list[Metrics] = field(default_factory=list)

    @property
    def steps(self) -> int:
        """The number of completed steps."""
        return int(self.rows[-1]["step"]) if self.rows else 0

    def append(self, step: int, elapsed_seconds: float, metrics: Metrics) -> None:
        """Add the row for `step`. `elapsed_seconds` is the training time since the previous row."""
        seconds = elapsed_seconds + (self.rows[-1]["seconds"] if self.rows else 0)
        self.rows.append({"step": step, "seconds": seconds, **metrics})

    def series(self, name: str) -> tuple[list[float], list[float]]:
        """Return the steps at which the metric `name` was logged, and its values there."""
        rows = [row for row in self.rows if name in row]
        return [row["step"] for row in rows], [row[name] for row in rows]

    def write_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the rows to `path`, with empty cells for missing metrics."""
        names = list({name: None for row in self.rows for name in row})
        with atomic_path(path) as temporary_path, temporary_path.open("w", newline="") as file:
            writer = csv.DictWriter(file, names)
            writer.writeheader()
            writer.writerows(self.rows)

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Plot the loss and each evaluation metric to `path`, whose suffix selects the format."""
        from matplotlib.figure import Figure

        names = [name for name in _TITLES if self.series(name)[0]]
        figure = Figure((4.5 * len(names), 3.2), layout="constrained")
        for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
            marker = "o" if name in ("return", "action_error") else "."
            axes.plot(*self.series(name), marker=marker, markersize=3)
            axes.set(title=_TITLES[name], xlabel="Step")
        with atomic_path(path) as temporary_path:
            figure.savefig(temporary_path, dpi=130)
