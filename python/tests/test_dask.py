import os
import shutil
import signal

import pyarrow
import pytest
from conftest import TESTDATA, local_rows, traces_in
from distributed import Client, LocalCluster

import tracedat
from tracedat.fleet.read import Reader

SMALL = {"slice_size": 50_000}


@pytest.fixture(scope="module")
def client():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster,
        Client(cluster) as client,
    ):
        yield client


def rows_of(frame):
    return pyarrow.Table.from_pandas(frame.compute(), preserve_index=False).to_pylist()


@pytest.mark.parametrize("event", ["sched_switch", "sched_stat_runtime"])
def test_a_mixed_fleet_equals_one_local_read(client, fleet, event):
    style = {"names": True, "stacks": True}
    frame = tracedat.read_dask(fleet, event, **style, **SMALL)
    assert frame.npartitions > len(traces_in(fleet))
    paths = [path for path in traces_in(fleet) if f"sched/{event}" in tracedat.open(path).formats]
    assert rows_of(frame) == local_rows(paths, event, **style)


def test_word_sizes_share_a_column(client):
    paths = [TESTDATA / "i386-on-x86_64-graph.dat", TESTDATA / "ppc64le-6.1-graph.dat"]
    paths.insert(0, TESTDATA / "armhf-6.1-sched.dat")
    frame = tracedat.read_dask(paths, "funcgraph_entry")
    assert frame.npartitions == 1 and str(frame.dtypes["func"]) == "uint64[pyarrow]"
    assert rows_of(frame) == local_rows(paths, "funcgraph_entry")


def test_it_survives_a_worker_that_is_ended_midway(client, fleet, tmp_path):
    def end_once(part):
        if len(part) and part["common_sequence"].iloc[0] > 0 and not (tmp_path / "ended").exists():
            (tmp_path / "ended").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    frame = tracedat.read_dask(fleet / "*.dat", "sched_switch", **SMALL)
    rows = rows_of(frame.map_partitions(end_once, meta=frame._meta))
    assert (tmp_path / "ended").exists()
    assert rows == local_rows(sorted(fleet.glob("*.dat")), "sched_switch")
    client.wait_for_workers(2)


def test_only_the_columns_that_are_used_are_read(sched, monkeypatch):
    def spy(*arguments):
        table = read(*arguments)
        filled.update(table.column_names)
        return table

    frame = tracedat.read_dask(sched.path, "sched_switch", **SMALL)
    filled, read = set(), Reader._table
    monkeypatch.setattr(Reader, "_table", spy)
    total = frame[frame.prev_pid > 0].next_pid.sum().compute(scheduler="sync")
    whole = sched.to_pandas("sched_switch")
    assert total == whole[whole.prev_pid > 0].next_pid.sum()
    assert filled == {"common_timestamp", "prev_pid", "next_pid"}
    assert len(frame) == len(whole)


def test_an_analysis_of_each_file(client, fleet):
    for name, parameters in [("sched", {}), ("hist", {"event": "sched_switch", "by": "prev_pid"})]:
        expected = []
        for path in traces_in(fleet):
            table = tracedat.open(path).analyse(name, parameters)
            more = {"common_path": str(path), "remarks": "; ".join(table.remarks) or None}
            expected += [row | more for row in table.to_dicts()]
        assert rows_of(tracedat.read_dask(fleet, table=name, **parameters)) == expected


def test_one_analysis_of_one_trace(client, sched):
    shared = sched.analyse("sched", workers=client, slice_size=20_000)
    assert shared.to_arrow() == sched.sched().to_arrow()


def test_call_chains_go_with_their_events(client, sched):
    frame = tracedat.read_dask(sched.path, "sched_switch", table="call_chains", **SMALL)
    expected = sched.table(["sched_switch", "call_chains"])["call_chains"].to_dicts()
    assert rows_of(frame.drop(columns="common_path")) == expected


def test_damage_fails_the_job_or_is_a_table(client, damaged):
    with pytest.raises(tracedat.UnsupportedError, match="noise.dat"):
        tracedat.read_dask(damaged / "[an]*", "sched_switch")
    with pytest.raises(tracedat.DamageError, match="cut.dat"):
        tracedat.read_dask(damaged / "[ac]*", "sched_switch").compute()
    frame = tracedat.read_dask(damaged, "sched_switch", salvage=True, **SMALL)
    with pytest.warns(tracedat.DamageWarning):
        intact = tracedat.open(damaged / "cut.dat", salvage=True).table("sched_switch").to_dicts()
    rows = rows_of(frame[frame.common_path == str(damaged / "cut.dat")].drop(columns="common_path"))
    assert rows == intact
    damage = tracedat.read_dask(damaged, table="damage").compute()
    assert set(damage.common_path) == {str(damaged / "cut.dat"), str(damaged / "noise.dat")}


def test_a_file_that_changes_after_planning_fails_the_job(client, tmp_path):
    path = shutil.copy(TESTDATA / "sched.dat", tmp_path)
    frame = tracedat.read_dask(path, "sched_switch", salvage=True)
    shutil.copy(TESTDATA / "lost.dat", path)
    with pytest.raises(tracedat.ChangedError, match="sched.dat"):
        frame.compute()


def test_mistakes_are_named(fleet):
    with pytest.raises(tracedat.UsageError, match="salvge"):
        tracedat.read_dask(fleet, "sched_switch", salvge=True)
    with pytest.raises(tracedat.NotFoundError, match="sched_swich"):
        tracedat.read_dask(fleet, "sched_swich")
    with pytest.raises(FileNotFoundError, match="nothing"):
        tracedat.read_dask(fleet / "nothing*", "sched_switch")


def test_a_host_without_the_events_or_the_task_fails_no_job(client):
    paths = [TESTDATA / name for name in ["syscalls.dat", "causes/base.dat", "sched.dat"]]
    rows = rows_of(tracedat.read_dask(paths, table="sched", comm="ctl"))
    assert [row["task"] for row in rows] == [None, "ctl", None]
    assert "no task is called `ctl`" in rows[2]["remarks"]
    assert "sched_switch" in rows_of(tracedat.read_dask(paths, table="sched"))[0]["remarks"]
    switches = tracedat.read_dask(paths, "sched_switch", comm="ctl")
    assert rows_of(switches) == local_rows(paths[1:2], "sched_switch", comm="ctl")
    with pytest.raises(tracedat.Error, match="wrost"):
        tracedat.read_dask(paths, table="sched", sort="wrost")


def test_a_folder_may_be_a_trace_or_hold_traces(client, tmp_path):
    shutil.copytree(TESTDATA / "ctf/lttng-2.13-sched", tmp_path / "a")
    shutil.copy(TESTDATA / "sched.dat", tmp_path / "b.dat")
    (tmp_path / "metadata").write_text("Recorded on Monday\n")
    frame = tracedat.read_dask(tmp_path, "sched_switch", salvage=True)
    paths = [tmp_path / "a/kernel", tmp_path / "b.dat"]
    assert rows_of(frame) == local_rows(paths, "sched_switch")
