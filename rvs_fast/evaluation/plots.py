"""A bar chart of mean returns."""

import os
from collections.abc import Mapping

from rvs_fast.filesystem import atomic_path


def plot_bars(bars: Mapping[str, tuple[float, float]], path: str | os.PathLike[str]) -> None:
    """Write a horizontal bar chart with error bars.

    Args:
        bars: A mean return and its standard error by label. The first, the dataset's, is gray.
        path: The output file, whose suffix selects the format.
    """
    from matplotlib.figure import Figure

    figure = Figure((6.4, 1 + 0.45 * len(bars)), layout="constrained")
    axes = figure.subplots()
    means, errors = zip(*bars.values(), strict=True)
    colors = ["0.6"] + ["tab:blue"] * (len(bars) - 1)
    axes.bar_label(axes.barh(list(bars), means, xerr=errors, color=colors), fmt="%.4g", padding=4)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel("Mean return ± standard error (higher is better)")
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, dpi=130)
