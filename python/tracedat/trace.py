"""Opening a trace, and all that can be asked of it."""

from __future__ import annotations

import datetime
import functools
import operator
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from . import _native
from .answers import CheckFailedError, Explanation
from .chart import Chart
from .display import html_table
from .errors import UsageError
from .selection import (
    SIDE_TABLES,
    Instances,
    Selection,
    TableOptions,
    TableStyle,
    Tasks,
    Time,
    Window,
    as_list,
    repeatable,
)
from .slices import LAST_TIME, SLICE_SIZE, Slice, Stretch, cuts_of, numbered
from .source import FilePath, Options, Source, is_url
from .table import Joined, Table
from .workers import states_from

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow
    from typing_extensions import Unpack

Names = list[str] | tuple[str, ...] | set[str]


def open(
    path: FilePath | Iterable[FilePath],
    *,
    salvage: bool = False,
    kallsyms: FilePath | None = None,
    symfs: FilePath | None = None,
    threads: int | None = None,
    map: bool = True,
    storage_options: Mapping[str, Any] | None = None,
    **limits: int,
) -> Trace:
    """Opens a trace.dat, a perf.data, a text trace, or the folder of an LTTng trace.

    path: also a URL that fsspec knows, or a list of files, whose events come in one order.
    salvage: read what is intact of a damaged file, with a DamageWarning in place of a DamageError.
    kallsyms: a copy of the traced machine's /proc/kallsyms, for kernel symbols.
    symfs: a folder with the traced machine's programs, for user symbols.
    threads: how many work on a table or an analysis; by default one for each core.
    map: False reads the file instead of mapping it, in case it shrinks meanwhile.
    storage_options: for the file system of a URL.
    limits: any of the limits, such as max_expansion=5000.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    if not paths:
        raise UsageError("the list of files is empty")
    options = Options(salvage, kallsyms, symfs, threads, map, storage_options or {}, limits)
    trace = open_sources([Source(os.fspath(own), options) for own in paths])
    trace.path = _shown(paths[0])
    return trace


def open_sources(sources: Sequence[Source]) -> Trace:
    opened, traces = zip(*(source.open() for source in sources), strict=True)
    return Trace(_shown(sources[0].path), _native.together(traces[0], traces[1:]), opened)


def _shown(path: FilePath) -> Any:
    return path if is_url(path) else Path(path)


def follow(path: FilePath = "/sys/kernel/tracing", *, delay: float = 0.1, **limits: int) -> Trace:
    """Follows a tracefs, one of its instances, or text from a pipe. Reading takes events away.

    Its events come in time order, each about `delay` seconds after it was written, until `stop()`.
    """
    wait = datetime.timedelta(seconds=delay)
    return Trace(Path(path), _native.open(path, False, True, 1, None, None, limits, wait, None))


def _converted(tables: Table | dict[str, Table], convert: Callable[[Table], Any]) -> Any:
    if isinstance(tables, Table):
        return convert(tables)
    return {name: convert(table) for name, table in tables.items()}


def _arguments(parameters: Mapping[str, str | Names | bool]) -> list[tuple[str, str]]:
    """A pair for each value, and for each flag that is set."""
    arguments: list[tuple[str, str]] = []
    for parameter, value in parameters.items():
        if not isinstance(value, bool):
            arguments += [(parameter, item) for item in as_list(value)]
        elif value:
            arguments.append((parameter, ""))
    return arguments


def _answer(scan: _native.Scan, name: str, **parameters: str | Names | bool) -> Table:
    return Table(scan.analyse(name, _arguments(parameters), None, None, None))


def _state_of(trace: Trace, selection: Mapping[str, Any], question: Any, packed: bytes) -> bytes:
    """What a worker does for `Trace.analyse`."""
    name, arguments, sort, top = question
    return trace._scan(selection, Stretch()).state_of(name, arguments, sort, top, packed)


class Trace:
    """An open trace.

    Its methods select with `filter`, `buffers`, `cpus`, `pids`, `comm`, `start` and `end`. Times
    and durations are integers in the clock's unit. It is pickled as its location and options.
    """

    def __init__(self, path: Path, trace: _native.Trace, sources: Sequence[Source] = ()) -> None:
        self.path = path
        self._trace = trace
        self._sources = sources

    def __reduce__(self) -> tuple[Any, ...]:
        if not self._sources or any(source.version is None for source in self._sources):
            raise TypeError(f"{self.path}: a pipe or a live trace cannot be pickled")
        return open_sources, (self._sources,)

    @property
    def cpu_count(self) -> int:
        """How many CPUs the traced machine has."""
        return self._trace.cpu_count()

    @property
    def clock(self) -> str:
        """The name of the clock."""
        return self._trace.clock()[0]

    @property
    def is_nanoseconds(self) -> bool:
        """Whether the clock counts nanoseconds, and not cycles or ticks."""
        return self._trace.clock()[1]

    @property
    def kernel(self) -> str | None:
        """The traced kernel's release, if it was recorded."""
        return self._trace.kernel()

    @property
    def span(self) -> tuple[int, int] | None:
        """The times of the first and the last event."""
        return self._trace.span()

    @property
    def formats(self) -> dict[str, list[str]]:
        """The fields of each kind of event that the file describes, by "system/name"."""
        formats: dict[str, list[str]] = {}
        for system, name, fields in self._trace.formats():
            known = formats.setdefault(f"{system}/{name}", [])
            known += [field for field in fields if field not in known]
        return formats

    @property
    def remarks(self) -> list[str]:
        """What had to be inferred or left out when it was opened."""
        return self._trace.remarks()

    def events(self, *, reverse: bool = False, **selection: Unpack[Selection]) -> _native.Events:
        """The events in time order, or from the last to the first."""
        return self._scan(selection).events(reverse)

    def counts(self, **selection: Unpack[Selection]) -> dict[str, int]:
        """How many of each kind `events` gives, the most frequent first."""
        counts: Counter[str] = Counter()
        for name, count in self._scan(selection).counts():
            counts[name] += count
        return dict(counts.most_common())

    @overload
    def table(self, events: str, **options: Unpack[TableOptions]) -> Table: ...
    @overload
    def table(
        self, events: Names | None = None, **options: Unpack[TableOptions]
    ) -> dict[str, Table]: ...
    def table(
        self, events: str | Names | None = None, **options: Unpack[TableOptions]
    ) -> Table | dict[str, Table]:
        """One kind of event as a table. A list gives a dict of tables, from one pass.

        Without events the dict has every kind that occurs, by "system/name", and the tables
        "call_chains", "losses", "tasks" and "metadata". These can be named too: alone they are
        those of all events, and in a list those of the list's events.

        names: add FIELD_name beside each number that has a name, such as prev_state.
        messages: add common_message, which is what the kernel would have printed.
        stacks: add common_stack, a list of the frames of its call chain, innermost first.
        ordered: False is faster, and gives the rows one CPU after another.
        """
        style = TableStyle(
            options.pop("names", False),
            options.pop("messages", False),
            options.pop("stacks", False),
            options.pop("ordered", True),
        )
        tables: Table | dict[str, Table] = self._tables(events, options, style)
        return tables

    def slices(
        self,
        events: str | Names | None = None,
        *,
        size: int = SLICE_SIZE,
        **selection: Unpack[Selection],
    ) -> list[Slice]:
        """Cuts `table(events)` into slices of about `size` bytes of the trace, for other processes.

        It reads the trace once to count the events. If a clock steps back, there is one slice.
        """
        wanted = events if events is None or isinstance(events, str) else list(events)
        selected = repeatable(selection)
        scan, kinds = self._scan(selected), list(self._full_names(wanted).values()) or None
        cuts = cuts_of(scan, size)
        stretches = numbered(cuts, (scan.count_in(kinds, cut.packed) for cut in cuts))
        trace = self._for_workers()
        return [Slice(trace, wanted, selected, stretch) for stretch in stretches]

    def damage(self) -> Table:
        """Reads all events, and gives a row for each damaged place, with its CPU and offset."""
        return Table(self._scan({}).damage())

    @overload
    def to_arrow(self, events: str, **options: Unpack[TableOptions]) -> pyarrow.Table: ...
    @overload
    def to_arrow(
        self, events: Names | None = None, **options: Unpack[TableOptions]
    ) -> dict[str, pyarrow.Table]: ...
    def to_arrow(self, events: str | Names | None = None, **options: Unpack[TableOptions]) -> Any:
        """The same as `table`, as PyArrow's tables."""
        return _converted(self.table(events, **options), Table.to_arrow)

    @overload
    def to_pandas(self, events: str, **options: Unpack[TableOptions]) -> pandas.DataFrame: ...
    @overload
    def to_pandas(
        self, events: Names | None = None, **options: Unpack[TableOptions]
    ) -> dict[str, pandas.DataFrame]: ...
    def to_pandas(self, events: str | Names | None = None, **options: Unpack[TableOptions]) -> Any:
        """The same as `table`, as pandas frames."""
        return _converted(self.table(events, **options), Table.to_pandas)

    @overload
    def to_polars(self, events: str, **options: Unpack[TableOptions]) -> polars.DataFrame: ...
    @overload
    def to_polars(
        self, events: Names | None = None, **options: Unpack[TableOptions]
    ) -> dict[str, polars.DataFrame]: ...
    def to_polars(self, events: str | Names | None = None, **options: Unpack[TableOptions]) -> Any:
        """The same as `table`, as Polars frames."""
        return _converted(self.table(events, **options), Table.to_polars)

    def join(
        self, sql: str, *, name: str = "joined", names: bool = False, **selection: Unpack[Selection]
    ) -> Joined:
        """The events that a statement of `trace-cmd sqlhist` makes; the selection is of those."""
        return Joined(*self._scan(selection).join(sql, name, names))

    def stop(self) -> None:
        """Ends a trace that is followed, after what has been written. Any thread may call it."""
        self._trace.stop()

    def analyse(
        self,
        name: str,
        parameters: Mapping[str, str | Names | bool] | None = None,
        *,
        sort: str | None = None,
        top: int | None = None,
        workers: Any = None,
        slice_size: int = SLICE_SIZE,
        **selection: Unpack[Selection],
    ) -> Table:
        """Any analysis by its name, as in `analyse("hist", {"event": "kmalloc", "by": "task"})`.

        sort: a column, whose greatest numbers come first; "+column" turns that around.
        top: how many rows to keep.
        workers: a SparkSession, a Client of Dask or an Executor, which reads slices of about
            `slice_size` bytes. The result stays the same.
        """
        if workers is None:
            return self._analyse(self._scan(selection), name, parameters or {}, sort, top)
        selected, question = repeatable(selection), (name, _arguments(parameters or {}), sort, top)
        job = functools.partial(_state_of, self._for_workers(), selected, question)
        states = functools.partial(states_from, workers, job)
        return Table(self._scan(selected).analyse(*question, (states, slice_size)))

    def check(
        self,
        name: str,
        fail_if: str,
        parameters: Mapping[str, str | Names | bool] | None = None,
        *,
        allow_losses: bool = False,
        **selection: Unpack[Selection],
    ) -> None:
        """Raises CheckFailedError if a row of an analysis meets a condition.

        An example is `check("sched", "worst_wakeup > 40ms", comm="ctl")`. An empty table fails too,
        and so does a trace with losses unless those are allowed.
        """
        arguments = _arguments(parameters or {})
        rows, failure = self._scan(selection).check(name, arguments, fail_if, allow_losses)
        if failure is not None:
            raise CheckFailedError(failure, Table(rows))

    def diff(
        self,
        name: str,
        after: Trace,
        parameters: Mapping[str, str | Names | bool] | None = None,
        *,
        rank_by: str | Names = (),
        **selection: Unpack[Selection],
    ) -> Table:
        """What has changed in an analysis from this recording to a later one, the most first."""
        before, arguments = self._scan(selection), _arguments(parameters or {})
        return Table(after._scan(selection).diff(before, name, arguments, as_list(rank_by)))

    def diff_flame_chart(
        self, after: Trace, *, off_cpu: bool = False, **selection: Unpack[Selection]
    ) -> Chart:
        """The flame graph of a later recording, red where it has grown since this one."""
        before, arguments = self._scan(selection), _arguments({"off_cpu": off_cpu})
        return Chart(after._scan(selection).diff_chart(before, arguments), self._trace)

    def overview(self, **selection: Unpack[Tasks]) -> Table:
        """What is slow, the weightiest first. Its remarks say what was recorded."""
        return _answer(self._scan(selection), "overview")

    def explain(
        self, *, at: Time | None = None, marker: str | None = None, **selection: Unpack[Tasks]
    ) -> Explanation:
        """Where a task's time went: from start to end, or else in its worst stall.

        at: explain the whole stretch off a CPU around this time instead.
        marker: explain the slowest span with this name instead.
        """
        if at is not None and marker is not None:
            raise TypeError("explain() takes `at` or `marker`, not both")
        time = None if at is None else max(self._time(at), 0)
        path, culprits, sentences, svg = self._scan(selection).explain(time, marker)
        return Explanation(path, Table(culprits), sentences, Chart(svg, self._trace))

    def hist(
        self,
        event: str | Names,
        by: str | Names = (),
        of: str | Names = (),
        *,
        every: Time | None = None,
        **selection: Unpack[Selection],
    ) -> Table:
        """Counts events by fields, "task", "cpu", "stack" or "event", with statistics of fields."""
        events, period = ",".join(as_list(event)), self._period(every)
        return _answer(self._scan(selection), "hist", event=events, by=by, of=of, every=period)

    def spans(self, **selection: Unpack[Tasks]) -> Table:
        """Each time in which a task ran, slept or waited for a CPU."""
        return Table(self._scan(selection).spans())

    def sched(self, *, every: Time | None = None, **selection: Unpack[Tasks]) -> Table:
        """Each task's time in each state, and its worst waits."""
        return _answer(self._scan(selection), "sched", every=self._period(every))

    def markers(
        self, by: str | Names = (), *, counters: bool = False, **options: Unpack[Instances]
    ) -> Table:
        """The times of the spans that programs wrote to trace_marker, or their counters."""
        return self._instances("markers", options, by=by, counters=counters)

    def block(self, by: str | Names = (), **options: Unpack[Instances]) -> Table:
        """The times of each block device's requests, from issue to completion."""
        return self._instances("block", options, by=by)

    def locks(self, by: str | Names = (), **options: Unpack[Instances]) -> Table:
        """The waits for each of the kernel's locks, and for each futex."""
        return self._instances("locks", options, by=by)

    def memory(self, by: str | Names = (), **options: Unpack[Instances]) -> Table:
        """The kernel's memory that was allocated and not freed, by task, site and kind."""
        return self._instances("memory", options, by=by)

    def cpus(self, by: str | Names = (), **options: Unpack[Instances]) -> Table:
        """Each CPU's time in tasks, in interrupts and idle, and its queue."""
        return self._instances("cpus", options, by=by)

    def why(self, *, at: Time | None = None, **selection: Unpack[Tasks]) -> Table:
        """Explains the worst wakeup latency, or the one under way at a time."""
        time = [] if at is None else [self._trace.format_time(max(self._time(at), 0))]
        return _answer(self._scan(selection), "why", at=time)

    def softirqs(self, **selection: Unpack[Selection]) -> Table:
        """The times of each softirq vector."""
        return _answer(self._scan(selection), "softirqs")

    def irqs(self, **selection: Unpack[Selection]) -> Table:
        """The times of each hard interrupt handler."""
        return _answer(self._scan(selection), "irqs")

    def functions(self, **selection: Unpack[Selection]) -> Table:
        """The time in each function of a function-graph trace."""
        return _answer(self._scan(selection), "functions")

    def syscalls(self, *, per_task: bool = True, **selection: Unpack[Selection]) -> Table:
        """The count, errors and time of each system call."""
        return _answer(self._scan(selection), "syscalls", sum=not per_task)

    def power(self, **selection: Unpack[Window]) -> Table:
        """Each CPU's time in each idle state and at each frequency."""
        if selection.get("filter") is not None or selection.get("pids") is not None:
            raise TypeError("power() selects only by buffers, cpus, start and end")
        return _answer(self._scan(selection), "power")

    def stacks(
        self,
        *,
        off_cpu: bool = False,
        state: str | Names = (),
        weight: str | None = None,
        **selection: Unpack[Selection],
    ) -> Table:
        """The folded stacks of a flame graph, with their weights.

        state: for `off_cpu`, only these states, each a name or the kernel's letter.
        weight: "count", a field, or by default the "period" of perf's samples.
        """
        scan = self._scan(selection)
        return _answer(scan, "stacks", off_cpu=off_cpu, state=state, weight=weight or ())

    def sched_chart(self, **selection: Unpack[Tasks]) -> Chart:
        """A time chart of the CPUs and the busiest tasks."""
        return self._chart(self._scan(selection).sched_chart())

    def softirq_chart(self, **selection: Unpack[Window]) -> Chart:
        """A scatter plot of softirq times."""
        return self._chart(self._scan(selection).softirq_chart())

    def flame_chart(
        self,
        *,
        off_cpu: bool = False,
        state: str | Names = (),
        weight: str | None = None,
        **selection: Unpack[Selection],
    ) -> Chart:
        """A flame graph of call chains, of function-graph time, or of blocked time."""
        scan = self._scan(selection)
        return self._chart(scan.flame_chart(off_cpu, as_list(state), weight or "period"))

    def _for_workers(self) -> Trace:
        sources = [
            Source(own.path, own.options.for_workers(), own.version) for own in self._sources
        ]
        return Trace(self.path, self._trace, sources)

    def _analyse(
        self,
        scan: _native.Scan,
        name: str,
        parameters: Mapping[str, Any],
        sort: str | None,
        top: int | None,
    ) -> Table:
        return Table(scan.analyse(name, _arguments(parameters), sort, top, None))

    def _full_names(self, events: str | Names | None) -> dict[str, str]:
        names = [name for name in as_list(events or []) if name not in SIDE_TABLES]
        return {name: self._trace.full_name(name) for name in names}

    def _tables(
        self,
        events: str | Names | None,
        selection: Mapping[str, Any],
        style: TableStyle,
        stretch: Stretch | None = None,
    ) -> Any:
        scan = self._scan(selection, stretch)
        if events is None:
            return {name: Table(table) for name, table in scan.tables(None, None, style)}
        if "call_chains" in as_list(events) and not style.ordered:
            raise UsageError("call_chains refers to sequence numbers, so it needs ordered=True")
        full_names = self._full_names(events)
        keys = {name: full_names.get(name, name) for name in as_list(events)}
        found = dict(scan.tables(list(full_names.values()) or None, list(keys.values()), style))
        for absent in set(keys.values()) - found.keys():
            # A scan of one kind gives its columns even without rows.
            found[absent] = dict(self._scan({"cpus": []}).tables([absent], None, style))[absent]
        tables = {name: Table(found[key]) for name, key in keys.items()}
        return tables[events] if isinstance(events, str) else tables

    def _chart(self, svg: str) -> Chart:
        return Chart(svg, self._trace)

    def _instances(
        self, name: str, options: Mapping[str, Any], **parameters: str | Names | bool
    ) -> Table:
        selection = dict(options)
        parameters["each"] = bool(selection.pop("each", False))
        parameters["every"] = self._period(selection.pop("every", None))
        return self.analyse(name, parameters, **selection)

    def _period(self, every: Time | None) -> list[str]:
        return [] if every is None else [self._trace.format_time(max(self._time(every), 0))]

    def _time(self, time: Time) -> int:
        if isinstance(time, float):
            raise TypeError(f"a time is an integer in the clock's unit, or text such as '{time}'")
        if not isinstance(time, str):
            return operator.index(time)
        if time.startswith("+"):
            return (self.span or (0, 0))[0] + self._trace.parse_time(time[1:])
        return self._trace.parse_time(time)

    def _scan(self, selection: Mapping[str, Any], stretch: Stretch | None = None) -> _native.Scan:
        """A worker gives its `stretch`, which narrows the selected time, perhaps to nothing."""
        known = Selection.__optional_keys__
        if unknown := selection.keys() - known:
            raise TypeError(f"there is no argument {min(unknown)!r}; select with {sorted(known)}")
        cpus, pids, start, end = map(selection.get, ["cpus", "pids", "start", "end"])
        buffers = selection.get("buffers")
        start = 0 if start is None else max(self._time(start), 0)
        end = LAST_TIME if end is None else self._time(end)
        if end < 0:
            raise UsageError("end is negative, and no time is")
        if start > end:
            raise UsageError("start is later than end")
        span = self.span if (start, end) != (0, LAST_TIME) and not stretch else None
        if span and (end < span[0] or start > span[1]):
            warnings.warn(f"the selected times lie outside the trace, {span}", stacklevel=3)
        if stretch:
            start, end = max(start, stretch.start), min(end, stretch.end)
        return _native.Scan(
            self._trace,
            selection.get("filter"),
            None if cpus is None else list(cpus),
            None if pids is None else list(pids),
            as_list(selection.get("comm") or []),
            None if buffers is None else as_list(buffers),
            min(start, LAST_TIME),
            min(end, LAST_TIME),
        )

    def _summary(self) -> str:
        times = " to ".join(map(self._trace.format_time, self.span or ()))
        return f"{str(self.path)!r}: {self.cpu_count} CPUs, {times or 'no events'}"

    def __repr__(self) -> str:
        return f"<Trace {self._summary()}>"

    def _repr_html_(self) -> str:
        return html_table(self._summary(), ["event", "count"], self.counts().items())
