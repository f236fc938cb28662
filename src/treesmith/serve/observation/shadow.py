"""Scores answered requests with a model's shadow version, and counts the disagreements."""

import logging
from weakref import WeakSet

import numpy as np

from treesmith.errors import DataError
from treesmith.model.arrays import Array
from treesmith.runtime.predictor import Predictor
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.request import Rows
from treesmith.serve.observation.batches import Batch
from treesmith.serve.telemetry.metrics import DIFFERENCE_BOUNDS, Metrics, Offset, RowCounter
from treesmith.serve.telemetry.work_queue import WorkQueue

logger = logging.getLogger(__name__)

MAX_QUEUE_BYTES = 16 << 20


class ShadowScorer:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._reported: WeakSet[ServedModel] = WeakSet()
        self.queue = WorkQueue("shadow", self._compare_batches, MAX_QUEUE_BYTES)

    def enqueue_batch(self, batch: Batch, shadow: ServedModel) -> None:
        if self.queue.enqueue_item((batch, shadow), batch.size):
            self.queue.wake_thread()
        else:
            slot = shadow.metrics_slot
            self._metrics.count_rows(slot, RowCounter.SHADOW_DROPPED, batch.row_count)

    def _compare_batches(self, items: list[tuple[Batch, ServedModel]]) -> None:
        for batch, shadow in items:
            self._compare_batch(batch, shadow)

    def _compare_batch(self, batch: Batch, shadow: ServedModel) -> None:
        slot = shadow.metrics_slot
        try:
            parts = [
                _compare_rows(batch, shadow.predictor, *part) for part in batch.iterate_slices()
            ]
        except Exception as error:
            if len(batch.answers) > 1:  # Only the requests that it would refuse have failed.
                for request in batch.split_requests():
                    self._compare_batch(request, shadow)
                return
            self._metrics.count_rows(slot, RowCounter.SHADOW_FAILED, batch.row_count)
            self._report_failure(shadow, error)
            return
        for differences, disagreement_count in parts:
            self._metrics.count_rows(slot, RowCounter.SHADOW_DISAGREED, disagreement_count)
            self._metrics.count_values(slot + Offset.DIFFERENCES, DIFFERENCE_BOUNDS, differences)

    def _report_failure(self, shadow: ServedModel, error: Exception) -> None:
        """Log one failure per build, without the message, which can quote a request's values."""
        if shadow not in self._reported:
            self._reported.add(shadow)
            log_fields = {
                "model": shadow.name,
                "version": shadow.version,
                "error": type(error).__name__,
            }
            if column := getattr(error, "column", None):
                log_fields["feature"] = column
            logger.warning("shadow version cannot score a request", extra=log_fields)


@np.errstate(invalid="ignore", over="ignore")
def _compare_rows(batch: Batch, shadow: Predictor, rows: slice, x: Rows) -> tuple[Array, int]:
    """Return each row's largest absolute difference, and the number of rows that disagree."""
    primary, encoded = batch.model.predictor, shadow.encode(x)
    offset, shape = None if batch.offset is None else batch.offset[rows], (encoded.row_count, -1)
    served = batch.predictions[rows].reshape(shape)
    shadowed = shadow.predict(encoded, 1, offset).reshape(shape)
    if served.shape != shadowed.shape or primary.signature.labels != shadow.signature.labels:
        raise DataError("the versions have different outputs")
    is_equal = (served == shadowed) | (np.isnan(served) & np.isnan(shadowed))
    differences = np.where(is_equal, 0, np.abs(served.astype(np.float64) - shadowed)).max(axis=1)
    if primary.signature.labels:
        has_classes = primary.signature.classes and shadow.signature.classes
        predict = Predictor.predict_label if has_classes else Predictor.predict_class_index
        is_equal = predict(primary, x, 1, offset) == predict(shadow, encoded, 1, offset)
    return differences, encoded.row_count - int(is_equal.reshape(shape).all(axis=1).sum())
