"""Holds the machine-readable output of each command against that of a release.

same-output.py RELEASED_TRACEDAT TRACEDAT TESTDATA

Keys, columns and tables may be added. Any other difference must be one that CHANGELOG.md lists.
"""

import csv
import json
import re
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow.parquet

released, current, testdata = sys.argv[1:]

JOIN = """SELECT s.pid, s.comm, (e.TIMESTAMP_USECS - s.TIMESTAMP_USECS) AS latency
    FROM sched_waking AS s JOIN sched_switch AS e ON s.pid = e.next_pid"""
COMMANDS = [
    ["export", "--message", "--format", "jsonl"],
    ["export", "--format", "csv"],
    ["export", "--format", "parquet"],
    ["export", "--format", "sqlite"],
    ["export", "--format", "ftrace"],
    ["sched", "--spans", "--format", "jsonl"],
    ["softirq", "--format", "jsonl"],
    ["synth", JOIN, "--format", "jsonl"],
]


# By trace, the places whose values a correction has changed, after the words of CHANGELOG.md.
CORRECTED = {
    # "A `char` array that holds bytes", and "System calls are printed as the kernel prints them".
    "syscalls.dat": "__buf_val$|/message$|ftrace /lines$",
    # "A quoted value is one value".
    "syscalls.kernel.txt.gz": "/(seq|ttl|time)$|ftrace /lines$",
    "probes.kernel.txt.gz": "/(who|path|file)$",
    # "A marker of several lines is whole".
    "markers.kernel.txt.gz": "/buf$|/message$|ftrace /lines$",
    # "Events of equal times keep the text's order", and "a text's spans are those of its trace.dat".
    "sched.kernel.txt.gz": "^export jsonl|/common_sequence$|^sched jsonl /(start|duration)$",
}


def read_file(path: Path, form: str) -> Any:
    if form == "parquet":
        table = pyarrow.parquet.read_table(path)
        return {"types": {it.name: str(it.type) for it in table.schema}, "rows": table.to_pylist()}
    if form == "sqlite":
        database = sqlite3.connect(path)
        database.row_factory = sqlite3.Row
        names = [row[0] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: [dict(row) for row in database.execute(f'SELECT * FROM "{name}"')] for name in names}
    with path.open(errors="surrogateescape", newline="") as file:
        if form == "csv":
            return list(csv.DictReader(file))
        if form == "jsonl":
            return [json.loads(line) for line in file]
        lines = list(file)
        header = {line: True for line in lines if line.startswith("#")}
        return {"header": header, "lines": [line for line in lines if line not in header]}


def output(program: str, command: list[str], trace: Path) -> Any:
    """None if the command has refused the trace."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "out"
        subprocess.run([program, *command, "-o", out, trace], capture_output=True, check=False)
        if out.is_dir():
            files = [path for path in out.rglob("*") if path.is_file()]
            return {str(path.relative_to(out)): read_file(path, command[-1]) for path in files}
        return read_file(out, command[-1]) if out.exists() else None


def by_key(rows: list[Any]) -> dict[str, Any]:
    return {row["key"]: row for row in rows}


def differences(old: Any, new: Any, place: str) -> Iterator[tuple[str, Any, Any]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from differences(value, new.get(key, "is missing"), f"{place}/{key}")
    elif isinstance(old, list) and old and isinstance(old[0], dict) and "key" in old[0]:
        yield from differences(by_key(old), by_key(new), place)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from differences(*pair, place)
    else:
        yield place, old, new


def check(trace: Path) -> tuple[int, dict[str, str]]:
    """How many outputs were compared, and an example of each difference."""
    compared, found = 0, {}
    for command in COMMANDS:
        if (old := output(released, command, trace)) is not None:
            compared += 1
            new = output(current, command, trace)
            for place, before, now in differences(old, new, f"{command[0]} {command[-1]} "):
                if not re.search(CORRECTED.get(trace.name, "^$"), place):
                    found[f"{trace.name}: {place}"] = f"{before!r:.200} became {now!r:.200}"
    return compared, found


if __name__ == "__main__":
    traces = [path for ending in ["*.dat", "*.txt", "*.kernel.txt.gz", "perf-script*"] for path in Path(testdata).glob(ending)]
    with ProcessPoolExecutor(2) as pool:
        results = list(pool.map(check, traces))
    faults = [f"{place}: {example}" for _, found in results for place, example in found.items()]
    total = sum(compared for compared, _ in results)
    if faults or total < len(traces):
        sys.exit("\n".join(faults) or "the release has exported nothing")
    print(f"{total} outputs are the release's, but for the corrections that are listed")
