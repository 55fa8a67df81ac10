"""Surveys the files, gives them one schema, and cuts them into groups of about equal work."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow

from .. import _native
from ..errors import Error, NotFoundError, UsageError
from ..selection import as_list
from ..slices import Count, Cut, Stretch, cuts_of, numbered
from ..source import FilePath, Source
from ..trace import Trace, open_sources
from .files import File, find_files
from .query import Conditions, Query
from .read import PATH_COLUMN, Part, Reader, naming, open_or_skip

# Calls a function for each item, on any threads or machines, and lists the results.
Map = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

# Opening a file takes about as long as reading this share of a slice.
_MOST_FILES_PER_GROUP = 16
_USUAL_COMPRESSION = 8
# Such a file is unpacked whole whenever it is opened.
_PACKED = (".gz", ".zst", ".xz")


@dataclasses.dataclass(frozen=True)
class Survey:
    """What a look at one file has found."""

    source: Source
    # About the bytes of its events.
    size: int
    cuts: Sequence[Cut] = ()
    field_columns: bytes | None = None
    has_rows: bool = True


def survey(query: Query, file: File) -> Survey | None:
    """None if the file adds no rows."""
    with naming(file.path):
        trace = open_or_skip(Source(file.path, query.options))
        if trace is None:
            return None
        columns = None
        if query.event is not None:
            try:
                columns = trace._scan({}).field_columns(query.event)
            except NotFoundError:
                if not query.is_analysis:
                    return None
        if not query.is_analysis and not _has_tasks(trace, query.selection.get("comm")):
            return Survey(trace._sources[0], 0, (), columns, has_rows=False)
        cuts = []
        if query.is_sliced and trace._trace.is_read_in_place() and not file.path.endswith(_PACKED):
            cuts = cuts_of(trace._scan(query.selection, Stretch()), query.slice_size)
        size = file.size * (_USUAL_COMPRESSION if trace._trace.is_compressed() else 1)
        return Survey(trace._sources[0], size, cuts if len(cuts) > 1 else (), columns)


def _has_tasks(trace: Trace, names: Any) -> bool:
    try:
        trace._scan({"comm": names, "cpus": []}).counts()
    except UsageError:
        return False
    return True


def count(query: Query, job: tuple[Source, Cut]) -> Count:
    source, cut = job
    with naming(source.path):
        trace = open_sources([source])
        return trace._scan(query.selection, Stretch()).count_in(query.events, cut.packed)


class Plan:
    def __init__(self, paths: Iterable[FilePath], query: Query, run: Map) -> None:
        self.query = query
        self._counts: dict[tuple[str, Cut], Count] = {}
        files = find_files(paths, query.options.storage_options)
        if query.table == "damage" or query.is_analysis and query.table != "hist":
            # Their columns do not depend on a file's events.
            self.surveys = [Survey(Source(path, query.options), size) for path, size in files]
        else:
            # The keys of a histogram have the types of the event's fields.
            event = query.event or _first_event(query.parameters.get("event", ""))
            look = functools.partial(survey, dataclasses.replace(query, event=event))
            self.surveys = [found for found in run(look, files) if found]
            if not self.surveys:
                wanted = "opens" if event is None else f"opens and has the event `{event}`"
                raise NotFoundError(
                    f"none of {len(files)} file(s), such as {files[0][0]}, {wanted}"
                )
        shared = None
        if query.table is None:
            each = dict.fromkeys(found.field_columns for found in self.surveys)
            shared = _native.merge_columns([columns for columns in each if columns])
        self.reader = Reader(query, shared, pyarrow.schema([]))
        self.reader = dataclasses.replace(self.reader, schema=self._schema(run))

    def _schema(self, run: Map) -> pyarrow.Schema:
        """That of the smallest file, or for a histogram that of one file for each kernel."""
        by_size = sorted(self.surveys, key=lambda found: found.size)
        kinds: dict[bytes | None, list[Source]] = {}
        for found in by_size:
            kind = found.field_columns if self.query.table == "hist" else None
            kinds.setdefault(kind, []).append(found.source)
        answers = run(self.reader.schema_of, list(kinds.values()))
        schemas = [own for own in answers if isinstance(own, pyarrow.Schema)]
        if not schemas:
            for error in filter(None, answers):
                raise error
            raise Error(f"none of {len(by_size)} file(s), such as {by_size[0].source.path}, opens")
        fields: dict[str, pyarrow.DataType] = {PATH_COLUMN: pyarrow.string()}
        for field in (field for schema in schemas for field in schema):
            if field.name not in fields or field.type in (pyarrow.uint64(), pyarrow.float64()):
                fields[field.name] = field.type
        return pyarrow.schema(fields)

    def schema(self, columns: Iterable[str] | None = None) -> pyarrow.Schema:
        whole = self.reader.schema
        if columns is None:
            return whole
        for name in set(columns := as_list(columns)) - set(whole.names):
            raise UsageError(f"there is no column {name!r}; there are {', '.join(whole.names)}")
        return pyarrow.schema(whole.field(name) for name in columns)

    def groups(self, columns: Sequence[str], conditions: Conditions, run: Map) -> list[list[Part]]:
        """The parts that can have rows. There is at least one group, which may be empty."""
        slice_size = self.query.slice_size
        groups: list[list[Part]] = [[]]
        room = slice_size
        for found, stretches in zip(
            self.surveys, self._stretches(columns, conditions, run), strict=True
        ):
            size = (
                slice_size if found.cuts else max(found.size, slice_size // _MOST_FILES_PER_GROUP)
            )
            for stretch in stretches:
                if not found.has_rows or not conditions.overlap(stretch.start, stretch.end):
                    continue
                if size > room and groups[-1]:
                    groups.append([])
                    room = slice_size
                groups[-1].append(Part(found.source, stretch))
                room -= size
        return groups

    def _stretches(
        self, columns: Sequence[str], conditions: Conditions, run: Map
    ) -> list[list[Stretch]]:
        """By file. For sequence numbers, the events of all earlier slices have to be counted."""
        cuts = [[cut for cut in own.cuts if cut.start <= conditions.end] for own in self.surveys]
        files = list(zip((found.source for found in self.surveys), cuts, strict=True))
        if self.query.sequence_column not in columns:
            return [numbered(own, [(0, False)] * len(own)) or [Stretch()] for own in cuts]
        jobs = [(source, cut) for source, own in files for cut in own]
        jobs = [(source, cut) for source, cut in jobs if (source.path, cut) not in self._counts]
        counts = run(functools.partial(count, self.query), jobs)
        self._counts.update(zip([(source.path, cut) for source, cut in jobs], counts, strict=True))
        return [
            numbered(own, [self._counts[source.path, cut] for cut in own]) or [Stretch()]
            for source, own in files
        ]


def _first_event(events: str) -> str | None:
    """Of what `hist` takes. None for a statement or a pattern."""
    name = events.split(",")[0].split(": ")[0].strip()
    return name if name.replace("/", "").replace(":", "").isidentifier() else None
