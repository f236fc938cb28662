"""Samples scored rows, buffers them, and writes them to the prediction log in its own thread."""

import io
import logging
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np
import polars as pl

from treesmith.model.arrays import Array
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.observation.batches import MAX_SLICE_CELLS, Batch
from treesmith.serve.observation.log_files import LogFiles
from treesmith.serve.observation.log_rows import build_log_rows
from treesmith.serve.settings import PredictionLogSettings
from treesmith.serve.telemetry.metrics import Metrics, RowCounter
from treesmith.serve.telemetry.work_queue import WorkQueue

logger = logging.getLogger(__name__)

MAX_QUEUE_BYTES = 32 << 20
MAX_BUFFER_BYTES = 8 << 20
MIN_FILES_PER_LIMIT = 8
"""Rotation deletes whole files, so a file holds at most this fraction of the size limit."""


class _Destination(NamedTuple):
    """Rows with equal destinations can share a file."""

    slot: int
    directories: tuple[str, str, str]
    is_exact: bool
    format: str
    dtypes: tuple[pl.DataType, ...]


@dataclass
class _Buffer:
    deadline: float
    frames: list[pl.DataFrame] = field(default_factory=list)


class PredictionLog:
    def __init__(self, settings: PredictionLogSettings, files: LogFiles, metrics: Metrics) -> None:
        self._settings, self._files, self._metrics = settings, files, metrics
        self._random = np.random.default_rng()
        self._buffers: dict[_Destination, _Buffer] = {}
        self._buffered_bytes = 0
        self._max_file_bytes = files.max_bytes // MIN_FILES_PER_LIMIT
        self._is_closing = self._is_failing = self._has_replaced_format = False
        self.queue = WorkQueue("prediction-log", self._log_batches, MAX_QUEUE_BYTES)

    def count_abandoned(self, slots: Iterable[int]) -> None:
        """Count as lost the rows that this worker's killed predecessor had not yet written."""
        outcomes = [
            RowCounter.UNOBSERVED,
            RowCounter.LOG_UNSAMPLED,
            RowCounter.LOG_DROPPED,
            RowCounter.LOG_FAILED,
            RowCounter.LOG_WRITTEN,
        ]
        for slot in slots:
            counts = self._metrics.get_shard_row_counts(slot)
            lost_count = counts[RowCounter.SCORED] - counts[outcomes].sum()
            self._metrics.count_rows(slot, RowCounter.LOG_FAILED, max(0.0, float(lost_count)))

    def count_unobserved(self, slot: int, row_count: int) -> None:
        self._metrics.count_rows(slot, RowCounter.LOG_SKIPPED, row_count * self._settings.sample)

    def enqueue_batch(self, batch: Batch) -> None:
        slot = batch.model.metrics_slot
        indices = np.flatnonzero(self._random.random(batch.row_count) < self._settings.sample)
        self._metrics.count_rows(slot, RowCounter.LOG_UNSAMPLED, batch.row_count - len(indices))
        if not len(indices):
            return
        if self.queue.enqueue_item((batch, indices), batch.size):
            self.queue.wake_thread()
        else:
            self._metrics.count_rows(slot, RowCounter.LOG_DROPPED, len(indices))

    def close(self) -> None:
        self._is_closing = True
        self.queue.flush()

    def _log_batches(self, items: list[tuple[Batch, Array]]) -> None:
        for batch, indices in items:
            slice_length = MAX_SLICE_CELLS // batch.model.feature_count + 1
            for start in range(0, len(indices), slice_length):
                self._buffer_rows(batch, indices[start : start + slice_length])
                if self._buffered_bytes > MAX_BUFFER_BYTES:
                    self._write_buffers(math.inf)
        self._write_buffers(math.inf if self._is_closing else time.monotonic())

    def _buffer_rows(self, batch: Batch, indices: Array) -> None:
        model = batch.model
        try:
            rows = build_log_rows(batch, indices)
        except Exception as error:
            if len(batch.answers) == 1:
                self._report_loss(model.metrics_slot, len(indices), type(error).__name__)
                return
            start = 0
            for request in batch.split_requests():
                request_indices = indices[
                    (indices >= start) & (indices < start + request.row_count)
                ]
                if len(request_indices):
                    self._buffer_rows(request, request_indices - start)
                start += request.row_count
            return
        file_format = self._select_format(model, rows.needs_float32)
        for is_exact in np.unique(rows.is_exact).tolist():
            frame = rows.frame.filter(rows.is_exact == is_exact)
            build = model.build_id + "-offset" * (batch.offset is not None)
            directories = (model.name, model.version, build + "-inexact" * (not is_exact))
            key = _Destination(
                model.metrics_slot, directories, is_exact, file_format, (*frame.dtypes,)
            )
            deadline = time.monotonic() + self._settings.flush_seconds
            self._buffers.setdefault(key, _Buffer(deadline)).frames.append(frame)
            self._buffered_bytes += _estimate_bytes(frame)

    def _select_format(self, model: ServedModel, needs_float32: bool) -> str:
        if not needs_float32 or self._settings.format == "parquet":
            return self._settings.format
        if not self._has_replaced_format:
            self._has_replaced_format = True
            message = "a pipeline's float32 rows are logged as Parquet, since JSON has no float32"
            logger.warning(message, extra={"model": model.name})
        return "parquet"

    def _write_buffers(self, deadline: float) -> None:
        for key in [key for key, buffer in self._buffers.items() if buffer.deadline <= deadline]:
            frames = self._buffers.pop(key).frames
            self._buffered_bytes -= sum(map(_estimate_bytes, frames))
            self._write_frame(key, pl.concat(frames, rechunk=True))

    def _write_frame(self, key: _Destination, frame: pl.DataFrame) -> None:
        content = _encode_parquet(frame) if key.format == "parquet" else _encode_json_lines(frame)
        if len(content) > self._max_file_bytes and frame.height > 1:
            part_count = 2 * len(content) // self._max_file_bytes
            for part in frame.iter_slices(math.ceil(frame.height / part_count)):
                self._write_frame(key, part)
            return
        try:
            self._files.write_file(key.directories, key.format, content)
        except OSError as error:
            self._report_loss(key.slot, frame.height, error.strerror)
            return
        self._metrics.count_rows(key.slot, RowCounter.LOG_WRITTEN, frame.height)
        if not key.is_exact:
            self._metrics.count_rows(key.slot, RowCounter.LOG_INEXACT, frame.height)
        if self._is_failing:
            self._is_failing = False
            logger.info("prediction log resumed")

    def _report_loss(self, slot: int, row_count: int, cause: str | None) -> None:
        self._metrics.count_rows(slot, RowCounter.LOG_FAILED, row_count)
        if not self._is_failing:
            self._is_failing = True
            logger.error("prediction log is losing rows", extra={"error": cause})


def _estimate_bytes(frame: pl.DataFrame) -> int:
    return int(frame.estimated_size()) + 256 * frame.width


def _encode_parquet(frame: pl.DataFrame) -> bytes:
    frame.write_parquet(stream := io.BytesIO())
    return stream.getvalue()


def _encode_json_lines(frame: pl.DataFrame) -> bytes:
    """Widen float32, so that it parses to the same number. JSON has infinity only as text."""
    frame = frame.cast({pl.Float32: pl.Float64})
    if not any(column.dtype.is_float() and column.is_infinite().any() for column in frame):
        return frame.write_ndjson().encode()
    texts: dict[object, str] = {math.inf: "Infinity", -math.inf: "-Infinity"}
    rows = frame.iter_rows(named=True)
    records = [{name: texts.get(value, value) for name, value in row.items()} for row in rows]
    return msgspec.json.Encoder().encode_lines(records)
