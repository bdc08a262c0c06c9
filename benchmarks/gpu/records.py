"""A JSON Lines file of results, appended to immediately so that a killed stage loses none."""

import json
from pathlib import Path

from benchmarks.gpu.cases import CASES


def append_record(path, kind, **fields):
    """Append one record of `kind`: "timings", "learning" or "stages"."""
    with open(path, "a") as file:
        file.write(json.dumps([kind, fields]) + "\n")


def read_records(path):
    """Return the list of records of each kind."""
    records = {"timings": [], "learning": [], "stages": []}
    for line in Path(path).read_text().splitlines():
        kind, fields = json.loads(line)
        records[kind].append(fields)
    return records


def compare_with_targets(timings):
    """Return one row per case. `speedup` and `met` are None unless all three tools were timed."""
    rows = []
    for name, case in CASES.items():
        times = {row["tool"]: row["ms"] for row in timings if row["case"] == name}
        jax_ms = min((ms for tool, ms in times.items() if tool.startswith("JAX")), default=None)
        package_ms, torch_ms = times.get("rvs_fast"), times.get("torch.compile")
        row = dict(case=name, rvs_fast=package_ms, torch=torch_ms, jax=jax_ms, speedup=None)
        row |= dict(target=case.target_speedup, met=None)
        if None not in (package_ms, torch_ms, jax_ms):
            row["speedup"] = min(torch_ms, jax_ms) / package_ms
            row["met"] = row["speedup"] >= case.target_speedup and package_ms < case.max_ms
        rows.append(row)
    return rows
