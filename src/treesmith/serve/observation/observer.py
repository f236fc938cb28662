"""Aggregates answered requests in a background thread, and feeds the shadow and the log."""

import logging
from functools import reduce
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.request import ValidatedRequest
from treesmith.serve.observation.batches import Answer, Batch, merge_answers
from treesmith.serve.observation.features import FeatureCounter
from treesmith.serve.observation.shadow import ShadowScorer
from treesmith.serve.telemetry.metrics import Metrics, Offset, RowCounter, get_score_bounds
from treesmith.serve.telemetry.work_queue import WorkQueue

if TYPE_CHECKING:
    from treesmith.serve.observation.prediction_log import PredictionLog

logger = logging.getLogger(__name__)

MAX_QUEUE_BYTES = 32 << 20
ANSWER_OVERHEAD_BYTES = 1024
"""The approximate size of the Python objects that a queued answer keeps alive."""


class Observer:
    """The request handler adds each `Answer` to `queue`, or else calls `count_unobserved`."""

    def __init__(self, metrics: Metrics, prediction_log: PredictionLog | None = None) -> None:
        self.shadows: dict[str, ServedModel] = {}
        self.prediction_log = prediction_log
        self.queue = WorkQueue("observer", self._observe_answers, MAX_QUEUE_BYTES)
        self._metrics, self.shadow_scorer = metrics, ShadowScorer(metrics)
        self._counters: WeakKeyDictionary[ServedModel, FeatureCounter] = WeakKeyDictionary()
        self._reported: WeakSet[ServedModel] = WeakSet()

    def start(self) -> None:
        self.queue.start()
        self.shadow_scorer.queue.start()
        if self.prediction_log:
            self.prediction_log.queue.start()

    def close(self) -> None:
        """Finish the metrics and the log. Pending shadow comparisons are abandoned."""
        self.queue.flush()
        if self.prediction_log:
            self.prediction_log.close()

    def count_unobserved(self, request: ValidatedRequest) -> None:
        model, row_count = request.model, request.row_count
        self._metrics.count_rows(model.metrics_slot, RowCounter.UNOBSERVED, row_count)
        if shadow := self._get_shadow(model):
            self._metrics.count_rows(shadow.metrics_slot, RowCounter.SHADOW_SKIPPED, row_count)
        if self.prediction_log:
            self.prediction_log.count_unobserved(model.metrics_slot, row_count)

    def _get_shadow(self, model: ServedModel) -> ServedModel | None:
        shadow = self.shadows.get(model.name)
        return shadow if shadow and shadow.version != model.version else None

    def _observe_answers(self, answers: list[Answer]) -> None:
        for batch in merge_answers(answers):
            self._count_values(batch)
            if shadow := self._get_shadow(batch.model):
                self.shadow_scorer.enqueue_batch(batch, shadow)
            if self.prediction_log:
                self.prediction_log.enqueue_batch(batch)

    def _count_values(self, batch: Batch) -> None:
        model = batch.model
        slot, signature = model.metrics_slot, model.signature
        try:
            if model not in self._counters:
                hash_texts = model.predictor.library.hash_texts
                self._counters[model] = FeatureCounter(signature.inputs, hash_texts)
            counter, scores = self._counters[model], batch.predictions
            counts = reduce(np.add, (counter.count_values(x) for _, x in batch.iterate_slices()))
        except Exception as error:
            if len(batch.answers) > 1:
                for request in batch.split_requests():
                    self._count_values(request)
                return
            self._metrics.count_rows(slot, RowCounter.OBSERVATION_FAILED, batch.row_count)
            if model not in self._reported:
                self._reported.add(model)
                log_fields = {"model": model.name, "error": type(error).__name__}
                logger.error("request could not be observed", extra=log_fields)
            return
        if signature.labels == 1 and scores.ndim == 2:
            scores = scores.max(axis=1)
        self._metrics.count_features(slot, counts)
        self._metrics.count_values(
            slot + Offset.SCORES, get_score_bounds(signature), scores.ravel()
        )
