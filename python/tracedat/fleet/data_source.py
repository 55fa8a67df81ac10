"""Many traces as a data source of Spark."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow
from pyspark.sql import datasource
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from .. import _native
from ..errors import UsageError
from .plan import Plan
from .query import Conditions, both, is_analysis, query_of
from .read import Reader

_FLAGS = {"names", "messages", "stacks", "salvage", "push_down"}
_NUMBERS = {"top", "slice_size"}
_LISTS = {"comm", "buffers", "columns"}
# The driver mostly waits for the store while it looks at the files.
_PLANNING_THREADS = 16


class TraceSource(datasource.DataSource):  # type: ignore[misc]
    @classmethod
    def name(cls) -> str:
        return "tracedat"

    @functools.cached_property
    def _planned(self) -> tuple[Plan, pyarrow.Schema, bool]:
        options = dict(self.options)
        paths = json.loads(options.pop("paths", "[]"))
        paths += [options.pop("path")] if "path" in options else []
        event, table = options.pop("event", None), options.pop("table", None)
        arguments = _typed(options, table)
        columns, pushes_down = arguments.pop("columns", None), arguments.pop("push_down", False)
        plan = Plan(paths, query_of(event, table, arguments), _map)
        return plan, plan.schema(columns), pushes_down

    def schema(self) -> StructType:
        plan, schema, pushes_down = self._planned
        if not pushes_down:
            # Spark plans anew for each query with a condition, and keeps only what is found here.
            plan.groups(schema.names, Conditions(), _map)
        return from_arrow_schema(pyarrow.schema({own.name: _lossless(own.type) for own in schema}))

    def reader(self, schema: StructType) -> TraceReader:
        plan, _, pushes_down = self._planned
        plan.schema(schema.names)
        arrow_schema = to_arrow_schema(schema)
        return TraceReader(plan, arrow_schema, pushes_down and plan.query.table is None)


class TraceReader(datasource.DataSourceReader):  # type: ignore[misc]
    def __init__(self, plan: Plan, schema: pyarrow.Schema, pushes_down: bool) -> None:
        self.pushes_down = pushes_down
        self.plan = plan
        self.reader: Reader = plan.reader
        self.schema = schema
        self.conditions = Conditions()

    def __getstate__(self) -> dict[str, Any]:
        """Every task gets a copy, and has no use for the list of all files."""
        return {name: value for name, value in vars(self).items() if name != "plan"}

    def pushFilters(self, filters: list[Any]) -> Iterator[Any]:
        """Only on request: Spark 4.3 keeps the last plan of a frame for its later queries too.

        One of those that has no condition would get only the rows of the earlier query.
        """
        for test in filters:
            narrowed = _narrowed(self.conditions, test) if self.pushes_down else None
            if narrowed is None:
                yield test
            else:
                self.conditions = narrowed

    def partitions(self) -> list[Any]:
        groups = self.plan.groups(self.schema.names, self.conditions, _map)
        return [datasource.InputPartition(parts) for parts in groups]

    def read(self, partition: Any) -> Iterator[pyarrow.RecordBatch]:
        for table in self.reader.read(partition.value, self.schema.names, self.conditions):
            for batch in table.to_batches():
                yield batch.cast(self.schema)


def _map(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    with ThreadPoolExecutor(_PLANNING_THREADS) as threads:
        return list(threads.map(function, items))


def _lossless(kind: pyarrow.DataType) -> pyarrow.DataType:
    """Spark has no unsigned integers, and an address does not fit a signed one."""
    if pyarrow.types.is_list(kind):
        return pyarrow.list_(_lossless(kind.value_type))
    return pyarrow.decimal128(20, 0) if kind == pyarrow.uint64() else kind


def _narrowed(conditions: Conditions, test: Any) -> Conditions | None:
    """None if Spark has to make this test itself."""
    kind, column = type(test).__name__, ".".join(getattr(test, "attribute", ()))
    value: Any = getattr(test, "value", None)
    if column == "common_timestamp" and type(value) is int and value > 0:
        start = {"EqualTo": value, "GreaterThanOrEqual": value, "GreaterThan": value + 1}
        end = {"EqualTo": value, "LessThanOrEqual": value, "LessThan": value - 1}
        if kind in start or kind in end:
            return dataclasses.replace(
                conditions,
                start=max(conditions.start, start.get(kind, 0)),
                end=min(conditions.end, end.get(kind, conditions.end)),
            )
    if kind not in ("EqualTo", "In"):
        return None
    wanted = frozenset(value if kind == "In" else [value])
    if not all(type(number) is int and 0 <= number < 2**31 for number in wanted):
        return None
    if column == "common_cpu":
        return dataclasses.replace(conditions, cpus=both(wanted, conditions.cpus))
    if column == "common_pid":
        return dataclasses.replace(conditions, pids=both(wanted, conditions.pids))
    return None


def _typed(options: Mapping[str, str], table: str | None) -> dict[str, Any]:
    """Spark gives every option as text."""
    flags, lists = set(_FLAGS), set(_LISTS)
    if table is not None and is_analysis(table):
        parameters = _native.parameters(table)
        flags |= {name for name, is_flag, _ in parameters if is_flag}
        lists |= {name for name, _, is_list in parameters if is_list}

    def typed(name: str, text: str) -> Any:
        if name in flags:
            return {"true": True, "false": False}[text.lower()]
        if (
            name in _NUMBERS
            or name.startswith("max_")
            or name in ("start", "end")
            and text.isdigit()
        ):
            return int(text)
        if name in lists:
            return [item.strip() for item in text.split(",")]
        if name in ("cpus", "pids"):
            return [int(item) for item in text.split(",")]
        return json.loads(text) if name == "storage_options" else text

    arguments = {}
    for name, text in options.items():
        try:
            arguments[name] = typed(name, text)
        except (KeyError, ValueError) as error:
            raise UsageError(f"the option {name!r} is not valid: {error}") from error
    return arguments
