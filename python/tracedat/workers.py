"""Runs the slices of one analysis on the workers of Spark, Dask or an executor."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

Job = Callable[[bytes], bytes]


def states_from(workers: Any, job: Job, slices: list[bytes]) -> Iterator[bytes]:
    """The result of each slice, in order. Only a few for each core wait in memory."""
    if hasattr(workers, "sparkContext"):
        return _from_spark(workers.sparkContext, job, slices)
    if hasattr(workers, "nthreads"):
        cores = sum(workers.nthreads().values())
        return _from_executor(workers.get_executor(), cores, job, slices)
    if hasattr(workers, "submit"):
        return _from_executor(workers, os.cpu_count() or 1, job, slices)
    raise TypeError("workers must be a SparkSession, a Client of Dask or an Executor")


def _from_spark(context: Any, job: Job, slices: list[bytes]) -> Iterator[bytes]:
    at_once = 4 * context.defaultParallelism
    for start in range(0, len(slices), at_once):
        batch = slices[start : start + at_once]
        yield from context.parallelize(batch, len(batch)).map(job).collect()


def _from_executor(executor: Any, cores: int, job: Job, slices: list[bytes]) -> Iterator[bytes]:
    running: deque[Any] = deque()
    try:
        for packed in slices:
            running.append(executor.submit(job, packed))
            if len(running) > 4 * cores:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        for future in running:
            future.cancel()
