"""Holds the query of docs/export.md against the wakeups that `tracedat sched` finds.

check-query.py TRACEDAT FILE.dat...
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb


def by_sched(tracedat: Path, trace: Path) -> dict[int, tuple[int, int]]:
    """Each pid's count of wakeups, and its longest wait after one."""
    command = [str(tracedat), "sched", "--spans", "--format", "jsonl", str(trace)]
    waits: dict[int, list[int]] = {}
    for line in subprocess.check_output(command).splitlines():
        span = json.loads(line)
        if span["state"] == "woken" and not span["open"]:
            waits.setdefault(span["pid"], []).append(span["duration"])
    return {pid: (len(durations), max(durations)) for pid, durations in waits.items()}


def by_query(tracedat: Path, trace: Path) -> dict[int, tuple[int, int]]:
    page = (Path(__file__).resolve().parent.parent / "docs/export.md").read_text()
    query = re.findall(r"(?s)```sql\n(.*?)```", page)[-1]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        subprocess.run([tracedat, "export", "--format", "parquet", "-o", "out", trace], check=True)
        return {pid: (count, worst) for pid, _, count, worst in duckdb.sql(query).fetchall()}


def main() -> None:
    tracedat, *traces = (Path(name).resolve() for name in sys.argv[1:])
    for trace in traces:
        expected = by_sched(tracedat, trace)
        differences = expected.items() ^ by_query(tracedat, trace).items()
        if differences or not expected:
            sys.exit(f"{trace.name}: the query and `sched` differ in {sorted(differences)}")
        print(f"{trace.name}: the query agrees with `sched` on {len(expected)} tasks")


main()
