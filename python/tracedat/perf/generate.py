"""Writes a script that prints each event of a trace, as a start for one's own."""

import keyword
import textwrap

from ..trace import Trace
from .names import handler_name, identifier, is_sample, own_fields

COMMON = [
    "event_name",
    "context",
    "common_cpu",
    "common_secs",
    "common_nsecs",
    "common_pid",
    "common_comm",
    "common_callchain",
]
TAKEN = {*COMMON, "show", "flag_str", "symbol_str", "__debug__"}

START = """\
# Run this with `python -m tracedat script SCRIPT.py FILE`, or with `perf script -s SCRIPT.py`.
import os
import sys

sys.path.append(os.environ["PERF_EXEC_PATH"] + "/scripts/python/Perf-Trace-Util/lib/Perf/Trace")

from Core import flag_str, symbol_str


def trace_begin():
    pass


def trace_end():
    pass


def show(event_name, cpu, secs, nsecs, pid, comm, fields):
    print(f"{comm!r}-{pid} [{cpu:03}] {secs}.{nsecs:09} {event_name}: {fields}")


def trace_unhandled(event_name, context, fields):
    print(event_name, fields)


def process_event(sample):
    print(repr(sample["comm"]), sample["ev_name"], sample["sample"])
"""


def parameters_for(fields: list[str]) -> list[str]:
    parameters: list[str] = []
    for field in fields:
        name = identifier(field)
        while keyword.iskeyword(name) or name in TAKEN or name in parameters:
            name += "_"
        parameters.append(name)
    return parameters


def handler(name: str, fields: list[str], lookups: dict[str, str]) -> str:
    parameters = parameters_for(fields)
    head = f"def {name}({', '.join(COMMON + parameters)}):"
    lines = textwrap.wrap(head, 100, subsequent_indent=" " * 8, break_long_words=False)
    lines.append(
        "    show(event_name, common_cpu, common_secs, common_nsecs, common_pid, common_comm, {"
    )
    for field, value in zip(fields, parameters, strict=True):
        if field in lookups:
            value = f"{lookups[field]}(event_name, {field!r}, {value}) or {value}"
        lines.append(f"        {field!r}: {value},")
    return "\n".join([*lines, "    })\n"])


def starting_script(trace: Trace) -> str:
    parts = [START]
    occurring = trace.counts()
    for system, event, fields in trace._trace.formats():
        full_name = f"{system}/{event}"
        is_stack = full_name in ("ftrace/kernel_stack", "ftrace/user_stack")
        if full_name in occurring and not is_stack and not is_sample(system, fields):
            lookups = {
                field: "symbol_str" if separator is None else "flag_str"
                for field, separator, _ in trace._trace.name_tables(full_name)
            }
            parts.append(handler(handler_name(system, event), own_fields(fields), lookups))
    return "\n\n".join(parts)
