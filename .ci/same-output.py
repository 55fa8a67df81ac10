"""Holds the output of each command, on each kind of input, against that of a release.

same-output.py VERSION RELEASED_TRACEDAT TRACEDAT TESTDATA

Keys, columns and tables may be added. Any other difference must be one that CHANGELOG.md lists.
"""

import csv
import io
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

version, released, current, testdata = sys.argv[1:]

JOIN = """SELECT s.pid, s.comm, (e.TIMESTAMP_USECS - s.TIMESTAMP_USECS) AS latency
    FROM sched_waking AS s JOIN sched_switch AS e ON s.pid = e.next_pid"""

# OUT stands for a path, and a command without it writes to standard output.
MACHINE_READABLE = [
    ["export", "--message", "-o", "OUT", "--format", "jsonl"],
    ["export", "-o", "OUT", "--format", "csv"],
    ["export", "-o", "OUT", "--format", "parquet"],
    ["export", "-o", "OUT", "--format", "sqlite"],
    ["export", "-o", "OUT", "--format", "ftrace"],
    ["sched", "--spans", "-o", "OUT", "--format", "jsonl"],
    ["softirq", "-o", "OUT", "--format", "jsonl"],
    ["synth", JOIN, "-o", "OUT", "--format", "jsonl"],
]
TABLES = [
    ["sched"],
    ["softirq", "--hard"],
    ["hist", "sched_switch", "--by", "next_comm,prev_state,cpu", "--of", "prev_prio"],
    ["functions"],
    ["syscalls"],
    ["why"],
    ["power"],
    ["synth", JOIN, "--hist", "latency", "--by", "comm"],
]
SINCE_0_2 = [
    *([*table, "-o", "OUT", "--format", "csv"] for table in TABLES),
    ["sched", "--spans", "-o", "OUT", "--format", "parquet"],
    ["softirq", "-o", "OUT", "--format", "parquet"],
    ["export", "-o", "OUT", "--format", "perfetto"],
    ["export", "-o", "OUT", "--format", "dat"],
    ["export", "--file-version", "6", "-o", "OUT", "--format", "dat"],
    ["info"],
    ["check"],
    ["report", "-t", "--ts-diff"],
    ["report", "--graph"],
    ["report", "-w", "-F", "sched_*"],
    ["sched", "--svg", "OUT"],
    ["softirq", "--svg", "OUT"],
    ["flame"],
    ["flame", "--off-cpu"],
]
MISSING = "is missing"
INPUTS = ["*.dat", "*.txt", "*.kernel.txt.gz", "perf-script*"]
INPUTS_SINCE_0_2 = ["perf/*.data*", "ctf/*/", "tracers/*.dat", "tracers/*.txt.gz", "cases/*"]
SEVERAL_FILES = [["sched.dat", "lost.dat"], ["syscalls.dat", "syscalls.dat"], ["cases/host.dat", "cases/guest.dat"]]

# By release and trace, the places whose values a correction has changed, after the words of CHANGELOG.md.
CORRECTED = {
    "0.1.0": {
        # "A `char` array that holds bytes", and "System calls are printed as the kernel prints them".
        "syscalls.dat": "__buf_val$|/message$|ftrace /lines$",
        # "A quoted value is one value".
        "syscalls.kernel.txt.gz": "/(seq|ttl|time)$|ftrace /lines$",
        "probes.kernel.txt.gz": "/(who|path|file)$",
        # "A marker of several lines is whole".
        "markers.kernel.txt.gz": "/buf$|/message$|ftrace /lines$",
        # "Events of equal times keep the text's order", and "a text's spans are those of its trace.dat".
        "sched.kernel.txt.gz": "^export jsonl|/common_sequence$|^sched jsonl /(start|duration)$",
    },
    "0.2.0": {
        # "Standard deviations are computed from exact sums", which changes the last digits of a few.
        **dict.fromkeys(["sched.dat", "sched.dat lost.dat", "x86_64-6.1-zstd.data"], "stddev$"),
        # "`info` and `check` tell of switches that are missing".
        "x86_64-6.1-mixed.data": "^(info|check) .*/lines$|^flame flame /lines$",
        # "`flame` weighs perf's samples by their period", also in the file above.
        **dict.fromkeys(
            ["x86_64-6.1-samples.data", "x86_64-7.2-samples.data", "x86_64-7.2-stacks.data.zst", "perf-modifier.txt"],
            "^flame flame /lines$",
        ),
        # "`report --graph` no longer pairs an entry on one CPU with an exit on another".
        **dict.fromkeys(
            ["i386-on-x86_64-graph.kernel.txt.gz", "ppc64le-6.1-graph.kernel.txt.gz", "graph-text.default.txt.gz"],
            "^report --graph",
        ),
    },
}[version]

# On any trace, the places that the changelog's corrections reach. Their keys, columns and types must stay.
# The tests hold their values against a simulated scheduler and against independent computations.
CORRECTED_EVERYWHERE = [
    # "One model now decides what each task and CPU did".
    r"^(sched|why|power) (csv|jsonl|parquet) (?!.*/types/)|^sched OUT|^flame --off-cpu",
    # "A softirq that is raised during its round runs twice".
    r"^softirq (csv|jsonl|parquet) (?!.*/types/)|^softirq OUT",
    # "A time that is not known is null".
    r"^(syscalls|functions) csv /(total|self|mean|max)$",
]


def protobuf_fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number, with its integer or its bytes."""
    stream = io.BytesIO(message)

    def varint() -> int:
        byte = stream.read(1)[0]
        return byte if byte < 0x80 else byte & 0x7F | varint() << 7

    while stream.tell() < len(message):
        tag = varint()
        yield tag >> 3, stream.read(varint()) if tag & 7 == 2 else varint()


def perfetto_events(trace: bytes) -> dict[str, bool]:
    """The CPU and the time of each event. read-perfetto.py checks what Perfetto makes of them."""
    bundle, cpu, event, timestamp = 1, 1, 2, 1
    found: dict[str, bool] = {}
    for _, packet in protobuf_fields(trace):
        parts = list(protobuf_fields(dict(protobuf_fields(packet)).get(bundle, b"")))
        times = [dict(protobuf_fields(part))[timestamp] for number, part in parts if number == event]
        found |= {f"{dict(parts)[cpu]} at {time}": True for time in times}
    return found


def read_file(path: Path, form: str) -> Any:
    if form == "parquet":
        table = pyarrow.parquet.read_table(path)
        return {"types": {it.name: str(it.type) for it in table.schema}, "rows": table.to_pylist()}
    if form == "sqlite":
        database = sqlite3.connect(path)
        database.row_factory = sqlite3.Row
        names = [row[0] for row in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        return {name: [dict(row) for row in database.execute(f'SELECT * FROM "{name}"')] for name in names}
    if form == "perfetto":
        return perfetto_events(path.read_bytes())
    if form == "dat":
        # Today's reader must find in any copy what the release finds in its own.
        reader = released if path.name == "released" else current
        return {"own": report(reader, path), "today": report(current, path)}
    with path.open(errors="surrogateescape", newline="") as file:
        if form == "csv":
            return list(csv.DictReader(file))
        if form == "jsonl":
            return [json.loads(line) for line in file]
        lines = list(file)
        if form != "ftrace":
            return lines
        header = {line: True for line in lines if line.startswith("#")}
        return {"header": header, "lines": [line for line in lines if line not in header]}


def report(program: str, trace: Path) -> list[bytes]:
    return subprocess.run([program, "report", "-t", trace], capture_output=True, check=True).stdout.splitlines()


def output(program: str, command: list[str], traces: list[Path]) -> Any:
    """None if the command has refused the traces."""
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / ("released" if program == released else "current")
        words = [out if word == "OUT" else word for word in command]
        run = subprocess.run([program, *words, *traces], capture_output=True, check=False)
        if out.is_dir():
            files = [path for path in out.rglob("*") if path.is_file()]
            return {str(path.relative_to(out)): read_file(path, command[-1]) for path in files}
        if out.exists():
            return read_file(out, command[-1])
        return {"status": run.returncode, "lines": run.stdout.splitlines()} if run.stdout else None


def by_key(rows: list[Any]) -> dict[str, Any]:
    return {row["key"]: row for row in rows}


def differences(old: Any, new: Any, place: str) -> Iterator[tuple[str, Any, Any]]:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            yield from differences(value, new.get(key, MISSING), f"{place}/{key}")
    elif isinstance(old, list) and old and isinstance(old[0], dict) and "key" in old[0]:
        yield from differences(by_key(old), by_key(new), place)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for pair in zip(old, new, strict=True):
            yield from differences(*pair, place)
    elif isinstance(old, list) and isinstance(new, list) and old and new and isinstance(old[0], dict):
        yield from differences(old[0], new[0], place)
        yield place, len(old), len(new)
    else:
        yield place, old, new


def check(traces: list[Path]) -> tuple[list[int], dict[str, str]]:
    """The positions of the commands that were compared, and an example of each difference."""
    name = " ".join(trace.name for trace in traces)
    compared, found = [], {}
    for position, command in enumerate(COMMANDS):
        if (old := output(released, command, traces)) is not None:
            compared.append(position)
            new = output(current, command, traces)
            for place, before, now in differences(old, new, f"{command[0]} {command[-1]} "):
                keeps_shape = new is not None and now != MISSING
                patterns = [CORRECTED.get(name, "^$"), *(CORRECTED_EVERYWHERE if keeps_shape else [])]
                if not any(re.search(pattern, place) for pattern in patterns):
                    found[f"{name}: {place}"] = f"{before!r:.200} became {now!r:.200}"
    return compared, found


COMMANDS = MACHINE_READABLE if version == "0.1.0" else MACHINE_READABLE + SINCE_0_2

if __name__ == "__main__":
    patterns = INPUTS if version == "0.1.0" else INPUTS + INPUTS_SINCE_0_2
    inputs = [[path] for pattern in patterns for path in Path(testdata).glob(pattern)]
    if version != "0.1.0":
        inputs += [[Path(testdata) / name for name in names] for names in SEVERAL_FILES]
    with ProcessPoolExecutor(2) as pool:
        results = list(pool.map(check, inputs))
    faults = [f"{place}: {example}" for _, found in results for place, example in found.items()]
    positions = [position for compared, _ in results for position in compared]
    faults += [f"the release gave nothing for {command}" for at, command in enumerate(COMMANDS) if at not in positions]
    if faults:
        sys.exit("\n".join(faults))
    print(f"{len(positions)} outputs are those of {version}, but for the corrections that are listed")
