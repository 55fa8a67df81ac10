#!/usr/bin/env python3
"""Holds report's options, and the files that export writes, against trace-cmd.

like-trace-cmd.py TRACEDAT TRACE_CMD OLD_TRACE_CMD TRACES

TRACE_CMD is version 3.4 or later, and TRACES a folder with folders of .dat files.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

EVENT = re.compile(rb"-(\d+) +\[(\d{3,})\] (?:\S{4,5} )? *([\d.]+): +(\w+):")
LAYOUTS = [["6", "none"], ["7", "none"], ["7", "zlib"], ["7", "zstd"]]
Events = list[tuple[bytes, bytes, int, bytes]]

tracedat, trace_cmd, old_trace_cmd = sys.argv[1:4]
traces = Path(sys.argv[4])


def output(*command: str | Path, check: bool = True) -> bytes:
    return subprocess.run(command, capture_output=True, check=check).stdout


def events(report: bytes) -> Events:
    """The pid, CPU, time and name of each event."""
    return [
        (pid, cpu, int(time.replace(b".", b"")), name)
        for pid, cpu, time, name in EVENT.findall(report)
    ]


def their_events(program: str, path: Path) -> Events:
    return events(output(program, "report", "-N", "-t", path, check=False))


def both_reports(options: str) -> tuple[bytes, bytes]:
    words = [
        str(traces / "recorded" / word) if word.endswith(".dat") else word
        for word in ["report", "-N", "-t", *options.split()]
    ]
    return output(tracedat, *words), output(trace_cmd, *words)


def check_options() -> None:
    for options in [
        "-i x86_64-7.2-sched.dat -q -L",
        "-i x86_64-7.2-sched.dat -I",
        "-i x86_64-7.2-sched.dat -S",
        "-i x86_64-6.1-all.dat -I -S",
        "-i x86_64-6.1-all.dat --comm hackbench,sh",
        "-i x86_64-6.1-all.dat -r sched_sw.*",
        "-i x86_64-6.1-all.dat -w",
        "-i x86_64-6.1-all.dat -T -F sched_switch:next_pid==0",
        "-i lost.dat --cpu 0:1",
        "-i instances.dat --align-ts",
        "-i date.dat --align-ts",
        "-i date.dat --nodate",
        "-i date.dat --raw-ts",
        "-i tsc2nsec.dat --raw-ts",
        "-i tsc2nsec.dat --ts2secs 1000",
        "--ts2secs 2000000000 -i clock-counter.dat",
        "-i zlib.dat -i zstd.dat --ts-offset -1000000007",
        "-i zlib.dat -i zstd.dat --align-ts",
        "-i zlib.dat -F sched_switch -i zstd.dat",
    ]:
        ours, theirs = both_reports(options)
        assert events(ours) and events(ours) == events(theirs), options

    for name in ["x86_64-6.1-all.dat", "x86_64-7.2-sched.dat"]:
        ours, theirs = both_reports(f"-w {name}")
        latency = re.compile(rb"[Ll]atency: .*")
        assert latency.search(ours) and latency.findall(ours) == latency.findall(theirs), name

    for option in ["--cpus", "--first-event", "--last-event", "--uname", "-f", "-E"]:
        ours, theirs = both_reports(f"{option} printk.dat")
        # trace-cmd lists a format of its own making.
        lines = set(theirs.splitlines()) - {b"ftrace:blktrace"}
        assert set(ours.splitlines()) == lines, option


def check_copy(original: Path, selection: list[str], layout: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder) / "copy.dat"
        form = ["--format", "dat", "--file-version", layout[0], "--compression", layout[1]]
        output(tracedat, "export", *form, "-o", copy, *selection, original, check=False)
        case = (original, selection, layout)
        report = output(tracedat, "report", "-t", copy)
        assert report == output(tracedat, "report", "-t", *selection, original, check=False), case
        assert their_events(trace_cmd, copy) == events(report), case
        if layout[1] != "zlib" and their_events(old_trace_cmd, original):
            assert their_events(old_trace_cmd, copy) == events(report), case


def check_copies() -> None:
    recordings = sorted(traces.glob("*/*.dat"))
    assert recordings
    sched = traces / "recorded/x86_64-7.2-sched.dat"
    with tempfile.NamedTemporaryFile() as cut:
        cut.write(sched.read_bytes()[:-9000])
        cut.flush()
        cases: list[tuple[Path, list[str]]] = [(path, []) for path in recordings]
        cases += [(sched, ["--from", "+0.3", "--to", "+0.5"]), (Path(cut.name), [])]
        cases += [(sched, ["-F", "sched_switch: next_pid == 0"])]
        with ThreadPoolExecutor(2) as pool:
            jobs = [pool.submit(check_copy, *case, layout) for case in cases for layout in LAYOUTS]
        failures = [job.exception() for job in jobs if job.exception()]
        assert not failures, "\n".join(map(repr, failures))
    print(f"{len(jobs)} copies read as their originals")


check_copies()
check_options()
