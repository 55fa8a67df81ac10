"""What is to be read of each file."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from .. import _native
from ..errors import UsageError
from ..selection import SIDE_TABLES, Selection, TableStyle, repeatable
from ..slices import LAST_TIME, SLICE_SIZE
from ..source import Options

_STYLE = ("names", "messages", "stacks")
_OPEN = ("salvage", "kallsyms", "symfs", "storage_options")


@dataclasses.dataclass(frozen=True)
class Query:
    """`table` is an analysis, "damage", a side table of `event`, or None for the event itself."""

    event: str | None
    table: str | None
    options: Options
    selection: Mapping[str, Any]
    style: TableStyle
    # Those of an analysis.
    parameters: Mapping[str, Any]
    sort: str | None
    top: int | None
    slice_size: int

    @property
    def is_analysis(self) -> bool:
        return is_analysis(self.table)

    @property
    def is_sliced(self) -> bool:
        """Whether its rows come in the order of events, so that a file can be read in parts."""
        return self.table in (None, "call_chains")

    @property
    def sequence_column(self) -> str:
        return "sequence" if self.table else "common_sequence"

    @property
    def events(self) -> list[str] | None:
        return None if self.event is None else [self.event]


def is_analysis(table: str | None) -> bool:
    return table not in (None, "damage", *SIDE_TABLES)


def query_of(event: str | None, table: str | None, arguments: Mapping[str, Any]) -> Query:
    """Sorts the keyword arguments of `read_dask`, or the options of Spark."""
    rest = dict(arguments)

    def take(names: Iterable[str]) -> dict[str, Any]:
        return {name: rest.pop(name) for name in names if name in rest}

    if event is not None and not isinstance(event, str):
        raise UsageError("a dataframe has one kind of event, so `event` is one name")
    for name in ("kallsyms", "symfs"):
        if rest.get(name) is not None and not os.path.exists(rest[name]):
            raise FileNotFoundError(f"{rest[name]}: no such file or folder, for `{name}`")
    if table is None and event in SIDE_TABLES:
        event, table = None, event
    if event is None and table is None:
        raise UsageError("name an `event`, such as sched_switch, or a `table`, such as sched")
    limits = take([name for name in rest if name.startswith("max_")])
    options = Options(**take(_OPEN), limits=limits).for_workers()
    selection = repeatable(take(Selection.__optional_keys__))
    style, parameters, order = TableStyle(), {}, {}
    if table is None:
        style = TableStyle(**take(_STYLE))
    elif is_analysis(table):
        if event is not None:
            rest["event"], event = event, None
        parameters = take(name for name, *_ in _native.parameters(table))
        order = take(["sort", "top"])
    size = rest.pop("slice_size", SLICE_SIZE)
    if rest:
        raise UsageError(f"there is no option {min(rest)!r} for {table or event}")
    sort, top = order.get("sort"), order.get("top")
    return Query(event, table, options, selection, style, parameters, sort, top, size)


@dataclasses.dataclass(frozen=True)
class Conditions:
    """What an engine has asked of the rows. Unlike a selection, they change no sequence number."""

    start: int = 0
    end: int = LAST_TIME
    cpus: frozenset[int] | None = None
    pids: frozenset[int] | None = None

    def overlap(self, start: int, end: int) -> bool:
        return max(start, self.start) <= min(end, self.end)


def both(wanted: frozenset[int], earlier: Iterable[int] | None) -> frozenset[int]:
    return wanted if earlier is None else wanted.intersection(earlier)
