"""The keyword arguments that select events."""

from collections.abc import Iterable
from typing import SupportsIndex, TypedDict

# An integer in the clock's unit, or text as a report prints it. "+0.1" counts from the first event.
Time = SupportsIndex | str


class Window(TypedDict, total=False):
    """Some instances ("" is the top buffer), CPUs, and a range of time with both its ends."""

    buffers: Iterable[str] | None
    cpus: Iterable[int] | None
    start: Time | None
    end: Time | None


class Tasks(Window, total=False):
    """The same, and some threads, by their pids or by their names."""

    pids: Iterable[int] | None
    comm: str | Iterable[str] | None


class Selection(Tasks, total=False):
    """The same, and a filter such as "sched_switch: next_pid == 0"."""

    filter: str | None


class TableOptions(Selection, total=False):
    """A selection, and what a table of events holds; see `Trace.table`."""

    names: bool
    messages: bool
    ordered: bool


class Instances(Selection, total=False):
    """What the analyses take that time single things. They select each by its first event."""

    each: bool
    """List the single instances, with their start and duration."""
    every: Time | None
    """Give a series in time, with rows for each period of this length, such as "100ms"."""
    sort: str | None
    """A column, whose greatest numbers come first; "+column" turns that around."""
    top: int | None
    """How many rows to keep."""
