"""A local Spark cluster for tests and benchmarks."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

LOOPBACK = "127.0.0.1"


@contextmanager
def start_local_cluster(executor_count: int, megabytes: int = 1024) -> Iterator[SparkSession]:
    """Start Spark on loopback, with a single-core process for each executor."""
    environment = {
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_LOCAL_HOSTNAME": LOOPBACK,
        "PYSPARK_PYTHON": sys.executable,
    }
    os.environ.update(environment)
    spark = (
        SparkSession.builder.master(f"local-cluster[{executor_count},1,{megabytes}]")
        .config("spark.executor.memory", f"{megabytes}m")
        .config("spark.driver.host", LOOPBACK)
        .config("spark.driver.bindAddress", LOOPBACK)
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.master.rest.enabled", "false")
        .getOrCreate()
    )
    try:
        yield spark
    finally:
        spark.stop()
