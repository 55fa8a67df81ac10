"""Events and errors, against trace-cmd's reports and the kernel's text."""

import os
import re
import signal
import threading

import pytest
from conftest import TESTDATA, text_of

import tracedat


def test_events_have_the_reports_times_and_the_kernels_messages(sched, kernel_text):
    lines = re.findall(
        r"-(\d+) +\[(\d+)\] \S{5} +([\d.]+): sched_switch", text_of("sched.report.txt.gz")
    )
    switches = list(sched.events(filter="sched_switch"))
    assert [(e.pid, e.cpu, e.timestamp) for e in switches] == [
        (int(pid), int(cpu), int(time.replace(".", ""))) for pid, cpu, time in lines
    ]
    assert [e.message for e in switches] == re.findall(r" sched_switch: (.*)", kernel_text)
    for event in switches:
        assert (
            f"next_comm={event['next_comm']} next_pid={event.fields['next_pid']} " in event.message
        )
        assert f"prev_state={event.name_of('prev_state')} " in event.message


def test_frames_are_the_kernels(sched, kernel_text):
    stacks = [
        re.findall(r"=> (\S+)", text)
        for text in re.findall(r"<stack trace>\n((?: => .*\n)+)", kernel_text)
    ]
    found = [[str(frame) for frame in e.frames] for e in sched.events() if e.frames]
    assert sorted(found) == sorted(stacks)


def test_a_selection_backwards_is_that_part_of_all_events(sched):
    wanted = [
        str(e)
        for e in sched.events()
        if e.cpu == 1 and 8_100_000_000 <= e.timestamp <= 8_200_000_000
    ]
    found = sched.events(cpus=range(1, 2), start="8.1", end=8_200_000_000, reverse=True)
    assert wanted and [str(e) for e in found] == wanted[::-1]


def test_losses_are_the_reports():
    events = tracedat.open(TESTDATA / "lost.dat").events()
    found = [(loss.cpu, loss.count) for event in events for loss in event.losses]
    dropped = re.findall(r"CPU:(\d+) \[(\d*) ?EVENTS DROPPED", text_of("lost.report.txt.gz"))
    assert found and found == [(int(cpu), int(count) if count else None) for cpu, count in dropped]


def test_errors_are_exceptions_with_the_librarys_message(sched):
    with pytest.raises(FileNotFoundError, match="^absent.dat: No such file"):
        tracedat.open("absent.dat")
    with pytest.raises(
        tracedat.NotFoundError, match="no event is called `sched_swich`.*sched_switch"
    ):
        sched.table("sched_swich")
    with pytest.raises(KeyError, match="has no field `absent`"):
        next(sched.events())["absent"]
    with pytest.raises(ValueError):
        sched.events(filter="sched_switch: next_pid ==")
    with pytest.raises(TypeError, match="no argument 'cpu'"):
        sched.events(cpu=1)
    with pytest.raises(TypeError, match="'8.1'"):
        sched.events(start=8.1)
    with pytest.raises(tracedat.LimitError, match="max_streams"):
        tracedat.open(TESTDATA / "sched.dat", max_streams=1)


def test_damage_is_an_exception_or_with_salvage_a_warning(tmp_path):
    cut = tmp_path / "cut.dat"
    cut.write_bytes((TESTDATA / "lost.dat").read_bytes()[:-3000])
    with pytest.raises(tracedat.DamageError, match="cut.dat"):
        list(tracedat.open(cut).events())
    with pytest.warns(tracedat.DamageWarning):
        assert len(list(tracedat.open(cut, salvage=True).events())) > 100


class Interrupted(Exception):
    pass


@pytest.fixture
def interrupt():
    """Another thread sends the signal, which it can only do while the lock is released."""

    def handler(*_):
        raise Interrupted

    previous = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT])
    yield timer.start
    timer.cancel()
    signal.signal(signal.SIGINT, previous)


def test_ctrl_c_ends_a_wait_for_a_pipe(tmp_path, interrupt):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Interrupted):
        interrupt()
        tracedat.open(tmp_path / "pipe")


def test_ctrl_c_ends_a_scan_that_selects_nothing(tmp_path, interrupt):
    # It would take minutes to hold each of these events against this filter.
    path = tmp_path / "long.txt"
    path.write_text(f"a-1 [000] 1.000000: tracing_mark_write: {'a' * 2000}\n" * 10_000)
    trace = tracedat.open(path)
    condition = " || ".join(f'buf ~ "*[a]*[b]{n}*"' for n in range(2000))
    with pytest.raises(Interrupted):
        interrupt()
        trace.counts(filter=f"print: {condition}")


def test_buffers_are_selected_and_a_window_outside_the_trace_is_a_warning():
    trace = tracedat.open(TESTDATA / "instances.dat")
    name = next(event.buffer for event in trace.events() if event.buffer)
    assert {event.buffer for event in trace.events(buffers=[name])} == {name}
    assert {event.buffer for event in trace.events(buffers="")} == {""}
    assert trace.counts(buffers=[]) == {}
    with pytest.raises(tracedat.UsageError, match="negative"):
        trace.events(end=-5)
    with pytest.warns(UserWarning, match="outside"):
        assert not trace.counts(start=8, end=9)


def test_an_event_with_two_layouts_is_one_event(tmp_path):
    (tmp_path / "metadata").write_text("""
        typealias integer { size = 8; } := u8;
        trace { byte_order = le; packet.header := struct { u8 stream_id; }; };
        stream { id = 0; }; stream { id = 1; event.context := struct { u8 _tid; }; };
        event { name = e; stream_id = 0; fields := struct { u8 n; }; };
        event { name = e; stream_id = 1; fields := struct { u8 n; }; };""")
    (tmp_path / "a").write_bytes(bytes([0, 7, 7]))
    (tmp_path / "b").write_bytes(bytes([1, 99, 7]))
    trace = tracedat.open(tmp_path)
    assert trace.counts() == {"ctf/e": 3}
    assert trace.formats["ctf/e"][-2:] == ["n", "context.tid"]
    assert trace.to_arrow("e")["context.tid"].to_pylist() == [None, None, 99]
    assert trace.hist("e", by="n").to_arrow()["count"].to_pylist() == [3]
