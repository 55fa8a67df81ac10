"""A data source for Spark.

>>> tracedat.spark.register(spark)
>>> spark.read.format("tracedat").option("event", "sched_switch").load("s3://traces/")
"""

from __future__ import annotations

from typing import Any

from .libraries import library

__all__ = ["register"]


def register(spark: Any) -> None:
    """Adds the format "tracedat" to a SparkSession. Its executors need this package too."""
    library("pyspark", "spark")
    from .fleet.data_source import TraceSource

    spark.conf.set("spark.sql.python.filterPushdown.enabled", "true")
    spark.dataSource.register(TraceSource)
