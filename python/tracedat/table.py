"""Typed tables, and their way to other libraries."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _native
from .display import html_table
from .libraries import library

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow


class Table:
    """Arrow's columns, which DuckDB and other readers of its PyCapsule interface take as is."""

    def __init__(self, table: _native.Table) -> None:
        self._table = table

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return self._table.columns()

    @property
    def remarks(self) -> list[str]:
        """What the analysis could not know, and what to record for it."""
        return self._table.remarks

    def to_arrow(self) -> pyarrow.Table:
        """A table of PyArrow that shares this one's memory."""
        return library("pyarrow", "arrow").table(self)

    def to_polars(self) -> polars.DataFrame:
        """A Polars frame."""
        return library("polars", "polars").DataFrame(self)

    def to_pandas(self) -> pandas.DataFrame:
        """A pandas frame. Integers stay integers even where some are missing."""
        pandas, pyarrow = library("pandas", "pandas"), library("pyarrow", "pandas")

        def series(column: Any) -> Any:
            if pyarrow.types.is_string(column.type):
                return pandas.array(column, dtype=pandas.ArrowDtype(column.type))
            if column.null_count:
                return column.to_pandas(types_mapper=pandas.ArrowDtype)
            return column.to_pandas()

        columns = zip(self.columns, self.to_arrow().columns, strict=True)
        return pandas.DataFrame({name: series(column) for name, column in columns}, copy=False)

    def to_dicts(self) -> list[dict[str, Any]]:
        """The rows as plain values, which needs no other library."""
        columns = self.columns
        return [dict(zip(columns, row, strict=True)) for row in self._table.rows(len(self))]

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.stream()

    def __len__(self) -> int:
        return self._table.row_count()

    def __repr__(self) -> str:
        return f"<Table of {len(self)} rows: {self.columns}>"

    def _repr_html_(self) -> str:
        rows = self._table.preview()
        caption = "; ".join([f"{len(rows)} of {len(self)} rows", *self.remarks])
        return html_table(caption, self.columns, rows)


class Joined(Table):
    """The result of a join, which also tells how many events had no partner."""

    def __init__(self, table: _native.Table, unmatched_starts: int, unmatched_ends: int) -> None:
        super().__init__(table)
        self.unmatched_starts = unmatched_starts
        self.unmatched_ends = unmatched_ends
