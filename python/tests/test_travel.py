"""What lets a trace and its results go to other threads, processes and machines."""

import itertools
import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import fsspec
import pytest
from conftest import TESTDATA
from fsspec.implementations.memory import MemoryFileSystem

import tracedat


def travelled(thing):
    return pickle.loads(pickle.dumps(thing))


def test_a_trace_travels_as_its_location_and_options(tmp_path, monkeypatch):
    (tmp_path / "cut.dat").write_bytes((TESTDATA / "lost.dat").read_bytes()[:-3000])
    monkeypatch.chdir(tmp_path)
    trace = tracedat.open("cut.dat", salvage=True)
    packed = pickle.dumps(trace)
    assert len(packed) < 1000
    monkeypatch.chdir("/")
    with pytest.warns(tracedat.DamageWarning):
        assert pickle.loads(packed).counts() == trace.counts()

    os.utime(tmp_path / "cut.dat", ns=(1, 1))
    with pytest.raises(tracedat.ChangedError, match="cut.dat"):
        pickle.loads(packed)


def test_a_pipe_cannot_travel():
    reader, writer = os.pipe()
    os.write(writer, b"x-1 [000] .... 1.000000: tracing_mark_write: hello\n")
    os.close(writer)
    with pytest.raises(TypeError, match="pipe"):
        pickle.dumps(tracedat.open(f"/dev/fd/{reader}"))


def test_results_travel_whole(sched, tmp_path):
    for table in [sched.table("sched_switch"), sched.table("sched_switch", cpus=[]), sched.sched()]:
        copy = travelled(table)
        assert copy.to_arrow() == table.to_arrow()
        assert (copy.remarks, copy._repr_html_()) == (table.remarks, table._repr_html_())
    explanation = sched.explain()
    assert str(travelled(explanation)) == str(explanation)
    travelled(explanation.chart).save(tmp_path / "chart.svg")
    assert (tmp_path / "chart.svg").read_text() == explanation.chart.svg
    with pytest.raises(tracedat.CheckFailedError) as failure:
        sched.check("sched", "pid > 0")
    assert len(travelled(failure.value).rows) == len(failure.value.rows)


@pytest.mark.parametrize("name", ["sched.dat", "lost.dat"])
def test_an_event_travels_without_its_file(name, tmp_path):
    def facts(event):
        names = [name for name in dir(event) if name[0] != "_" and name != "name_of"]
        fields = [(event[field], event.name_of(field)) for field in ["common_pid", *event.fields]]
        return repr(([getattr(event, name) for name in names], fields, str(event), event))

    events = list(tracedat.open(shutil.copy(TESTDATA / name, tmp_path)).events())
    events = [event for event in events if event.losses] + events[:300]
    assert any(event.frames or event.losses for event in events)
    packed = pickle.dumps(events)
    (tmp_path / name).unlink()
    copies = travelled(pickle.loads(packed))
    assert list(map(facts, copies)) == list(map(facts, events))
    assert "nothing" not in copies[0]
    with pytest.raises(tracedat.NotFoundError):
        copies[0]["nothing"]


def test_threads_that_share_an_iterator_get_each_event_once():
    fsspec.filesystem("memory").pipe("/shared.dat", (TESTDATA / "sched.dat").read_bytes())
    expected = sorted(map(str, tracedat.open(TESTDATA / "sched.dat").events()))
    for path in [TESTDATA / "sched.dat", "memory://shared.dat"]:
        events = tracedat.open(path).events()
        with ThreadPoolExecutor(4) as threads:
            shares = threads.map(lambda shared: [str(event) for event in shared], [events] * 4)
        assert sorted(line for share in shares for line in share) == expected


def test_a_list_of_files_is_one_timeline():
    paths = [TESTDATA / "sched.dat", TESTDATA / "armhf-6.1-sched.dat"]
    each = [
        (event.timestamp, str(path)) for path in paths for event in tracedat.open(path).events()
    ]
    both = travelled(tracedat.open(paths))
    found = [(event.timestamp, event.path) for event in both.events()]
    assert found == sorted(each, key=lambda event: event[0])
    assert {row["common_file"] for row in both.table("sched_switch").to_dicts()} == {0, 1}


def test_a_url_is_read_in_ranges(sched, monkeypatch):
    memory = fsspec.filesystem("memory")
    memory.pipe("/far.dat", (TESTDATA / "sched.dat").read_bytes())
    trace = travelled(tracedat.open("memory://far.dat"))
    assert trace.path == "memory://far.dat"
    assert trace.to_arrow("sched_switch", stacks=True) == sched.to_arrow(
        "sched_switch", stacks=True
    )
    with pytest.raises(FileNotFoundError, match="memory://nothing"):
        tracedat.open("memory://nothing")

    def fail(*_, **__):
        raise ConnectionError("the store is away")

    monkeypatch.setattr(MemoryFileSystem, "cat_file", fail)
    with pytest.raises(OSError, match="memory://far.dat.*the store is away"):
        tracedat.open("memory://far.dat", salvage=True)


@pytest.mark.parametrize("name", ["sched.dat", "lost.dat", "perf/x86_64-6.1-zstd.data"])
def test_slices_have_the_sequence_numbers_of_a_whole_read(name):
    trace = tracedat.open(TESTDATA / name)
    for events in [["sched_switch", "call_chains"], None]:
        slices = [travelled(part).table() for part in trace.slices(events, size=10_000)]
        assert len(slices) > 1
        for table, whole in trace.table(events).items():
            if table not in ("tasks", "metadata", "losses"):
                rows = [row for own in slices if table in own for row in own[table].to_dicts()]
                assert rows == whole.to_dicts()


def test_stacks_are_a_column_and_a_table(sched):
    events = list(sched.events(filter="sched_switch"))
    expected = [[str(frame) for frame in event.frames] or None for event in events]
    assert any(expected)
    assert sched.to_arrow("sched_switch", stacks=True)["common_stack"].to_pylist() == expected
    chains = sched.table(["sched_switch", "call_chains"])["call_chains"].to_dicts()
    assert [(row["sequence"], row["address"]) for row in chains] == [
        (at, frame.address) for at, event in enumerate(events) for frame in event.frames
    ]
    assert len(sched.table("call_chains")) == sum(len(event.frames) for event in sched.events())


def test_an_analysis_on_other_processes_equals_the_local_one():
    class Counting(ProcessPoolExecutor):
        futures = []

        def submit(self, *job):
            self.futures.append(super().submit(*job))
            return self.futures[-1]

    questions = [
        ("sched.dat", "sched", {}),
        ("sched.dat", "hist", {"event": "sched_stat_runtime", "by": "task", "of": "runtime"}),
        ("sched.dat", "why", {}),
    ]
    with Counting(2, multiprocessing.get_context("spawn")) as workers:
        for file, name, parameters in questions:
            workers.futures.clear()
            trace = tracedat.open(TESTDATA / file)
            shared = trace.analyse(name, parameters, workers=workers, slice_size=1)
            assert shared.to_arrow() == trace.analyse(name, parameters).to_arrow()
            assert any(future.result() for future in workers.futures)


def test_damage_is_a_table(sched, damaged):
    assert len(sched.damage()) == 0
    trace = tracedat.open(damaged / "cut.dat", salvage=True)
    with pytest.warns(tracedat.DamageWarning) as warned:
        trace.counts()
    rows = trace.damage().to_dicts()
    assert str(warned[0].message).startswith(f"{len(rows)} damaged place(s)")
    assert any(row["message"] in str(warned[0].message) for row in rows)


def test_no_result_rests_on_a_failed_read(sched, monkeypatch):
    def fail_once(*arguments, **options):
        reads.append(None)
        if len(reads) == failing:
            raise ConnectionError("the store is away")
        return read(*arguments, **options)

    fsspec.filesystem("memory").pipe("/shaky.dat", (TESTDATA / "sched.dat").read_bytes())
    read, expected = MemoryFileSystem.cat_file, sched.cpus(start="+0.1").to_dicts()
    monkeypatch.setattr(MemoryFileSystem, "cat_file", fail_once)
    for failing in itertools.count(1):
        reads = []
        try:
            table = tracedat.open("memory://shaky.dat", threads=1).cpus(start="+0.1")
        except OSError as error:
            assert "the store is away" in str(error)
        else:
            assert len(reads) < failing and table.to_dicts() == expected
            break


def test_no_slice_begins_between_an_event_and_its_stack(tmp_path):
    event = "a-1 [00{}] .... {:.6f}: tracing_mark_write: hello\n"
    stack = "a-1 [000] .... {:.6f}: <stack trace>\n => schedule\n"
    # The other CPU writes between each event and its stack.
    lines = [
        event.format(0, at) + event.format(1, at + 0.1) * 9 + stack.format(at + 0.2)
        for at in range(1, 3000)
    ]
    (tmp_path / "trace.txt").write_text("".join(lines))
    trace = tracedat.open(tmp_path / "trace.txt")
    slices = [part.table() for part in trace.slices(size=1)]
    assert len(slices) < len(trace.slices("print", size=1))
    for name in ["ftrace/print", "ftrace/kernel_stack", "call_chains"]:
        rows = [row for own in slices if name in own for row in own[name].to_dicts()]
        assert rows == trace.table()[name].to_dicts()
