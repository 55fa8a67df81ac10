#!/usr/bin/env python3
"""Times the Python package beside its peers. Install it first, with pandas and Polars.

python.py BASELINE TRACE_DAT PERF_DATA SCRIPT

BASELINE is baseline.c, compiled. SCRIPT is one for `perf script`.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import tracedat

baseline, trace_dat, perf_data, script = sys.argv[1:]


def process(*command: str) -> Callable[[], object]:
    return lambda: subprocess.run(command, capture_output=True, check=True)


def compare(name: str, ours: Callable[[], object], peer: Callable[[], object]) -> None:
    def seconds(job: Callable[[], object]) -> float:
        start = time.perf_counter()
        job()
        return time.perf_counter() - start

    # The first round imports the libraries, and is left out.
    rounds = [(seconds(ours), seconds(peer)) for _ in range(6)][1:]
    own, other = (statistics.median(times) for times in zip(*rounds, strict=True))
    print(f"| {name} | {own:.3f} s | {other:.3f} s | {other / own:.2f}× |")


iterate = process(baseline, trace_dat)
compare("`to_pandas`", lambda: tracedat.open(trace_dat).to_pandas("sched_switch"), iterate)
compare("`to_polars`", lambda: tracedat.open(trace_dat).to_polars("sched_switch"), iterate)
compare(
    "`python -m tracedat script`",
    process(sys.executable, "-m", "tracedat", "script", script, perf_data),
    process("perf", "script", "--force", "-i", perf_data, "-s", script),
)
