"""Scripts for `perf script`, against the kernel's and perf's own text."""

import re
import subprocess
import sys

import pytest
from conftest import TESTDATA, text_of


def command(*words):
    return subprocess.run(
        [sys.executable, "-m", "tracedat", "script", *words], capture_output=True, text=True
    )


@pytest.fixture
def run(tmp_path):
    def run(source, trace, *arguments):
        (tmp_path / "script.py").write_text(source)
        result = command(tmp_path / "script.py", TESTDATA / trace, *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    return run


def test_a_handler_gets_perfs_arguments(run):
    source = """
import sys
from Core import *
def trace_begin(): print(sys.argv[1:], __name__)
def trace_end(): print("end")
def irq__softirq_raise(name, context, cpu, secs, nsecs, pid, comm, chain, vec, sample):
    assert sample["ev_name"] == "irq:softirq_raise"
    assert sample["sample"]["time"] == secs * 10**9 + nsecs
    print(comm, pid, cpu, f"{secs}.{nsecs:09}", symbol_str(name, "vec", vec))
"""
    pattern = r"(?m)^ *(.*?) +(\d+) \[00(\d)\] +([\d.]+): +irq:softirq_raise: .*action=(\w+)"
    raises = [
        " ".join(parts)
        for parts in re.findall(pattern, text_of("perf/x86_64-6.1-zstd.script.txt.gz"))
    ]
    lines = run(source, "perf/x86_64-6.1-zstd.data", "word", "--flag")
    assert raises and lines == ["['word', '--flag'] __main__", *raises, "end"]


def test_flags_and_call_chains_come_from_a_trace_dat_too(run, kernel_text):
    source = """
from Core import flag_str
from perf_trace_context import common_pc
def sched__sched_switch(name, context, cpu, secs, nsecs, pid, comm, chain, a, b, c, state, d, e, f):
    if state == 2:
        caller = chain[3]["sym"]["name"] if chain else ""
        print(common_pc(context), flag_str(name, "prev_state", state), caller)
"""
    lines = run(source, "sched.dat")
    assert len(lines) == kernel_text.count(" prev_state=D ") and lines[0] == "2 D schedule"


@pytest.mark.parametrize(
    "parameters", ["a, b, fields", "a, b, fields, sample", "a, b, c, d, e, f, g"]
)
def test_other_events_are_unhandled(run, kernel_text, parameters):
    source = f"""
def irq__softirq_raise(name, context, cpu, secs, nsecs, pid, comm, vec): print("old style")
def trace_unhandled({parameters}): print(a)
"""
    lines = run(source, "sched.dat")
    assert lines.count("sched__sched_switch") == kernel_text.count(" sched_switch: ")
    assert lines.count("old style") == kernel_text.count(" softirq_raise: ")


def test_process_event_gets_the_samples(run):
    source = "def process_event(p): print(p['ev_name'], p['sample']['period'], p['callchain'])"
    periods = re.findall(r"(\d+) +cpu-clock:", text_of("perf/x86_64-6.1-mixed.script.txt.gz"))
    assert run(source, "perf/x86_64-6.1-mixed.data") == [
        f"cpu-clock {period} []" for period in periods
    ]


def test_a_generated_script_runs_whatever_the_names_and_replaces_nothing(tmp_path):
    trace, script = tmp_path / "trace.txt", tmp_path / "script.py"
    trace.write_text("a-1 [000] 1.000000: odd: class=1 context=2 show=3\n")
    assert command("--generate", script, trace).returncode == 0
    assert "{'class': 1, 'context': 2, 'show': 3}" in command(script, trace).stdout
    assert command("--generate", script, TESTDATA / "sched.dat").returncode == 1
    script.write_text(command("--generate", TESTDATA / "sched.dat").stdout)
    assert "'vec': 'RCU'" in command(script, TESTDATA / "sched.dat").stdout


def test_a_cut_file_gives_what_is_intact_and_status_1(tmp_path):
    (tmp_path / "cut.dat").write_bytes((TESTDATA / "lost.dat").read_bytes()[:-3000])
    (tmp_path / "script.py").write_text("def trace_unhandled(name, context, fields): print(name)")
    result = command(tmp_path / "script.py", tmp_path / "cut.dat")
    assert result.returncode == 1 and "sched__" in result.stdout and "damaged" in result.stderr


def test_a_handler_gets_the_fields_that_it_names_from_another_recorder(run):
    source = """
def irq__softirq_raise(name, context, cpu, secs, nsecs, pid, comm, common_callchain, vec):
    print(vec)
"""
    text = text_of("ctf/lttng-2.16-rotated.babeltrace.txt.gz")
    assert run(source, "ctf/lttng-2.16-rotated") == re.findall(
        r"softirq_raise: .* vec = (\d+)", text
    )


def test_a_handlers_own_broken_pipe_is_its_error(tmp_path):
    (tmp_path / "script.py").write_text("""
import os
reader, writer = os.pipe()
os.close(reader)
def sched__sched_switch(*arguments):
    os.write(writer, b"x")
""")
    result = command(tmp_path / "script.py", TESTDATA / "sched.dat")
    assert result.returncode == 1 and "Traceback" in result.stderr and "BrokenPipe" in result.stderr
