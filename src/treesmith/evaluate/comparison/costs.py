"""Measures a model's latency and size."""

import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from treesmith import api
from treesmith.errors import TreesmithError
from treesmith.evaluate.loaded_model import LoadedModel
from treesmith.exporters.edge import flash_bytes
from treesmith.model.arrays import Array

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

BATCH_SIZE = 4096
SINGLE_ROW_SAMPLE_SIZE = 256
MIN_TIMING_SECONDS = 0.03
MIN_CALL_COUNT = 3


@dataclass(frozen=True)
class Cost:
    compiled: bool
    """False for a model that treesmith cannot compile, which is timed in its own library."""
    latency: float
    """Microseconds for a single row, called from Python."""
    batch_latency: float
    """Microseconds per row in a batch; on one thread, if the model is compiled."""
    library_bytes: int | None = None
    flash_bytes: int | None = None
    """An upper bound for `treesmith export --to c`; None if the model cannot be exported."""


def measure_compiled_cost(model: LoadedModel, columns: list[Array]) -> Cost:
    predictor, batch = model.predictor, [column[:BATCH_SIZE] for column in columns]
    library_size, flash_size = len(predictor.library.content), None
    if model.ensemble:
        with tempfile.TemporaryDirectory() as directory:
            api.compile(model.ensemble, path := Path(directory, "model.so"))
            library_size = path.stat().st_size
        with suppress(TreesmithError):
            flash_size = flash_bytes(model.ensemble)
    # A missing category is -1 in an integer column, and NaN in a row of floats.
    float_columns = [
        np.where(column < 0, np.nan, column)
        if column.dtype.kind == "i" and feature.kind != "hashed"
        else column
        for feature, column in zip(predictor.signature.inputs.features, batch, strict=True)
    ]
    rows = cycle(np.column_stack(float_columns)[:SINGLE_ROW_SAMPLE_SIZE].astype(np.float64))
    latency = _time_call(lambda: predictor.predict(next(rows), 1))
    batch_time = _time_call(partial(predictor.predict, model.wrap_columns(batch), 1))
    return Cost(True, latency, batch_time / len(batch[0]), library_size, flash_size)


def measure_estimator_cost(estimator: BaseEstimator, x: object, row_count: int) -> Cost:
    from sklearn.utils import _safe_indexing

    batch_size = min(row_count, BATCH_SIZE)
    latency, batch_time = (
        _time_call(partial(estimator.predict, _safe_indexing(x, np.arange(size))))
        for size in (1, batch_size)
    )
    return Cost(False, latency, batch_time / batch_size)


def _time_call(function: Callable[[], object]) -> float:
    """Return the median duration in microseconds, which is robust to background load."""
    durations: list[float] = []
    deadline = time.perf_counter() + MIN_TIMING_SECONDS
    while (start := time.perf_counter()) < deadline or len(durations) < MIN_CALL_COUNT:
        function()
        durations.append(time.perf_counter() - start)
    return 1e6 * statistics.median(durations)
