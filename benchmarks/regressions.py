"""Compare two results files, and exit with status 1 if a speedup fell by more than the noise."""

import math
import sys
from argparse import ArgumentParser
from statistics import stdev

from benchmarks.report import read_results

# Repetitions within one run share the machine's load, so their variance underestimates the
# variance between runs. The tolerance on the log speedup therefore has a lower bound.
MIN_TOLERANCE, STANDARD_ERROR_COUNT = 0.1, 3


def compute_log_speedup_error(result):
    """Return the standard error of the logarithm of `result`'s speedup."""
    baseline_seconds = result.baseline_seconds[result.find_fastest_baseline()]
    log_speedups = [
        math.log(baseline / package)
        for baseline, package in zip(baseline_seconds, result.seconds, strict=True)
    ]
    return stdev(log_speedups) / math.sqrt(len(log_speedups))


def has_regressed(before, after):
    """Return whether the speedup fell from `before` to `after` by more than the tolerance."""
    error = math.hypot(compute_log_speedup_error(before), compute_log_speedup_error(after))
    tolerance = max(MIN_TOLERANCE, STANDARD_ERROR_COUNT * error)
    return math.log(before.compute_speedup() / after.compute_speedup()) > tolerance


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("before", help="the earlier results file")
    parser.add_argument("after", help="the later results file")
    args = parser.parse_args()
    before, after = (
        {result.title: result for result in read_results(path) if result.baseline_seconds}
        for path in (args.before, args.after)
    )
    is_regression = {
        title: has_regressed(before[title], after[title])
        for title in before.keys() & after.keys()
        if before[title].baseline_seconds.keys() == after[title].baseline_seconds.keys()
    }
    if not is_regression:
        raise SystemExit("The files have no benchmark with the same title and baselines.")
    for title in before | after:
        if title in is_regression:
            speedups = [f"{results[title].compute_speedup():.1f}x" for results in (before, after)]
            print(f"{title}: {' → '.join(speedups)}{' REGRESSED' * is_regression[title]}")
        else:
            print(f"{title}: not compared; it is missing from one file, or its baselines differ")
    return int(any(is_regression.values()))


if __name__ == "__main__":
    sys.exit(main())
