import os
import signal
import sys

import pytest
from conftest import TESTDATA, local_rows, traces_in
from pyspark.sql import SparkSession

import tracedat


@pytest.fixture(scope="module")
def spark():
    """SPARK_MASTER may name one with executors of its own."""
    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    builder = SparkSession.builder.master(os.environ.get("SPARK_MASTER", "local[2,2]"))
    session = builder.config("spark.ui.enabled", False).getOrCreate()
    tracedat.spark.register(session)
    yield session
    session.stop()


def load(spark, paths, **options):
    return spark.read.format("tracedat").options(**options).load(paths)


def rows_of(frame):
    return [row.asDict() for row in frame.collect()]


def test_a_mixed_fleet_equals_one_local_read_though_a_worker_is_ended(spark, fleet, tmp_path):
    def end_once(batches):
        for batch in batches:
            if batch["common_sequence"][0].as_py() > 0 and not (tmp_path / "ended").exists():
                (tmp_path / "ended").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            yield batch

    style = {"names": True, "stacks": True}
    frame = load(spark, str(fleet), event="sched_switch", slice_size=50_000, **style)
    assert frame.rdd.getNumPartitions() > len(traces_in(fleet))
    rows = rows_of(frame.mapInArrow(end_once, frame.schema))
    assert (tmp_path / "ended").exists()
    assert rows == local_rows(traces_in(fleet), "sched_switch", **style)


def test_addresses_arrive_whole_and_small_files_are_grouped(spark):
    paths = [TESTDATA / "i386-on-x86_64-graph.dat", TESTDATA / "ppc64le-6.1-graph.dat"]
    frame = load(spark, list(map(str, paths)), event="funcgraph_entry")
    expected = local_rows(paths, "funcgraph_entry")
    assert any(row["func"] >= 2**63 for row in expected)
    assert rows_of(frame) == expected
    assert frame.rdd.getNumPartitions() == 1


@pytest.mark.parametrize("columns", [None, "common_timestamp,common_cpu,common_pid,next_pid"])
def test_conditions_are_pushed_down_and_change_no_row(spark, sched, columns):
    options = {"columns": columns} if columns else {}
    options |= {"event": "sched_switch", "slice_size": 20_000}
    frame = load(spark, str(sched.path), **options)
    whole = [
        {name: row[name] for name in frame.columns}
        for row in local_rows([sched.path], "sched_switch")
    ]
    start, end = (whole[len(whole) * tenth // 10]["common_timestamp"] for tenth in (5, 7))
    pid = next(
        row["common_pid"]
        for row in whole
        if row["common_timestamp"] > start and row["common_cpu"] == 1
    )
    condition = f"common_timestamp > {start} and common_timestamp <= {end} and common_cpu = 1"
    condition += f" and common_pid in (0, {pid})"
    expected = [
        row
        for row in whole
        if start < row["common_timestamp"] <= end
        and row["common_cpu"] == 1
        and row["common_pid"] in (0, pid)
    ]
    pushed = load(spark, str(sched.path), push_down=True, **options).where(condition)
    assert rows_of(pushed) == expected
    assert pushed.rdd.getNumPartitions() < frame.rdd.getNumPartitions()
    if columns:
        # Unless they are pushed down, the conditions of one query must not stay for the next.
        assert rows_of(frame.where(condition)) == expected
        assert rows_of(frame) == whole


def test_an_analysis_of_each_file(spark, fleet):
    expected = []
    for path in sorted(fleet.glob("*.dat")):
        table = tracedat.open(path).analyse("sched", sort="worst_wakeup", top=2)
        more = {"common_path": str(path), "remarks": "; ".join(table.remarks) or None}
        expected += [row | more for row in table.to_dicts()]
    frame = load(spark, f"{fleet}/*.dat", table="sched", sort="worst_wakeup", top=2)
    assert rows_of(frame) == expected


def test_one_analysis_of_one_trace(spark, sched):
    shared = sched.analyse("sched", workers=spark, slice_size=100_000)
    assert shared.to_arrow() == sched.sched().to_arrow()


def test_damage_fails_the_job_or_is_a_table(spark, damaged):
    with pytest.raises(Exception, match="cut.dat"):
        load(spark, f"{damaged}/[ac]*", event="sched_switch").count()
    with pytest.warns(tracedat.DamageWarning):
        intact = tracedat.open(sorted(damaged.glob("[ac]*")), salvage=True).table("sched_switch")
    assert load(spark, str(damaged), event="sched_switch", salvage=True).count() == len(intact)
    damage = rows_of(load(spark, str(damaged), table="damage"))
    assert {os.path.basename(row["common_path"]) for row in damage} == {"cut.dat", "noise.dat"}
