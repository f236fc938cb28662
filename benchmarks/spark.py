"""`treesmith.spark.predict` compared with a pandas UDF around XGBoost, on one local cluster.

python -m benchmarks.spark [ROWS]
"""

import os
import sys
import time
from collections.abc import Callable
from typing import Any

import pandas as pd
from pyspark.sql import DataFrame, functions

import treesmith.spark
from benchmarks.files import load_named_model, write_flights_file
from tests.support.spark import start_local_cluster
from treesmith import compile as compile_model

udfs: Any = functions  # Their stubs require an optional argument.


def with_xgboost(frame: DataFrame, booster: Any) -> DataFrame:
    shared = frame.sparkSession.sparkContext.broadcast(booster)

    def predict(*columns: pd.Series) -> pd.Series:
        import numpy as np

        booster = shared.value
        booster.set_param("nthread", 1)
        return pd.Series(booster.inplace_predict(np.column_stack(columns), validate_features=False))

    return frame.withColumn("prediction", udfs.pandas_udf(predict, "float")(*frame.columns))


def with_identity_udf(frame: DataFrame) -> DataFrame:
    """Measure Spark's own cost of sending the columns to Python and a result back."""
    import pyarrow as pa

    def get_first_column(*columns: pa.Array) -> pa.Array:
        return columns[0]

    return frame.withColumn("prediction", udfs.arrow_udf(get_first_column, "float")(*frame.columns))


def compute_checksum(scored: DataFrame) -> int:
    """Return a checksum that depends on every bit of every prediction."""
    return scored.agg(functions.sum(functions.hash("prediction"))).collect()[0][0]


def main(rows: int = 10_000_000) -> None:
    booster, model_file = load_named_model()
    predictor = compile_model(model_file)
    methods: dict[str, Callable[[DataFrame], DataFrame]] = {
        "a UDF that does nothing": with_identity_udf,
        "treesmith": lambda frame: treesmith.spark.predict(frame, predictor),
        "pandas UDF, XGBoost": lambda frame: with_xgboost(frame, booster),
    }
    seconds, checksums = {}, {}
    with start_local_cluster(executor_count=len(os.sched_getaffinity(0))) as spark:
        frame = spark.read.parquet(str(write_flights_file(rows, "parquet")))
        warm_up = spark.read.parquet(str(write_flights_file(200_000, "parquet")))
        for name, method in methods.items():
            compute_checksum(method(warm_up.union(warm_up)))
            start = time.perf_counter()
            checksums[name] = compute_checksum(method(frame))
            seconds[name] = time.perf_counter() - start
            print(f"{name:<26}{seconds[name]:6.1f} s", flush=True)
    _, treesmith_name, xgboost_name = methods
    if checksums[treesmith_name] != checksums[xgboost_name]:
        raise SystemExit("the predictions differ")
    print(f"{rows:,} rows, bit-identical, {seconds[xgboost_name] / seconds[treesmith_name]:.1f}x")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
