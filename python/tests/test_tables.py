"""Tables in each library, against the kernel's text."""

import re
import subprocess
import sys
from collections import Counter

import duckdb
import pyarrow
import pytest
from conftest import TESTDATA

import tracedat


@pytest.mark.parametrize("convert", ["to_pandas", "to_polars", "to_arrow"])
def test_a_frame_has_the_kernels_values(sched, kernel_text, convert):
    frame = pyarrow.table(getattr(sched, convert)("sched_switch", names=True)).to_pydict()
    rows = zip(
        frame["prev_state_name"], frame["next_comm"], map(str, frame["next_pid"]), strict=True
    )
    assert list(rows) == re.findall(
        r"prev_state=(\S+) ==> next_comm=(.*) next_pid=(\d+)", kernel_text
    )


def test_duckdb_reads_a_table_and_arrow_shares_its_memory(sched, kernel_text):
    switches = sched.table("sched_switch")
    idles = duckdb.sql("SELECT count(*) FROM switches WHERE next_pid = 0").fetchall()
    assert idles == [(kernel_text.count(" next_pid=0 "),)]
    first, second = (switches.to_arrow()["next_pid"].chunk(0).buffers()[1] for _ in range(2))
    assert first.address == second.address


def test_several_kinds_come_together_even_without_rows(sched, kernel_text):
    tables = sched.table(["sched_waking", "irq/softirq_raise", "sched_kthread_stop"])
    assert {name: len(table) for name, table in tables.items()} == {
        name: kernel_text.count(f" {name.split('/')[-1]}: ") for name in tables
    }
    assert "comm" in tables["sched_kthread_stop"].columns
    assert {"sched/sched_switch", "call_chains", "losses"} <= sched.table().keys()


def test_missing_integers_stay_integers_in_pandas(sched):
    wakers = sched.spans().to_pandas()["waker"]
    assert wakers.isna().any() and wakers.dtype.kind == "i"


def test_a_join_gives_the_kernels_own():
    trace = tracedat.open(TESTDATA / "synthetic-global.dat")
    kernels = trace.table(next(name for name in trace.counts() if name.startswith("synthetic/")))
    joined = trace.join(
        "SELECT s.pid FROM sched_waking s JOIN sched_switch e ON s.pid = e.next_pid"
    )
    assert len(joined) and Counter(row["pid"] for row in joined.to_dicts()) == Counter(
        row["pid"] for row in kernels.to_dicts()
    )


def test_analyses_are_tables(sched, kernel_text):
    counts = {
        str(row["next_pid"]): row["count"]
        for row in sched.hist("sched_switch", by="next_pid").to_dicts()
    }
    assert counts == Counter(re.findall(r" next_pid=(\d+) ", kernel_text))
    assert sum(row["weight"] for row in sched.stacks().to_dicts()) == kernel_text.count(
        "<stack trace>"
    )
    woken, *others = sched.why().to_dicts()
    assert woken["time"] == sum(row["time"] for row in others if row["role"] == "ran")
    assert [row["pid"] for row in sched.sched(pids=[15]).to_dicts()] == [15]
    assert "RCU" in sched.softirqs().to_polars()["vector"]
    assert {row["cpu"] for row in sched.power(cpus=[1]).to_dicts()} == {1}
    assert "p99" in sched.irqs().columns
    assert (
        "ext4_lookup"
        in tracedat.open(TESTDATA / "ppc64le-6.1-graph.dat").functions().to_polars()["function"]
    )
    assert "execve" in tracedat.open(TESTDATA / "syscalls.dat").syscalls().to_polars()["syscall"]


def test_a_notebook_shows_a_traces_text_as_text(tmp_path):
    path = tmp_path / "<b>.txt"
    path.write_text(
        "<script>-1 [000] 1.000000: sched_waking: comm=<img> pid=1 prio=1 target_cpu=000\n"
    )
    trace = tracedat.open(path)
    page = trace._repr_html_() + trace.table("sched_waking")._repr_html_()
    assert "&lt;img&gt;" in page and "sched/sched_waking" in page
    assert not re.search("<(b|script|img)>", page)


def test_a_chart_replaces_only_a_chart(sched, tmp_path):
    chart, path = sched.sched_chart(), tmp_path / "chart.svg"
    chart.save(path)
    chart.save(path)
    assert path.read_text() == chart._repr_svg_()
    path.write_text("mine")
    with pytest.raises((OSError, tracedat.Error)):
        sched.flame_chart().save(path)
    assert path.read_text() == "mine"


def test_no_other_library_is_needed():
    code = f"""
import sys
sys.modules.update(pyarrow=None, pandas=None, polars=None, typing_extensions=None)
import tracedat
table = tracedat.open({str(TESTDATA / "sched.dat")!r}).table("sched_switch")
print(len(table.to_dicts()) == len(table))
table.to_pandas()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "True\n" and "tracedat[pandas]" in result.stderr


def test_any_analysis_can_be_asked_for_by_name(sched):
    switches = Counter(event["next_pid"] for event in sched.events(filter="sched_switch"))
    parameters = {"event": "sched_switch", "by": "next_pid"}
    top = sched.analyse("hist", parameters, sort="next_pid", top=2).to_arrow().to_pylist()
    assert [(row["next_pid"], row["count"]) for row in top] == sorted(switches.items())[:-3:-1]
    with pytest.raises(tracedat.NotFoundError, match="hist"):
        sched.analyse("hsit")
    with pytest.raises(tracedat.UsageError, match="no parameter `at`"):
        sched.analyse("sched", {"at": "1"})


def test_tasks_are_selected_by_name_and_times_with_a_unit(sched):
    rows = sched.sched().to_arrow().to_pylist()
    expected = [row for row in rows if row["task"] == "hackbench"]
    assert expected and sched.sched(comm="hackbench").to_arrow().to_pylist() == expected
    assert sched.counts(end="+5ms") == sched.counts(end="+0.005") != sched.counts()


def test_a_table_says_what_its_recording_lacks():
    partial = tracedat.open(TESTDATA / "one-cpu.dat")
    assert "CPUs 0, 1 and 3 have no events" in partial.sched().remarks[0]
    assert partial.spans().remarks == partial.sched().remarks
    assert tracedat.open(TESTDATA / "sched.dat").sched().remarks == []


def test_blocked_time_can_be_limited_to_a_state():
    trace = tracedat.open(TESTDATA / "analysis/offcpu-open.txt")
    stacks = trace.stacks(off_cpu=True, state="D").to_dicts()
    assert stacks == [{"stack": "app;io_schedule;__schedule", "weight": 14_000_000}]
    assert "do_nanosleep" not in trace.flame_chart(off_cpu=True, state="D").svg


def test_a_join_tells_how_many_events_had_no_partner(tmp_path):
    events = ["waking: comm=a pid=7", "waking: comm=b pid=8", "wakeup: comm=a pid=7"]
    line = "x-1 [000] ..... 1.00000{}: sched_{} prio=120 target_cpu=000\n"
    lines = [line.format(at, event) for at, event in enumerate(events)]
    (tmp_path / "trace").write_text("".join(lines))
    trace = tracedat.open(tmp_path / "trace")
    joined = trace.join("SELECT s.pid FROM sched_waking s JOIN sched_wakeup e ON s.pid = e.pid")
    assert (len(joined), joined.unmatched_starts, joined.unmatched_ends) == (1, 1, 0)


def test_counts_are_those_of_the_events(sched):
    assert sched.counts() == Counter(f"{event.system}/{event.name}" for event in sched.events())


def test_an_error_names_the_keyword_that_helps():
    with pytest.raises(tracedat.LimitError, match=r"open\(path, max_tasks=...\)"):
        tracedat.open(TESTDATA / "sched.dat", max_tasks=2).sched()


def test_a_chart_is_not_saved_under_another_formats_name(sched, tmp_path):
    with pytest.raises(tracedat.UsageError, match="SVG"):
        sched.sched_chart().save(tmp_path / "chart.png")
    assert not list(tmp_path.iterdir())


def test_requests_can_be_grouped_and_listed():
    trace = tracedat.open(TESTDATA / "causes/io.dat")
    slowest = trace.block().to_dicts()[0]
    assert (slowest["device"], slowest["count"], slowest["total"]) == ("253,0", 30, 669_983_900)
    each = trace.block(each=True, sort="duration", top=30, filter="block_rq_issue: dev == 253,0")
    assert sum(row["duration"] for row in each.to_dicts()) == 669_983_900
    assert sum(row["count"] for row in trace.block("task", every="10ms").to_dicts()) == 173
    issues = trace.hist(["block_rq_issue", "block_rq_complete"], by="dev", every=10**9)
    assert "<td>253,1</td><td>200</td>" in issues._repr_html_()


def test_each_kind_of_wait_has_a_method():
    def first(name, method):
        return getattr(tracedat.open(TESTDATA / f"causes/{name}.dat"), method)().to_dicts()[0]

    assert first("spans", "markers")["total"] == 1_212_818_110
    assert first("mutex", "locks")["total"] == 2_499_248_000
    assert first("mem", "memory")["pages"] == 632
    assert first("io", "cpus")["cpu"] == 0


def test_a_slow_moment_is_found_and_explained():
    trace = tracedat.open(TESTDATA / "causes/inv.dat")
    assert trace.overview().to_dicts()[0]["kind"] == "inversion"
    explanation = trace.explain(comm="ctl", at="68.30")
    assert "priority inversion" in str(explanation)
    assert explanation.culprits.to_dicts()[0]["culprit"] == "video"
    assert "culprit_kind" in explanation.columns and "Critical path" in explanation.chart.svg


def test_a_regression_fails_a_check_and_shows_in_a_diff():
    base, hog = (tracedat.open(TESTDATA / f"causes/{name}.dat") for name in ["base", "hog"])
    base.check("sched", "worst_wakeup > 40ms", comm="ctl")
    with pytest.raises(tracedat.CheckFailedError) as failed:
        hog.check("sched", "worst_wakeup > 40ms", comm="ctl")
    assert [row["task"] for row in failed.value.rows.to_dicts()] == ["ctl"]
    assert base.diff("sched", hog, rank_by="worst_wakeup", comm="ctl").to_dicts()[0]["change"] > 4e7
    assert "rgb(255," in base.diff_flame_chart(hog, off_cpu=True).svg
