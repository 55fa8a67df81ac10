"""Loads exports in Perfetto's own engine, and holds what it finds against the other outputs.

read-perfetto.py TRACEDAT PERFETTO_QUERY TRACE...
"""

import csv
import io
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any

tracedat, engine, *traces = sys.argv[1:]

Row = dict[str, Any]

QUERIES = {
    "events": "SELECT name, count(*) AS count FROM ftrace_event GROUP BY 1",
    "errors": "SELECT name, value FROM stats WHERE severity = 'error' AND value > 0",
    "states": "SELECT tid, ts, dur, state FROM thread_state JOIN thread USING (utid)",
    "threads": """SELECT tid, thread.name, thread.start_ts, process.name AS process
        FROM thread LEFT JOIN process USING (upid) WHERE tid != 0""",
    "samples": "SELECT count(*) AS count FROM perf_sample WHERE callsite_id IS NOT NULL",
    "calls": """SELECT substr(slice.name, 5) AS name, max(dur) AS max FROM slice
        JOIN thread_track ON track_id = thread_track.id WHERE thread_track.name = 'system calls' GROUP BY 1""",
}
# The export adds these where Perfetto needs them, if the trace has none.
ADDED_EVENTS = {"sched_waking", "task_newtask"}
STACKS = {"kernel_stack", "user_stack"}
STATES = {"running": "Running", "woken": "R", "preempted": "R"}


def rows(*command: str) -> list[Row]:
    """There are none if the trace lacks the command's events."""
    run = subprocess.run([tracedat, *command, "--format", "jsonl"], capture_output=True, check=False)
    return [json.loads(line) for line in run.stdout.splitlines()]


def ask_perfetto(trace: str) -> dict[str, list[Row]]:
    with tempfile.NamedTemporaryFile() as file:
        subprocess.run([tracedat, "export", "-q", "--format", "perfetto", trace], stdout=file, check=True)
        text = subprocess.check_output([engine, file.name, *QUERIES.values()], text=True)
    parts = zip(QUERIES, text.split("\n\n"), strict=True)
    return {name: list(csv.DictReader(io.StringIO(part))) for name, part in parts}


def check_events(events: list[Row], found: dict[str, list[Row]]) -> None:
    counts = {row["name"]: int(row["count"]) for row in found["events"]}
    expected = Counter(event["event"] for event in events)
    # An event that several buffers have is there once.
    in_one_buffer = Counter((event["event"], event["buffer"]) for event in events)
    assert counts.keys() - ADDED_EVENTS == expected.keys() - ADDED_EVENTS, counts.keys() ^ expected.keys()
    for (name, _), least in in_one_buffer.items():
        assert least <= counts[name] <= expected[name], (name, counts[name], expected[name])
    with_stacks = sum("stack" in event and event["event"] not in STACKS for event in events)
    assert with_stacks <= int(found["samples"][0]["count"]) <= sum("stack" in event for event in events)


def check_threads(threads: list[Row]) -> None:
    twice = [key for key, count in Counter((it["tid"], it["start_ts"]) for it in threads).items() if count > 1]
    nameless = [thread for thread in threads if not thread["name"] or not thread["process"]]
    assert not twice and not nameless, (twice, nameless)


def check_states(spans: list[Row], states: list[Row], threads: list[Row]) -> int:
    """Each whole run and wait of the model must be one in Perfetto. Returns how many there are."""
    # By a task, a state and an end.
    starts: dict[tuple[int, str, int], set[int]] = defaultdict(set)
    for row in states:
        task, start = (int(row["tid"]), row["state"].rstrip("+")), int(row["ts"])
        # Perfetto splits a wait at a waking that changes nothing.
        earlier = starts[*task, start] if task[1] == "R" else set()
        starts[*task, start + int(row["dur"])] |= {start, *earlier}
    births = defaultdict(list)
    for thread in filter(lambda thread: thread["start_ts"], threads):
        births[int(thread["tid"])].append(int(thread["start_ts"]))
    whole = [span for span in spans if span["state"] in STATES and not span["open"] and span["duration"] > 1]
    after_unknown = {(it["pid"], it["start"] + it["duration"]) for it in spans if it["state"] == "unknown"}
    whole = [span for span in whole if span["state"] != "woken" or (span["pid"], span["start"]) not in after_unknown]
    wrong = []
    for span in whole:
        found = starts[span["pid"], STATES[span["state"]], span["start"] + span["duration"]]
        allowed = {span["start"]}
        if span["state"] == "woken":
            # These two are the differences that docs/differences.md explains.
            allowed |= {span["start"] + 1, *(time for time in births[span["pid"]] if time < span["start"])}
        if not found & allowed:
            wrong.append((span["pid"], span["state"], span["start"], span["duration"], found))
    assert not wrong, (len(wrong), len(whole), wrong[:3])
    return len(whole)


def check(trace: str) -> str:
    found, lines = ask_perfetto(trace), rows("export", trace)
    events, spans = [line for line in lines if line["event"]], rows("sched", "--spans", trace)
    check_events(events, found)
    check_threads(found["threads"])
    errors = {row["name"] for row in found["errors"]}
    swaps_pids = any(it["fields"].get("old_pid") not in (None, it["fields"].get("pid")) for it in events)
    if swaps_pids or any("losses" in line for line in lines) or any(span["state"] == "unknown" for span in spans):
        errors -= {"mismatched_sched_switch_tids", "ftrace_cpu_has_data_loss"}
    assert not errors, found["errors"]
    longest = {row["syscall"]: row["max"] for row in rows("syscalls", "--sum", trace) if row["max"] is not None}
    assert longest == {row["name"]: int(row["max"]) for row in found["calls"]}
    compared = check_states(spans, found["states"], found["threads"])
    return f"{trace}: {len(events)} events, and {compared} runs and waits, are equal"


if __name__ == "__main__":
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(check, traces):
            print(result, flush=True)
