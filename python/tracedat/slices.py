"""Stretches of a trace's time, which other processes can read."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .selection import TableStyle

if TYPE_CHECKING:
    from . import _native
    from .trace import Trace

LAST_TIME = 2**64 - 1
SLICE_SIZE = 32 << 20


# A slice's number of events, and whether it must stay with the one before; or None if a clock
# steps back.
Count = tuple[int, bool] | None


class Cut(NamedTuple):
    """One of the library's slices, with its first and its last time."""

    packed: bytes
    start: int
    end: int


class Stretch(NamedTuple):
    """A range of time with both its ends, and the sequence number of its first event."""

    start: int = 0
    end: int = LAST_TIME
    first_sequence: int = 0


def cuts_of(scan: _native.Scan, size: int) -> list[Cut]:
    if size <= 0:
        raise ValueError("the size of a slice must be positive")
    return [Cut(*cut) for cut in scan.cut(size)]


def numbered(cuts: Sequence[Cut], counts: Iterable[Count]) -> list[Stretch]:
    """Where a clock steps back, order is not that of time, and there is only one stretch."""
    stretches: list[Stretch] = []
    total = 0
    for cut, count in zip(cuts, counts, strict=True):
        if count is None:
            return [Stretch()]
        events, continues = count
        if continues and stretches:
            stretches[-1] = stretches[-1]._replace(end=cut.end)
        else:
            stretches.append(Stretch(cut.start, cut.end, total))
        total += events
    return stretches


@dataclasses.dataclass(frozen=True, repr=False)
class Slice:
    """The selected events of a stretch of time; see `Trace.slices`. It can be pickled."""

    trace: Trace
    _events: str | list[str] | None
    _selection: Mapping[str, Any]
    _stretch: Stretch

    @property
    def start(self) -> int:
        """The earliest time that it may have."""
        return self._stretch.start

    @property
    def end(self) -> int:
        """The latest time that it may have."""
        return self._stretch.end

    def table(self, *, names: bool = False, messages: bool = False, stacks: bool = False) -> Any:
        """Its rows of `trace.table`, with the sequence numbers that they have there."""
        style = TableStyle(names, messages, stacks, first_sequence=self._stretch.first_sequence)
        return self.trace._tables(self._events, self._selection, style, self._stretch)

    def __repr__(self) -> str:
        return f"<Slice from {self.start} to {self.end} of {self.trace!r}>"
