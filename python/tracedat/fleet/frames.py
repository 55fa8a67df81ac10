"""Many traces as a dataframe of Dask."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import dask
import dask.dataframe
import pandas
import pyarrow

from ..source import FilePath
from .plan import Plan
from .query import Conditions, Query
from .read import Part, Reader

# A task of its own for each of many thousand files would cost more than the look at them.
_MOST_TASKS = 1024


def read_frame(paths: Iterable[FilePath], query: Query, columns: Iterable[str] | None) -> Any:
    plan = Plan(paths, query, _map)
    schema = plan.schema(columns)
    groups = plan.groups(schema.names, Conditions(), _map)
    return dask.dataframe.from_map(
        _read,
        [_Group(plan.reader, parts, schema.names) for parts in groups],
        meta=_to_pandas(schema.empty_table()),
        label="read-tracedat",
        enforce_metadata=False,
    )


class _Group:
    """Dask would search a list or a tuple for tasks."""

    def __init__(self, reader: Reader, parts: list[Part], columns: list[str]) -> None:
        self.reader, self.parts, self.columns = reader, parts, columns


def _read(group: _Group, columns: Sequence[str] | None = None) -> pandas.DataFrame:
    """Dask gives `columns` where a computation needs only some."""
    columns = group.columns if columns is None else columns
    tables = list(group.reader.read(group.parts, columns, Conditions()))
    if not columns:
        return pandas.DataFrame(index=pandas.RangeIndex(sum(map(len, tables))))
    empty = group.reader.schema.empty_table().select(columns)
    return _to_pandas(pyarrow.concat_tables([empty, *tables]))


def _to_pandas(table: pyarrow.Table) -> pandas.DataFrame:
    """With Arrow's types a column has the same type in every part, whether or not it has nulls."""
    return table.to_pandas(types_mapper=pandas.ArrowDtype)


def _map(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    size = len(items) // _MOST_TASKS + 1
    batches = [_Batch(function, items[at : at + size]) for at in range(0, len(items), size)]
    results = dask.compute(*(dask.delayed(batch, name=None)() for batch in batches))
    return [result for batch in results for result in batch]


class _Batch:
    def __init__(self, function: Callable[[Any], Any], items: Sequence[Any]) -> None:
        self.function, self.items = function, items

    def __call__(self) -> list[Any]:
        return [self.function(item) for item in self.items]
