"""Reads each export back with its real clients, and holds it against trace-cmd.

    read-back.py TRACEDAT TRACE_CMD FILE.dat...

Order, time, CPU, pid and name come from FILE.report.txt.gz, and field values from `trace-cmd report -R`.
"""

import csv
import gzip
import json
import pathlib
import re
import resource
import sqlite3
import subprocess
import sys
import tempfile

import duckdb
import pyarrow.parquet

LINE = re.compile(rb"^.*-(\d+) +\[(\d{3})\] ?\S+ +(\d+)\.(\d{9}): (\w+): *(.*)$", re.M)
COMMON = ["common_timestamp", "common_cpu", "common_pid"]


def reference_lines(text):
    return [((int(s + ns), int(cpu), int(pid), name.decode()), rest) for pid, cpu, s, ns, name, rest in LINE.findall(text)]


def original_bytes(text):
    return re.sub(rb"\\x([0-9a-fA-F]{2})", lambda match: bytes.fromhex(match[1].decode()), text.encode())


def in_order(tables):
    """Takes pairs of an event's name and its rows. Returns each event's head and fields."""
    rows = sorted(((name, row) for name, rows in tables for row in rows), key=lambda pair: int(pair[1]["common_sequence"]))
    assert [int(row["common_sequence"]) for _, row in rows] == list(range(len(rows)))
    own = lambda row: {key: value for key, value in row.items() if not key.startswith("common_")}
    return [((*(int(row[key]) for key in COMMON), name), own(row)) for name, row in rows]


def from_json(path):
    events = [json.loads(line) for line in path.read_text().split("\n")[:-1]]
    return [((e["ts"], e["cpu"], e["pid"], e["event"]), e["fields"]) for e in events if e["event"]]


def from_csv(folder):
    def rows(path):
        with path.open(newline="") as file:
            return list(csv.DictReader(file))

    return in_order((path.stem, rows(path)) for path in folder.glob("*/*.csv"))


def from_pyarrow(folder):
    return in_order((path.stem, pyarrow.parquet.read_table(path).to_pylist()) for path in folder.glob("*/*.parquet"))


def query(cursor):
    return [dict(zip((column[0] for column in cursor.description), row)) for row in cursor.fetchall()]


def from_duckdb(folder):
    return in_order((path.stem, query(duckdb.execute("FROM read_parquet(?)", [str(path)]))) for path in folder.glob("*/*.parquet"))


def from_sqlite(path):
    database = sqlite3.connect(path)
    names = [name for (name,) in database.execute("SELECT name FROM sqlite_schema WHERE name NOT LIKE 'trace$_%' ESCAPE '$'")]
    return in_order((name, query(database.execute(f'SELECT * FROM "{name}"'))) for name in names)


def as_stored(value, client):
    """What a client should give for a value of the JSON."""
    if client is from_csv:
        if isinstance(value, str):
            return "'" + value if re.match(r" *[-=+@\t\r\n']", value) else value
        return "" if value is None else json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    if client is from_sqlite and isinstance(value, list):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    if client is from_sqlite and isinstance(value, int) and value >= 1 << 63:
        return value - (1 << 64)
    return value


def spellings(number):
    """trace-cmd prints a field with the conversion that the message has for it, at any width and sign."""
    readings = {number} | {number % (1 << bits) for bits in (8, 16, 32, 64) if number < 0}
    readings |= {number - (1 << bits) for bits in (32, 64) if number >> (bits - 1) == 1}
    # It leaves the address of a constant string in a big-endian kernel's byte order.
    readings.add(int.from_bytes((number % (1 << 64)).to_bytes(8, "big"), "little"))
    return {format(reading, base).lstrip("0") for reading in readings for base in "dxo"}


def count_equal_values(events, raw_lines):
    """Compares the numbers and plain strings of the JSON with those that trace-cmd prints."""
    compared = 0
    for (head, fields), (raw_head, text) in zip(events, raw_lines, strict=True):
        assert head == raw_head
        for name, value in fields.items():
            found = re.search(rb"(?:^| )" + name.encode() + rb"=(\S*)", text)
            if isinstance(value, int) and found and re.fullmatch(rb"-?\d+|(0x)?[0-9a-f]+", found[1]):
                assert found[1].decode().removeprefix("0x").lstrip("0") in spellings(value), (head, name, value)
                compared += 1
            elif isinstance(value, str) and found and name in ("comm", "prev_comm", "next_comm", "name", "filename", "buf"):
                start = bytes.fromhex(value) if head[3] == "raw_data" else original_bytes(value).split(b"\n")[0]
                assert text[found.start(1):].startswith(start) or found[1].startswith(b"ARRAY["), (head, name)
                compared += 1
    return compared


def check(tracedat, trace_cmd, trace, out):
    def export(format):
        subprocess.run([tracedat, "export", "--format", format, "-o", out / format, trace], check=True)
        return out / format

    expected = [head for head, _ in reference_lines(gzip.open(trace.with_suffix(".report.txt.gz")).read())]
    events = from_json(export("jsonl"))
    assert expected and [head for head, _ in events] == expected
    raw = subprocess.run([trace_cmd, "report", "-N", "-R", "-t", trace], capture_output=True, check=True).stdout
    compared = count_equal_values(events, reference_lines(raw))
    assert compared > 0

    parquet = export("parquet")
    for client, path in [(from_csv, export("csv")), (from_pyarrow, parquet), (from_duckdb, parquet), (from_sqlite, export("sqlite"))]:
        for (head, fields), (read_head, read) in zip(events, client(path), strict=True):
            read = {key: value.hex() if isinstance(value, bytes) else value for key, value in read.items()}
            assert (read_head, read) == (head, {key: as_stored(value, client) for key, value in fields.items()}), (client, head, fields, read)
    print(f"{trace.name}: {len(events)} events of {len({head[3] for head in expected})} kinds; {compared} values equal trace-cmd's")


resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
csv.field_size_limit(1 << 20)
for name in sys.argv[3:]:
    with tempfile.TemporaryDirectory() as directory:
        check(sys.argv[1], sys.argv[2], pathlib.Path(name), pathlib.Path(directory))
