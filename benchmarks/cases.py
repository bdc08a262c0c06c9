"""Timing and memory measurement of one benchmarked implementation."""

import ctypes
import platform
import re
import time
from pathlib import Path

SECONDS_PER_REPETITION = 0.1


class BenchmarkCase:
    """One implementation in a comparison.

    Args:
        function: The callable to time. It takes no arguments.
        operation_count: Benchmarked operations per call, such as the steps in one `fit`.

    Attributes:
        seconds: Seconds per operation, with one entry for each repetition so far.
    """

    def __init__(self, function, operation_count=1):
        self.function, self.operation_count = function, operation_count
        self.seconds, self.call_count = [], 1

    def warm_up(self):
        """Trigger compilation, and calibrate `call_count` to `SECONDS_PER_REPETITION`."""
        for attempt in range(4):
            elapsed = self.time_calls(self.call_count)
            self.call_count = max(1, round(self.call_count * SECONDS_PER_REPETITION / elapsed))
            if attempt and elapsed > 3 * SECONDS_PER_REPETITION:
                break

    def prepare_repetition(self):
        """Wait for the previous case's thread pool to stop spinning, then wake this case's."""
        time.sleep(0.03)
        if self.call_count > 1:
            self.time_calls(1)

    def run_repetition(self):
        """Time one repetition, and append its seconds per operation to `seconds`."""
        elapsed = self.time_calls(self.call_count)
        self.seconds.append(elapsed / self.call_count / self.operation_count)

    def time_calls(self, call_count):
        """Return the total seconds that `call_count` calls take."""
        start_time = time.perf_counter()
        for _ in range(call_count):
            self.function()
        return time.perf_counter() - start_time

    def measure_peak_megabytes(self):
        """Return one call's peak increase in resident memory, or None without Linux and glibc."""
        if platform.libc_ver()[0] != "glibc":
            return None
        ctypes.CDLL(None).malloc_trim(0)  # Otherwise the call reuses pages that are resident.
        Path("/proc/self/clear_refs").write_text("5")  # Resets VmHWM.
        initial_kilobytes = _read_peak_kilobytes()
        self.function()
        return (_read_peak_kilobytes() - initial_kilobytes) / 1000


class SubprocessCase(BenchmarkCase):
    """An operation that `baselines/d3rlpy_worker.py` times in its own process.

    Args:
        process: The worker, with text pipes on its standard input and output.
        operation: The name of one of the worker's operations.
    """

    def __init__(self, process, operation):
        super().__init__(None)
        self.process, self.operation = process, operation

    def time_calls(self, call_count):
        """Return the total seconds that the worker reports for `call_count` calls."""
        print(self.operation, call_count, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def measure_peak_megabytes(self):
        """Return None, because the worker's memory is not measured."""
        return None


def _read_peak_kilobytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
