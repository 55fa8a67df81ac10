"""Times, statistics, and the names of system calls and errors."""

import errno
import functools
import os  # noqa: F401 (scripts that import everything from here rely on getting it)
from typing import Any

from tracedat.perf import current as _current

NSECS_PER_SEC = 1_000_000_000

FUTEX_WAIT, FUTEX_WAKE = 0, 1
FUTEX_PRIVATE_FLAG, FUTEX_CLOCK_REALTIME = 0x80, 0x100
FUTEX_CMD_MASK = ~0x180


def avg(total: float, n: float) -> float:
    return total / n


def nsecs(secs: int, nsecs: int) -> int:
    return secs * NSECS_PER_SEC + nsecs


def nsecs_secs(nsecs: int) -> float:
    return nsecs / NSECS_PER_SEC


def nsecs_nsecs(nsecs: int) -> int:
    return nsecs % NSECS_PER_SEC


def nsecs_str(nsecs: int) -> str:
    seconds, rest = divmod(int(nsecs), NSECS_PER_SEC)
    return f"{seconds:5}.{rest:09}"


def add_stats(dict: dict[Any, Any], key: Any, value: float) -> None:
    """Keeps (least, greatest, average, count). As in perf, a new value is half the average."""
    if key in dict:
        least, greatest, average, count = dict[key]
        dict[key] = (min(least, value), max(greatest, value), (average + value) / 2, count + 1)
    else:
        dict[key] = (value, value, value, 1)


def clear_term() -> None:
    print("\033[H\033[2J")


@functools.cache
def syscall_name(id: int) -> str:
    """The name on the traced machine's architecture, or else the number."""
    return _current.trace.syscall_name(id) if _current.trace else str(id)


def strerror(nr: int) -> str:
    return errno.errorcode.get(abs(nr), f"Unknown {nr} errno")
