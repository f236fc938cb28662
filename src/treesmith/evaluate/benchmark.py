"""Measures a Predictor's latency at several batch sizes, beside the source library's."""

import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from treesmith.errors import DataError
from treesmith.evaluate.samples import MAX_SAMPLE_ROWS, read_samples
from treesmith.importers.oracles import Oracle
from treesmith.io import ReadOptions
from treesmith.model.arrays import Array
from treesmith.runtime.predictor import Predictor
from treesmith.runtime.threading import count_allowed_cores

BATCH_SIZES = (1, 100, 10_000)
MAX_CELLS = 20_000_000
MAX_DISTINCT_BATCHES = 500
MIN_CALLS = 3


def get_row_count(predictor: Predictor) -> int:
    """Return the number of rows to benchmark on, which is also the largest batch size."""
    return max(min(BATCH_SIZES[-1], MAX_CELLS // len(predictor.signature.inputs.features)), 1)


def read_benchmark_rows(
    predictor: Predictor, path: str, read_options: ReadOptions
) -> tuple[Array, dict[int, str]]:
    """Return the file's first rows, repeated if there are too few, and the text of their hashes."""
    row_count, parts = get_row_count(predictor), []
    hashed_texts: dict[int, str] = {}
    sample_texts: dict[int, str] = {}
    samples = read_samples(predictor, path, read_options, sample_texts)
    for sample in islice(samples, math.ceil(row_count / MAX_SAMPLE_ROWS)):
        parts.append(sample.rows)
        hashed_texts |= sample_texts
    if not parts:
        raise DataError(f"{path} has no rows to time")
    return np.resize(np.concatenate(parts), (row_count, parts[0].shape[1])), hashed_texts


def measure_latencies(
    predictor: Predictor, oracle: Oracle | None, rows: Array, texts: dict[int, str], seconds: float
) -> Iterator[tuple[int, dict[str, Array]]]:
    """Yield each batch size, and the duration in seconds of every call by each scorer."""
    features = predictor.signature.inputs.features
    hashed = [index for index, feature in enumerate(features) if feature.kind == "hashed"]
    rows = oracle.clamp(rows) if oracle else rows
    predict = getattr(predictor, oracle.method_name if oracle else "predict_raw")
    if hashed:  # A caller passes text, not hashes.
        cells = rows.astype(object)
        for index in hashed:
            cells[:, index] = [texts.get(int(value), str(int(value))) for value in rows[:, index]]
    else:
        rows = cells = rows.astype(np.float32)
    for size in sorted({min(size, len(rows)) for size in BATCH_SIZES}):
        starts = range(0, len(rows) - size + 1, size)[:MAX_DISTINCT_BATCHES]
        batches = [cells[start : start + size] for start in starts]
        times = {"treesmith": _time_calls(lambda x: predict(x, 1), batches, seconds)}
        if size == BATCH_SIZES[-1] and (cores := count_allowed_cores()) > 1:
            predict_parallel = partial(predict, threads=cores)
            times[f"treesmith, {cores} threads"] = _time_calls(predict_parallel, batches, seconds)
        if oracle:
            prepared = [oracle.prepare(rows[start : start + size]) for start in starts]
            if oracle.takes_raw_input:
                times["treesmith, same input"] = _time_calls(
                    lambda x: predict(x, 1), prepared, seconds
                )
            times[oracle.title] = _time_calls(oracle.score, prepared, seconds)
        yield size, times


def _time_calls[T](score: Callable[[T], object], batches: list[T], seconds: float) -> Array:
    score(batches[-1])
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(durations) < MIN_CALLS or time.perf_counter() < deadline:
        batch = batches[len(durations) % len(batches)]
        start = time.perf_counter()
        score(batch)
        durations.append(time.perf_counter() - start)
    return np.array(durations)
