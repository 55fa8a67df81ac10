#!/usr/bin/env python3
"""Times Dask and Spark on two cores, for docs/performance.md. Install the Python package first, with both extras.

fleet.py TRACEDAT HOST_DAT LARGE_DAT

TRACEDAT is the command. 200 links to HOST_DAT are the fleet, and LARGE_DAT is read in slices.
"""

import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import tracedat

HOSTS = 200
ROUNDS = 3

# By the name of a way to do a job, the time and the result of each round.
Runs = dict[str, list[tuple[float, object]]]


def timed(job: Callable[[], object]) -> tuple[float, object]:
    start = time.perf_counter()
    result = job()
    return time.perf_counter() - start, result


def show(title: str, runs: Runs) -> None:
    results = [result for rounds in runs.values() for _, result in rounds]
    assert all(result == results[0] for result in results), title
    medians = [statistics.median(seconds for seconds, _ in rounds) for rounds in runs.values()]
    for name, seconds in zip(runs, medians, strict=True):
        print(f"| {title} | {name} | {seconds:.2f} s | {medians[0] / seconds:.2f}× |", flush=True)


def on_dask(fleet: Path, large: str) -> None:
    from distributed import Client, get_client

    def worst_wakeups() -> object:
        frame = tracedat.read_dask(fleet, table="sched", sort="worst_wakeup", top=1)
        return sorted(frame.worst_wakeup.compute())

    def switches() -> object:
        return tracedat.read_dask(fleet, "sched_switch").next_pid.sum().compute()

    def histogram() -> object:
        parameters = {"event": "sched_switch", "by": "next_comm"}
        return tracedat.open(large).analyse("hist", parameters, workers=get_client()).to_dicts()

    jobs = {
        f"Dask, `sched` of {HOSTS} files": worst_wakeups,
        f"Dask, sum of a field of the switches in {HOSTS} files": switches,
        "Dask, `hist` of the large file": histogram,
    }
    runs: dict[str, Runs] = {title: {} for title in jobs}
    # One cluster at a time, since even an idle one takes a share of the two cores. They take turns,
    # so that both see the same machine.
    for count in (1, 2) * ROUNDS:
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        with Client(n_workers=count, threads_per_worker=1, **loopback):
            for title, job in jobs.items():
                job()  # The workers import their libraries.
                runs[title].setdefault(f"{count} worker(s)", []).append(timed(job))
    for title, own in runs.items():
        show(title, own)


def on_spark(command: str, large: str, folder: Path) -> None:
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", False)
    spark = builder.config("spark.ui.showConsoleProgress", False).getOrCreate()
    tracedat.spark.register(spark)

    def through_parquet() -> object:
        out = folder / "parquet"
        export = [command, "export", "-q", "--force", "--format", "parquet", "-F", "sched_switch"]
        subprocess.run([*export, "-o", out, large], check=True)
        return spark.read.parquet(str(next(out.rglob("*sched_switch*")))).count()

    def directly(**options: str) -> Callable[[], object]:
        options["event"] = "sched_switch"
        return lambda: spark.read.format("tracedat").options(**options).load(large).count()

    jobs = {
        "export to Parquet, and read that": through_parquet,
        "all columns": directly(),
        "one column": directly(columns="next_pid"),
    }
    # The first round warms Spark up, and is left out.
    rounds = [{name: timed(job) for name, job in jobs.items()} for _ in range(ROUNDS + 1)][1:]
    show("Spark, count of switches", {name: [own[name] for own in rounds] for name in jobs})
    spark.stop()


def worker_memory(large: str) -> None:
    """The peak of a process that reads one slice from the middle, as a worker does."""
    program = """
import pickle, sys
table = pickle.load(sys.stdin.buffer).table()
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(len(table), int(peak.split()[1]) // 1024)
"""
    for mebibytes in (8, 32, 128, 1 << 20):
        slices = tracedat.open(large).slices("sched_switch", size=mebibytes << 20)
        middle = pickle.dumps(slices[len(slices) // 2])
        start = time.perf_counter()
        printed = subprocess.check_output([sys.executable, "-c", program], input=middle)
        rows, peak = printed.decode().split()
        seconds = time.perf_counter() - start
        print(f"| 1 of {len(slices)} slices | {rows} rows | {peak} MiB | {seconds:.2f} s |")


def main() -> None:
    command, host, large = sys.argv[1:]
    with tempfile.TemporaryDirectory() as name:
        fleet = Path(name, "fleet")
        fleet.mkdir()
        for number in range(HOSTS):
            (fleet / f"host{number:03}.dat").symlink_to(os.path.abspath(host))
        on_dask(fleet, large)
        on_spark(command, large, Path(name))
    worker_memory(large)


if __name__ == "__main__":
    main()
