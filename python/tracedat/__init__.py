"""Reads the traces of trace-cmd, perf and LTTng as events and dataframes.

>>> trace = tracedat.open("trace.dat")
>>> switches = trace.to_pandas("sched_switch", names=True)
"""

from ._native import Event, Events, Frame, Loss
from .answers import CheckFailedError, Explanation
from .chart import Chart
from .errors import (
    DamageError,
    DamageWarning,
    Error,
    LimitError,
    NotFoundError,
    UnsupportedError,
    UsageError,
)
from .table import Joined, Table
from .trace import Trace, follow, open

__all__ = [
    "Chart",
    "CheckFailedError",
    "DamageError",
    "DamageWarning",
    "Error",
    "Event",
    "Events",
    "Explanation",
    "Frame",
    "Joined",
    "LimitError",
    "Loss",
    "NotFoundError",
    "Table",
    "Trace",
    "UnsupportedError",
    "UsageError",
    "follow",
    "open",
]
