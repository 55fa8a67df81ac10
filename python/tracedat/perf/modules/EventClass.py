"""A sample as an object. Samples here have no raw data of the processor, so all are generic."""

from dataclasses import dataclass
from typing import ClassVar

EVTYPE_GENERIC, EVTYPE_PEBS, EVTYPE_PEBS_LL, EVTYPE_IBS = range(4)


@dataclass
class PerfEvent:
    event_num: ClassVar[int] = 0

    name: str
    comm: str
    dso: str
    symbol: str
    raw_buf: bytes
    ev_type: int = EVTYPE_GENERIC

    def __post_init__(self) -> None:
        PerfEvent.event_num += 1

    def show(self) -> None:
        print(
            f"PMU event: name={self.name:>12}, symbol={self.symbol:>24}, "
            f"comm={self.comm:>8}, dso={self.dso:>12}"
        )


create_event = PerfEvent
