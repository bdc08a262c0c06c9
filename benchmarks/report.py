"""Convert benchmark results files to Markdown tables and the README's plot."""

import json
from argparse import ArgumentParser
from dataclasses import astuple, dataclass
from itertools import groupby
from pathlib import Path
from statistics import median

from rvs_fast.experiments.tables import format_markdown_table
from rvs_fast.filesystem import atomic_path

AVX2_SUFFIX = ", AVX2"
PLOTTED_TITLES = (
    "Chain: 2,048 × 100 steps, 7 coordinates, 2 × 128, float32",
    "IRvS: step in fit",
    "IRvS: act, batch 1",
)
# The stored key of each `BenchmarkResult` field, in order. Existing results files use these keys.
_JSON_KEYS = ("title", "work", "seconds", "megabytes", "peers", "peers_megabytes")


@dataclass(frozen=True)
class BenchmarkResult:
    """The measurements of one benchmark and its baselines.

    Attributes:
        title: The benchmark's name, which identifies it across results files.
        work: `(count, unit)` of the items that one operation processes.
        seconds: The package's seconds per operation in each repetition.
        megabytes: The package's peak increase in resident memory, if measured.
        baseline_seconds: `seconds` for each baseline, by name.
        baseline_megabytes: `megabytes` for each baseline, by name.
    """

    title: str
    work: tuple[int, str]
    seconds: list[float]
    megabytes: float | None
    baseline_seconds: dict[str, list[float]]
    baseline_megabytes: dict[str, float | None]

    def to_json(self):
        """Return the dict that a results file stores."""
        return dict(zip(_JSON_KEYS, astuple(self), strict=True))

    def find_fastest_baseline(self, fp32_only=False):
        """Return the name of the baseline with the lowest median time."""
        names = [name for name in self.baseline_seconds if not (fp32_only and "bf16" in name)]
        return min(names, key=lambda name: median(self.baseline_seconds[name]))

    def compute_speedup(self, fp32_only=False):
        """Return the fastest baseline's median time divided by the package's."""
        fastest_seconds = self.baseline_seconds[self.find_fastest_baseline(fp32_only)]
        return median(fastest_seconds) / median(self.seconds)


def read_results(path):
    """Return the `BenchmarkResult`s in a file that pytest's `--benchmark-json` wrote."""
    return [
        BenchmarkResult(*(row[key] for key in _JSON_KEYS))
        for benchmark in json.loads(Path(path).read_text())["benchmarks"]
        for row in benchmark["extra_info"].get("rows", [])
    ]


def format_tables(results):
    """Return a full Markdown table for each run of consecutive results with the same baselines."""
    groups = groupby(results, lambda result: list(result.baseline_seconds))
    return "\n\n".join(_format_full_table(list(group)) for _, group in groups)


def format_summary(results):
    """Return one Markdown table of milliseconds and speedups, as in docs/performance.md."""
    header, rows = _build_timing_columns(results)
    titles = [result.title.removesuffix(AVX2_SUFFIX) for result in results]
    return format_markdown_table(
        ["Benchmark", *header], [[title, *row] for title, row in zip(titles, rows, strict=True)]
    )


def _format_full_table(results):
    header, timing_rows = _build_timing_columns(results)
    rows = []
    for result, timings in zip(results, timing_rows, strict=True):
        count, unit = result.work
        throughput = f"{_format_number(count / median(result.seconds))} {unit}"
        megabytes = [result.megabytes]
        if result.baseline_seconds:
            megabytes.append(result.baseline_megabytes[result.find_fastest_baseline()])
        memory = " / ".join(f"{value:.1f}" for value in megabytes if value is not None)
        rows.append([result.title, *timings, throughput, memory])
    return format_markdown_table(
        ["Milliseconds", *header, "Throughput per second", "Peak MB"], rows
    )


def _build_timing_columns(results):
    """Return the header and rows of times and speedups, with a dash for a missing baseline."""
    names = list(dict.fromkeys(name for result in results for name in result.baseline_seconds))
    speedup_columns = {"Speedup": False} if names else {}  # The values are `fp32_only`.
    if any("bf16" in name for name in names):
        speedup_columns["Over fp32"] = True
    rows = []
    for result in results:
        timings = [result.seconds, *map(result.baseline_seconds.get, names)]
        row = [_format_number(1000 * median(seconds)) if seconds else "–" for seconds in timings]
        row += [
            f"{result.compute_speedup(fp32_only):.1f}x" if result.baseline_seconds else "–"
            for fp32_only in speedup_columns.values()
        ]
        rows.append(row)
    return ["rvs_fast", *names, *speedup_columns], rows


def _format_number(value):
    if value >= 1e6:
        return f"{value / 1e6:.3g}M"
    return f"{value:.3g}" if value < 100 else f"{float(f'{value:.3g}'):,.0f}"


def plot_results(results, path):
    """Save a bar chart of each result in `PLOTTED_TITLES` to `path`.

    Raises:
        SystemExit: If `results` has none of those titles.
    """
    from matplotlib.figure import Figure

    plotted = [r for r in results if r.title.removesuffix(AVX2_SUFFIX) in PLOTTED_TITLES]
    if not plotted:
        raise SystemExit(f"--plot needs one of these benchmarks: {'; '.join(PLOTTED_TITLES)}.")
    figure = Figure((4.2 * len(plotted), 2.6), layout="constrained")
    all_axes = figure.subplots(1, len(plotted), squeeze=False)[0]
    for axes, result in zip(all_axes, plotted, strict=True):
        timings = {"rvs_fast": result.seconds, **result.baseline_seconds}
        milliseconds = [1000 * median(seconds) for seconds in timings.values()]
        colors = ["tab:blue"] + ["0.7"] * len(result.baseline_seconds)
        bars = axes.barh(list(timings), milliseconds, color=colors)
        axes.bar_label(bars, map(_format_number, milliseconds), padding=3)
        axes.set_title(result.title, fontsize=8)
        axes.set(xlabel="Milliseconds", xmargin=0.18)
        axes.invert_yaxis()
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, dpi=90)


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", help="files written by pytest's --benchmark-json")
    parser.add_argument("--plot", metavar="FILE", help="also save the README's plot")
    parser.add_argument(
        "--summary", action="store_true", help="print one table, without throughput and memory"
    )
    args = parser.parse_args()
    results = [result for path in args.results for result in read_results(path)]
    print(format_summary(results) if args.summary else format_tables(results))
    if args.plot:
        plot_results(results, args.plot)


if __name__ == "__main__":
    main()
