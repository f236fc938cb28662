"""Times small calls: records, small frames, broadcast scalars and a second thread.

python -m benchmarks.calls [records | peers | broadcast | threads ...]
"""

import sys
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import treesmith as ts
from benchmarks.frames import LIBRARIES, create_library_predict, train, with_categories
from benchmarks.peers import create_peer_scorers
from benchmarks.timing import format_markdown_table
from benchmarks.workloads import load_cached, load_flights_table, load_workload
from treesmith.model.arrays import Array

ROUNDS, ROUND_SECONDS = 15, 0.005
CANDIDATES = 500
WORKLOADS = ("xgb-d6", "lgb-31", "cat-d6")
THREAD_ROWS = (1000, 2000, 4000, 10_000)

Call = Callable[[], object]


def measure_microseconds(*calls: Call) -> list[float]:
    """Return each call's median time. The calls alternate, so that noise affects them alike."""
    counts = [
        1 + int(ROUND_SECONDS / min(timeit.repeat(call, number=1, repeat=3))) for call in calls
    ]
    pairs = list(zip(calls, counts, strict=True))
    rounds = [[timeit.timeit(call, number=n) / n for call, n in pairs] for _ in range(ROUNDS)]
    return list(np.median(rounds, axis=0) * 1e6)


def create_frames(frame: pd.DataFrame) -> dict[str, Any]:
    return {"pandas": frame, "Polars": pl.from_pandas(frame), "Arrow": pa.table(frame)}


def tabulate_records() -> Iterator[list[str]]:
    """Flights have 17 numbers and 3 text categories. The CatBoost model has CTRs."""
    table = load_flights_table()[0].dropna().reset_index(drop=True)
    columns = []
    for library in LIBRARIES:
        model = load_cached(f"frames-{library}", partial(train, library))
        predictor, record = ts.compile(model), table.iloc[0].to_dict()
        record = {sys.intern(key): value for key, value in record.items()}
        row = np.array(predictor.encode(table[:1]).to_columns(), np.float64).T.copy()
        inputs = {"array row": row, "dict": record}
        for row_count in 1, 100, 10_000:
            frames = create_frames(table[:row_count].copy())
            inputs |= {f"{name} text, {row_count:,} rows": x for name, x in frames.items()}
        calls = {name: partial(predictor.predict_raw, x, 1) for name, x in inputs.items()}
        for row_count in 1, 100:
            x = with_categories(table[:row_count])
            calls[f"pandas categorical, {row_count} rows"] = partial(predictor.predict_raw, x, 1)
            library_call = partial(create_library_predict(library, model), x)
            np.testing.assert_array_equal(predictor.predict_raw(x), library_call())
            calls[f"the library, pandas categorical, {row_count} rows"] = library_call
        columns.append([f"{time:,.1f}" for time in measure_microseconds(*calls.values())])
    yield ["Input (µs per call)", *LIBRARIES]
    for name, *times in zip(calls, *columns, strict=True):
        yield [name.replace(" 1 rows", " 1 row"), *times]


def convert_and_score(score: Callable[[Array], object], frame: Any) -> object:
    """Score `frame` after its cheapest conversion to a matrix, which checks no column names."""
    if isinstance(frame, pa.Table):
        return score(frame.to_batches()[0].to_tensor(null_to_nan=True).to_numpy())
    if isinstance(frame, pl.DataFrame):
        return score(np.array([frame.row(0)], np.float32))
    return score(frame.to_numpy())


def tabulate_peers() -> Iterator[list[str]]:
    yield ["Model", "One-row frame", "treesmith (µs)", "Fastest peer", "Its time (µs)", "Ratio"]
    for workload in map(load_workload, WORKLOADS):
        predictor, scorers = ts.compile(workload.source), create_peer_scorers(workload)
        names = [feature.name for feature in predictor.signature.inputs.features]
        for kind, frame in create_frames(pd.DataFrame(workload.rows[:1], columns=names)).items():
            peer_calls = [partial(convert_and_score, score, frame) for score in scorers.values()]
            time, *times = measure_microseconds(partial(predictor.predict, frame, 1), *peer_calls)
            best, peer = min(zip(times, scorers, strict=True))
            yield [workload.name, kind, f"{time:.1f}", peer, f"{best:.1f}", f"{best / time:.1f}×"]


def tabulate_broadcast() -> Iterator[list[str]]:
    yield ["Model", "Ready matrix (µs)", "Half broadcast (µs)", "Ratio"]
    for workload in map(load_workload, WORKLOADS):
        names = [f"feature_{index}" for index in range(workload.rows.shape[1])]
        predictor = ts.compile(workload.source, feature_names=names)
        matrix = workload.rows[:CANDIDATES].copy()
        matrix[:, ::2] = matrix[0, ::2]
        x: dict[str, object] = dict(zip(names, matrix.T.copy(), strict=True))
        x |= zip(names[::2], matrix[0, ::2].tolist(), strict=True)
        np.testing.assert_array_equal(predictor.predict(x), predictor.predict(matrix))
        ready, broadcast = measure_microseconds(
            partial(predictor.predict, matrix, 1), partial(predictor.predict, x, 1)
        )
        yield [workload.name, f"{ready:.1f}", f"{broadcast:.1f}", f"{broadcast / ready:.2f}"]


def tabulate_threads() -> Iterator[list[str]]:
    yield ["Speed-up from a second thread", *(f"{count:,} rows" for count in THREAD_ROWS)]
    for workload in map(load_workload, WORKLOADS):
        predict, cells = ts.compile(workload.source).predict, []
        for rows in (workload.rows[:count] for count in THREAD_ROWS):
            one, two = measure_microseconds(partial(predict, rows, 1), partial(predict, rows, 2))
            cells.append(f"{one / two:.2f}×")
        yield [workload.name, *cells]


TABLES = {
    "records": tabulate_records,
    "peers": tabulate_peers,
    "broadcast": tabulate_broadcast,
    "threads": tabulate_threads,
}


def main(*names: str) -> None:
    for name in names or TABLES:
        print(format_markdown_table(list(TABLES[name]())), end="\n\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
