"""Following a text that comes through a pipe, and weighing a profile."""

import os
from pathlib import Path

import tracedat

TESTDATA = Path(__file__).parents[2] / "testdata"


def test_events_come_as_they_are_written_until_it_is_stopped(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with os.fdopen(os.open(tmp_path / "pipe", os.O_RDWR), "w", buffering=1) as pipe:
        pipe.write("sh-1 [000] ..... 5.000001: step: value=1\n")
        trace = tracedat.follow(tmp_path / "pipe")
        events = trace.events()
        assert next(events)["value"] == 1
        pipe.write("sh-1 [000] ..... 5.000002: step: value=2\n")
        event = next(events)
        assert (event["value"], event.is_late) == (2, False)
        trace.stop()
        assert list(events) == []


def test_stacks_weigh_their_period_unless_they_are_counted():
    trace = tracedat.open(TESTDATA / "profiles/cases/period.data")
    assert list(trace.stacks().to_pandas()["weight"]) == [997, 3]
    assert list(trace.stacks(weight="count").to_pandas()["weight"]) == [1, 3]
