"""A worker's job: the rows of some parts, in the schema of all."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow

from ..errors import (
    ChangedError,
    Error,
    NotFoundError,
    UnsupportedError,
    UsageError,
    warn_of_damage,
)
from ..slices import Stretch
from ..source import Source
from ..trace import Trace, open_sources
from .query import Conditions, Query, both

PATH_COLUMN = "common_path"
# Any other failed read may pass, so it fails the task, and the engine tries again.
_UNREADABLE = (Error, FileNotFoundError, PermissionError)
_DAMAGE = pyarrow.schema(
    {
        "message": pyarrow.string(),
        "buffer": pyarrow.string(),
        "cpu": pyarrow.int64(),
        "offset": pyarrow.int64(),
    }
)


class Part(NamedTuple):
    source: Source
    stretch: Stretch


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Among thousands of files, every error has to say which one it is about."""
    try:
        yield
    except (Error, pyarrow.ArrowException) as error:
        if path in str(error):
            raise
        raise (type(error) if isinstance(error, Error) else Error)(f"{path}: {error}") from error


def open_or_skip(source: Source) -> Trace | None:
    """None if nothing can be salvaged. The table "damage" then says why."""
    try:
        return open_sources([source])
    except _UNREADABLE as error:
        # A file that has been surveyed is expected to have rows.
        is_surveyed = source.version is not None
        if is_surveyed or not source.options.salvage or isinstance(error, ChangedError):
            raise
        warn_of_damage(f"left out: {error}")
        return None


@dataclasses.dataclass(frozen=True)
class Reader:
    query: Query
    # Those that the event has in all files.
    field_columns: bytes | None
    schema: pyarrow.Schema

    def schema_of(self, sources: Sequence[Source]) -> pyarrow.Schema | Error | None:
        """That of the first which gives a table, or else why none has."""
        if self.query.table == "damage":
            return _DAMAGE
        # The columns do not depend on the tasks, which few files may have.
        selection = {**self.query.selection, "comm": None, "pids": None}
        plain = dataclasses.replace(
            self, query=dataclasses.replace(self.query, selection=selection)
        )
        failure, nothing = None, Conditions(cpus=frozenset())
        for source in sources:
            if trace := open_or_skip(source):
                try:
                    with naming(source.path):
                        return plain._table(trace, Stretch(), None, nothing, True).schema
                except (UnsupportedError, NotFoundError) as error:
                    failure = failure or error
                except UsageError as error:
                    return error
        return failure

    def read(
        self, parts: Iterable[Part], columns: Sequence[str], conditions: Conditions
    ) -> Iterator[pyarrow.Table]:
        for source, stretch in parts:
            with naming(source.path):
                if self.query.table == "damage":
                    table = _damage_of(source)
                elif trace := open_or_skip(source):
                    # Events that are left out of a scan would not be counted.
                    pushes_down = self.query.sequence_column not in columns
                    needed = [*columns, *_tested_columns(conditions)]
                    try:
                        table = self._table(trace, stretch, needed, conditions, pushes_down)
                    except (UnsupportedError, NotFoundError, UsageError) as error:
                        if not self.query.is_analysis:
                            raise
                        # Another file has answered, so this one lacks the events or the task.
                        table = pyarrow.table({"remarks": [str(error)]})
                    trace._sources[0].check()
                    del trace
                else:
                    continue
                yield self._conformed(_filtered(table, conditions), source.path, columns)

    def _table(
        self,
        trace: Trace,
        stretch: Stretch,
        columns: list[str] | None,
        conditions: Conditions,
        pushes_down: bool,
    ) -> pyarrow.Table:
        query, selection = self.query, dict(self.query.selection)
        if query.is_analysis:
            arguments = (query.parameters, query.sort, query.top)
            answer = trace._analyse(trace._scan(selection, stretch), str(query.table), *arguments)
            remarks = pyarrow.scalar("; ".join(answer.remarks) or None, pyarrow.string())
            return answer.to_arrow().append_column("remarks", pyarrow.repeat(remarks, len(answer)))
        if pushes_down:
            start, end = max(stretch.start, conditions.start), min(stretch.end, conditions.end)
            stretch = Stretch(start, end, stretch.first_sequence)
            for name, wanted in [("cpus", conditions.cpus), ("pids", conditions.pids)]:
                if wanted is not None:
                    selection[name] = both(wanted, selection.get(name))
        style = dataclasses.replace(
            query.style,
            columns=[] if query.table == "call_chains" else None if query.table else columns,
            field_columns=self.field_columns,
            first_sequence=stretch.first_sequence,
        )
        name = query.table or str(query.event)
        tables = trace._tables([*(query.events or []), name], selection, style, stretch)
        return tables[name].to_arrow()

    def _conformed(self, table: pyarrow.Table, path: str, columns: Sequence[str]) -> pyarrow.Table:
        for name in set(table.column_names) - set(self.schema.names):
            raise UnsupportedError(f"it has a column {name!r} that other files lack; read it apart")

        def column(name: str) -> Any:
            kind = self.schema.field(name).type
            if name == PATH_COLUMN:
                return pyarrow.repeat(path.encode(errors="backslashreplace").decode(), len(table))
            if name in table.column_names:
                return table[name].cast(kind)
            return pyarrow.nulls(len(table), kind)

        if not columns:
            return table.select([])
        return pyarrow.table({name: column(name) for name in columns})


def _damage_of(source: Source) -> pyarrow.Table:
    options = dataclasses.replace(source.options, salvage=True)
    try:
        table: pyarrow.Table = open_sources([Source(source.path, options)]).damage().to_arrow()
    except UsageError:
        raise
    except _UNREADABLE as error:
        table = pyarrow.Table.from_pylist([{"message": str(error)}], _DAMAGE)
    return table


def _tested_columns(conditions: Conditions) -> dict[str, frozenset[int]]:
    sets = {"common_cpu": conditions.cpus, "common_pid": conditions.pids}
    return {name: wanted for name, wanted in sets.items() if wanted is not None}


def _filtered(table: pyarrow.Table, conditions: Conditions) -> pyarrow.Table:
    if conditions == Conditions():
        return table
    from pyarrow import compute

    tests = [
        compute.field(name).isin(list(own)) for name, own in _tested_columns(conditions).items()
    ]
    time = compute.field("common_timestamp")
    test = (time >= min(conditions.start, 2**63 - 1)) & (time <= min(conditions.end, 2**63 - 1))
    for other in tests:
        test &= other
    return table.filter(test)
