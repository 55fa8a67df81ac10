"""Reads Perfetto exports back with its makers' schema, and holds them against the JSON export.

read-perfetto.py TRACEDAT TRACE...
"""

import json
import subprocess
import sys
from typing import Any

from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

SYMBOL_FIELDS = {"func", "function"}
STACKS = {"stack", "kernel_stack", "user_stack"}


def export(form: str, path: str) -> bytes:
    command = [sys.argv[1], "export", "--format", form, "--names", path]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout


def assert_all_known(message: Message) -> None:
    assert not len(UnknownFieldSet(message)), message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if isinstance(value, Message) else value:
                assert_all_known(part)


def name_and_fields(event: Any, symbols: dict[int, str]) -> tuple[str, dict[str, Any]]:
    kind = event.WhichOneof("event")
    if kind == "generic":
        fields = {it.name: getattr(it, it.WhichOneof("value")) for it in event.generic.field}
        return event.generic.event_name, fields
    fields = {field.name: value for field, value in getattr(event, kind).ListFields()}
    for name in SYMBOL_FIELDS & fields.keys():
        fields[f"{name}_name"] = symbols[fields.pop(name)]
    return kind, fields


def check(path: str) -> None:
    expected: dict[int, list[Any]] = {}
    losing = set()
    for row in map(json.loads, export("jsonl", path).splitlines()):
        losing |= {loss["cpu"] for loss in row.get("losses", [])}
        if row["event"] and row["event"] not in STACKS:
            expected.setdefault(row["cpu"], []).append(row)
    rows = {cpu: iter(own) for cpu, own in expected.items()}

    trace = Trace.FromString(export("perfetto", path))
    assert_all_known(trace)
    names_kernel = any(packet.HasField("system_info") for packet in trace.packet)
    symbols: dict[int, str] = {}
    threads, lost, compared = set(), set(), 0
    for packet in trace.packet:
        symbols |= {it.iid: it.str.decode() for it in packet.interned_data.kernel_symbols}
        threads |= {thread.tid for thread in packet.process_tree.threads}
        bundle = packet.ftrace_events
        if bundle.lost_events:
            lost.add(bundle.cpu)
        for event in bundle.event:
            name, fields = name_and_fields(event, symbols)
            if name in STACKS:
                continue
            row = next(rows[bundle.cpu])
            assert (event.timestamp, event.pid, name) == (row["ts"], row["pid"], row["event"]), row
            if "prev_state" in fields and not names_kernel:
                # Perfetto then takes the bits for those of Linux 4.4.
                letters = row["fields"]["prev_state_name"]
                row["fields"]["prev_state"] = {"R": 0, "R+": 0x800, "S": 1, "D": 2}.get(letters)
            for key, value in fields.items():
                wanted = row["fields"].get(key)
                # Lists and bytes are text there, and so is what JSON has to escape.
                if type(wanted) is type(value) and "\\x" not in str(wanted):
                    assert value == wanted or key.endswith("_name") and wanted.startswith(value), (row, key, value)
                    compared += 1
    assert compared and all(next(rest, None) is None for rest in rows.values()), path
    assert lost == losing, path
    assert threads >= {row["pid"] for own in expected.values() for row in own} - {0}, path
    print(f"{path}: {compared} fields are equal")


for argument in sys.argv[2:]:
    check(argument)
