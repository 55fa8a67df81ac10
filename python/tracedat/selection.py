"""The keyword arguments that select events, and that say what their tables hold."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, SupportsIndex, TypedDict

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
    stacks: bool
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


SIDE_TABLES = ("call_chains", "losses", "tasks", "metadata")


@dataclasses.dataclass(frozen=True)
class TableStyle:
    """What the tables of events hold."""

    names: bool = False
    messages: bool = False
    stacks: bool = False
    ordered: bool = True
    columns: list[str] | None = None
    # Those that the event has in other files, as the library has packed them.
    field_columns: bytes | None = None
    first_sequence: int = 0


def as_list(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def repeatable(selection: Mapping[str, Any]) -> dict[str, Any]:
    """The same with lists for its iterables, so that it can be pickled, and used again."""
    return {
        name: list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value
        for name, value in selection.items()
    }
