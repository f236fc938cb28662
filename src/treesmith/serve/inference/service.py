"""The request handler that all transports share."""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine
from time import perf_counter
from typing import TYPE_CHECKING, TypeVar

from grpc import StatusCode

from treesmith.errors import TreesmithError
from treesmith.model.arrays import Array
from treesmith.serve.inference.admission import AdmissionController
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.model_key import ModelKey
from treesmith.serve.inference.registry import ModelRegistry
from treesmith.serve.inference.request import Decoded, ValidatedRequest
from treesmith.serve.inference.tensor_request import TensorRequest
from treesmith.serve.observation.batches import Answer
from treesmith.serve.observation.observer import ANSWER_OVERHEAD_BYTES, Observer
from treesmith.serve.protocol.errors import (
    ClientDisconnectedError,
    InvalidRequestError,
    MessageTooLargeError,
    RequestError,
)
from treesmith.serve.settings import Settings
from treesmith.serve.telemetry.memory import MemoryMonitor
from treesmith.serve.telemetry.metrics import NO_MODEL, Metrics
from treesmith.version import __version__

if TYPE_CHECKING:
    from treesmith.serve.telemetry.tracing import Tracer

logger = logging.getLogger(__name__)

_EXTENSIONS = ["binary_tensor_data", "model_configuration", "model_repository", "statistics"]
SERVER_METADATA = {"name": "treesmith", "version": __version__, "extensions": _EXTENSIONS}

T = TypeVar("T")
Deferred = Coroutine[object, None, T]
RawEncoder = Callable[..., bytes]
CachedHeader = tuple[str, str, dict[ServedModel, tuple[TensorRequest, RawEncoder]]]
"""A header's model name and version, and each selected model's request and response encoder."""


class Service:
    def __init__(
        self,
        settings: Settings,
        metrics: Metrics,
        registry: ModelRegistry,
        observer: Observer | None = None,
        tracer: Tracer | None = None,
    ) -> None:
        self.settings, self.metrics, self.registry = settings, metrics, registry
        self.observer, self.tracer = observer or Observer(metrics), tracer
        self.observer.shadows = registry.shadows
        self.admission = AdmissionController(settings.max_pending_bytes)
        self.memory_monitor = MemoryMonitor(registry.memory_bytes)
        self.draining = asyncio.Event()
        self.is_tracing = tracer is not None
        self.header_cache: dict[bytes, CachedHeader] = {}
        """Keyed by serialized request header. A registry change clears it."""

    def set_registry(self, registry: ModelRegistry) -> None:
        self.registry, self.observer.shadows = registry, registry.shadows
        self.memory_monitor.model_bytes = registry.memory_bytes
        self.header_cache.clear()

    @property
    def is_ready(self) -> bool:
        return bool(self.registry.defaults) and not self.draining.is_set()

    def select_model(self, name: str, version: str, request_id: str) -> ServedModel:
        """Return the model version that answers one inference request."""
        return self.registry.select_model(name, version, request_id)

    def infer(
        self,
        request: ValidatedRequest,
        size: int,
        decode: Callable[[], Decoded],
        encode: Callable[[list[Array]], T],
        start_time: float,
        request_id: str,
        traceparent: str,
    ) -> T | Deferred[T]:
        """Run a request of `size` bytes: inline if it is small, otherwise in a thread pool.

        `decode` is a function, so that a large request is also decoded in the pool.
        """
        if size > request.max_inline_bytes:
            return self._infer_in_pool(
                request, size, decode, encode, start_time, request_id, traceparent
            )
        try:
            x, offset = decode()
            model_start_time = perf_counter()
            results = request.run(x, offset, 1)
            model_seconds = perf_counter() - model_start_time
            reply = encode(results)
        except Exception as error:
            _attach_call(error, request, start_time, request_id)
            raise
        size += ANSWER_OVERHEAD_BYTES
        answer = request, x, offset, results, request_id, start_time, size
        self._record_answer(answer, model_seconds, traceparent)
        return reply

    async def _infer_in_pool(
        self,
        request: ValidatedRequest,
        size: int,
        decode: Callable[[], Decoded],
        encode: Callable[[list[Array]], T],
        start_time: float,
        request_id: str,
        traceparent: str,
    ) -> T:
        max_bytes = self.settings.max_message_bytes

        def run_model(cancelled: threading.Event) -> tuple[T, Answer, float]:
            x, offset = decode()
            if request.reply_bytes > max_bytes:
                raise MessageTooLargeError("reply", max_bytes)
            model_start_time = perf_counter()
            results = request.run_in_chunks(x, offset, self.settings.threads, cancelled)
            model_seconds = perf_counter() - model_start_time
            answer_size = size + ANSWER_OVERHEAD_BYTES
            answer = request, x, offset, results, request_id, start_time, answer_size
            return encode(results), answer, model_seconds

        try:
            # A one-byte varint decodes to at most 8 bytes; a larger shape is rejected later.
            decoded_bytes = min(request.decoded_bytes, 8 * size)
            size = max(size, decoded_bytes) + min(request.reply_bytes, max_bytes)
            job = self.admission.run_job(run_model, size, request.estimated_seconds)
            reply, answer, model_seconds = await job
        except asyncio.CancelledError:
            cancellation = ClientDisconnectedError()
            _attach_call(cancellation, request, start_time, request_id)
            self.report_error(cancellation, traceparent)
            raise
        except Exception as error:
            _attach_call(error, request, start_time, request_id)
            raise
        self._record_answer(answer, model_seconds, traceparent)
        self.observer.queue.wake_thread()  # Its memory is no longer within the admission budget.
        return reply

    def _record_answer(self, answer: Answer, model_seconds: float, traceparent: str) -> None:
        """Count a successful call, and queue it for everything that can wait."""
        request, _, _, _, request_id, start_time, size = answer
        model, row_count = request.model, request.row_count
        self.metrics.count_success(model.metrics_slot, row_count, model_seconds, start_time)
        if not self.observer.queue.enqueue_item(answer, size):
            self.observer.count_unobserved(request)
        if self.tracer:
            key = ModelKey(model.name, model.version)
            self.tracer.record_call(
                traceparent, start_time, key, request_id, StatusCode.OK, row_count, model_seconds
            )

    async def collect_metrics(self) -> bytes:
        """Return the metrics of all workers, which include all that this one has answered."""
        from treesmith.serve.telemetry.prometheus import render_metrics

        await asyncio.to_thread(self.observer.queue.flush)
        has_log = self.observer.prediction_log is not None
        return await asyncio.to_thread(render_metrics, self.metrics, self.registry, has_log)

    def report_error(self, error: Exception, traceparent: str = "") -> RequestError:
        """Count a failure and convert it to the client's error. Call this once per failure."""
        if isinstance(error, RequestError):
            request_error = RequestError(error.code, error.message)
        elif isinstance(error, TreesmithError):
            request_error = InvalidRequestError(str(error))
        else:
            logger.error("request failed", exc_info=error)
            request_error = RequestError(StatusCode.INTERNAL, "the server failed; its log says why")
        slot = getattr(error, "metrics_slot", NO_MODEL)
        self.metrics.count_failure(slot, request_error.code)
        if self.tracer and (traceparent or slot != NO_MODEL):
            start_time, request_id = getattr(error, "call", (perf_counter(), ""))
            key = self.registry.metrics_slots.get(slot)
            self.tracer.record_call(traceparent, start_time, key, request_id, request_error.code)
        return request_error


def attach_metrics_slot(error: Exception, slot: int) -> None:
    """Record the model whose metrics count this failure."""
    vars(error)["metrics_slot"] = slot


def _attach_call(
    error: Exception, request: ValidatedRequest, start_time: float, request_id: str
) -> None:
    attach_metrics_slot(error, request.model.metrics_slot)
    vars(error)["call"] = start_time, request_id
