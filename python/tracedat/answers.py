"""The results that are more than a table."""

from . import _native
from .chart import Chart
from .errors import Error
from .table import Table


class Explanation(Table):
    """A critical path. Printed, it is a few plain sentences."""

    def __init__(
        self, path: _native.Table, culprits: Table, sentences: list[str], chart: Chart
    ) -> None:
        super().__init__(path)
        self.culprits = culprits
        self.sentences = sentences
        self.chart = chart

    def __str__(self) -> str:
        return "\n".join(self.sentences)


class CheckFailedError(Error, AssertionError):
    """A check has failed. `rows` has those that meet its condition."""

    def __init__(self, reason: str, rows: Table) -> None:
        super().__init__(reason)
        self.rows = rows

    def __reduce__(self) -> tuple[type, tuple[str, Table]]:
        return type(self), (str(self), self.rows)
