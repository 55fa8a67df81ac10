"""Nested dictionaries, and the names of flags and symbols."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any


def autodict() -> defaultdict[Any, Any]:
    """A dictionary in which a missing key gives another such dictionary."""
    return defaultdict(autodict)


# By event and field: "values", and for flags "delim".
flag_fields = autodict()
symbolic_fields = autodict()


def define_flag_field(event_name: str, field_name: str, delim: str) -> None:
    flag_fields[event_name][field_name]["delim"] = delim


def define_flag_value(event_name: str, field_name: str, value: int, field_str: str) -> None:
    flag_fields[event_name][field_name]["values"][value] = field_str


def define_symbolic_field(event_name: str, field_name: str) -> None:
    symbolic_fields[event_name][field_name].setdefault("values", autodict())


def define_symbolic_value(event_name: str, field_name: str, value: int, field_str: str) -> None:
    symbolic_fields[event_name][field_name]["values"][value] = field_str


def _set_flags(names: dict[int, str], value: int) -> list[str]:
    if value == 0:
        return [names[0]] if 0 in names else []
    found = []
    for mask in sorted(names):
        if mask and value & mask == mask:
            found.append(names[mask])
            value &= ~mask
    return found


def flag_str(event_name: str, field_name: str, value: int) -> str:
    field = flag_fields[event_name][field_name]
    separator = f" {field['delim']} " if field.get("delim") else ""
    return separator.join(_set_flags(field.get("values", {}), value))


def symbol_str(event_name: str, field_name: str, value: int | None) -> str:
    names: dict[int, str] = symbolic_fields[event_name][field_name].get("values", {})
    # An event may lack a field. The tables have a negative number as its 64 bits.
    return "" if value is None else names.get(value) or names.get(value % 2**64, "")


trace_flags = dict(
    zip(
        [0, 1, 2, 4, 8, 16],
        ["NONE", "IRQS_OFF", "IRQS_NOSUPPORT", "NEED_RESCHED", "HARDIRQ", "SOFTIRQ"],
        strict=True,
    )
)


def trace_flag_str(value: int) -> str:
    return " | ".join(_set_flags(trace_flags, value))


def taskState(state: int) -> str:
    return {0: "R", 1: "S", 2: "D", 64: "DEAD"}.get(state, "Unknown")


@dataclass
class EventHeaders:
    """The common arguments of a handler."""

    cpu: int
    secs: int
    nsecs: int
    pid: int
    comm: str
    callchain: list[dict[str, Any]]

    def ts(self) -> int:
        return self.secs * 1_000_000_000 + self.nsecs

    def ts_format(self) -> str:
        return f"{self.secs}.{self.nsecs // 1000}"
