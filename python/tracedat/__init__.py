"""Reads the traces of trace-cmd, perf and LTTng as events and dataframes.

>>> trace = tracedat.open("trace.dat")
>>> switches = trace.to_pandas("sched_switch", names=True)
"""

from . import spark
from ._native import Event, Events, Frame, Loss
from .answers import CheckFailedError, Explanation
from .chart import Chart
from .dask import read_dask
from .errors import (
    ChangedError,
    DamageError,
    DamageWarning,
    Error,
    LimitError,
    NotFoundError,
    UnsupportedError,
    UsageError,
)
from .slices import Slice
from .table import Joined, Table
from .trace import Trace, follow, open

__all__ = [
    "ChangedError",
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
    "Slice",
    "Table",
    "Trace",
    "UnsupportedError",
    "UsageError",
    "follow",
    "open",
    "read_dask",
    "spark",
]
