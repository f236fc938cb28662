"""Polars and DuckDB queries compared with Predictor on a frame that is already in memory.

python -m benchmarks.queries [ROWS]
"""

import sys
import time
from collections.abc import Callable

import duckdb
import polars as pl

import treesmith as ts
from benchmarks.files import load_named_model, measure_process, write_flights_file
from benchmarks.timing import format_markdown_table

ROUNDS = 3
SMALL_MODEL_TREES = 20
PARQUET_QUERIES = {
    "Polars": "import polars as pl; score = ts.polars.predict(model)\n"
    "pl.scan_parquet(data).select(score.max()).collect(engine='streaming')",
    "DuckDB": "import duckdb; db = duckdb.connect(); ts.duckdb.register(db, model, 'score')\n"
    "db.execute('SET enable_progress_bar = false')\n"
    "db.execute('SELECT max(score(t)) FROM read_parquet(?) t', [data]).fetchall()",
}


def measure_queries(predictor: ts.Predictor, frame: pl.DataFrame) -> dict[str, float]:
    """Return each method's best time. All compute the maximum prediction, and must agree."""
    connection = duckdb.connect()
    connection.from_arrow(frame.to_arrow()).create("t")
    ts.duckdb.register(connection, predictor, "score")
    query = frame.lazy().select(ts.polars.predict(predictor).max())
    methods: dict[str, Callable[[], float]] = {
        "Predictor": lambda: predictor.predict(frame).max(),
        "Polars, in memory": lambda: query.collect(engine="in-memory").item(),
        "Polars, streaming": lambda: query.collect(engine="streaming").item(),
        "DuckDB": lambda: connection.sql("SELECT max(score(t)) FROM t").fetchall()[0][0],
    }
    seconds, maxima = dict.fromkeys(methods, float("inf")), set()
    for _ in range(ROUNDS):
        for name, method in methods.items():
            start = time.perf_counter()
            maxima.add(float(method()))
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    if len(maxima) != 1:
        raise SystemExit(f"the maximum predictions differ: {maxima}")
    return seconds


def main(row_count: int = 10_000_000) -> None:
    booster, model_file = load_named_model()
    data_file = write_flights_file(row_count, "parquet")
    frame, lines = pl.read_parquet(data_file), []
    for model in booster, booster[:SMALL_MODEL_TREES]:
        seconds = measure_queries(predictor := ts.compile(model), frame)
        cells = [
            f"{value:.2f} s ({value / seconds['Predictor']:.2f}×)" for value in seconds.values()
        ]
        lines.append([str(predictor.signature.trees), *cells])
    print(format_markdown_table([["Trees", *seconds], *lines]), end="\n\n", flush=True)

    ts.compile(model_file)  # Fills the build cache, so that the processes below do not compile.
    lines = [["From Parquet", "Time, with start-up", "Peak memory"]]
    for engine, query in PARQUET_QUERIES.items():
        code = f"import sys, treesmith as ts; model, data = sys.argv[1:]; {query}"
        elapsed, megabytes = measure_process("-c", code, model_file, data_file)
        lines.append([engine, f"{elapsed:.1f} s", f"{megabytes} MB"])
    print(format_markdown_table(lines))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
