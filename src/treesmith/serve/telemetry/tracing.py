"""OpenTelemetry spans for inference calls. They are built after the reply, in a thread."""

import os
import sys
import time
from typing import NamedTuple

from grpc import StatusCode
from opentelemetry.sdk.resources import (
    SERVICE_NAME,
    SERVICE_VERSION,
    OTELResourceDetector,
    Resource,
)
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.trace import SpanKind
from opentelemetry.trace import StatusCode as SpanStatus
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from treesmith.serve.inference.model_key import ModelKey
from treesmith.serve.telemetry.metrics import Metrics
from treesmith.serve.telemetry.work_queue import WorkQueue
from treesmith.version import __version__

MAX_QUEUED_CALLS = 1024
"""Per interval of the queue. This caps the share of the worker's time that spans can take."""
MAX_TEXT_LENGTH = 256


class _Call(NamedTuple):
    traceparent: str
    start_time: float
    end_time: float
    key: ModelKey | None
    request_id: str
    code: StatusCode
    row_count: int
    model_seconds: float


class Tracer:
    """The SDK reads the variables for the sampler, the resource, batching and the exporters."""

    def __init__(self, exporter_names: tuple[str, ...], metrics: Metrics) -> None:
        defaults = {SERVICE_NAME: "treesmith", SERVICE_VERSION: __version__}
        resource = Resource.create(defaults).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for name in exporter_names:
            self._provider.add_span_processor(BatchSpanProcessor(_create_exporter(name)))
        self._tracer = self._provider.get_tracer("treesmith.serve", __version__)
        self._metrics, self._propagator = metrics, TraceContextTextMapPropagator()
        self._skips_unsampled = os.environ.get("OTEL_TRACES_SAMPLER", "parentbased_").startswith(
            "parentbased_"
        )
        self.queue = WorkQueue("tracer", self._create_spans, MAX_QUEUED_CALLS)

    def record_call(
        self,
        traceparent: str,
        start_time: float,
        key: ModelKey | None,
        request_id: str,
        code: StatusCode = StatusCode.OK,
        row_count: int = 0,
        model_seconds: float = 0.0,
    ) -> None:
        """Queue the span of a call that began at the `perf_counter` time `start_time`."""
        if self._skips_unsampled and _is_unsampled(traceparent):
            return
        texts = traceparent[:MAX_TEXT_LENGTH], request_id[:MAX_TEXT_LENGTH]
        end_time = time.perf_counter()
        call = _Call(texts[0], start_time, end_time, key, texts[1], code, row_count, model_seconds)
        if not self.queue.enqueue_item(call, 1):
            self._metrics.count_event("span_dropped")

    def close(self) -> None:
        self.queue.flush()
        self._provider.shutdown()

    def _create_spans(self, calls: list[_Call]) -> None:
        origin_ns = time.time_ns() - time.perf_counter_ns()
        for call in calls:
            span = self._tracer.start_span(
                f"infer {call.key.name}" if call.key else "infer",
                self._propagator.extract({"traceparent": call.traceparent}),
                SpanKind.SERVER,
                start_time=origin_ns + int(call.start_time * 1e9),
            )
            if span.is_recording():
                span.set_attributes(_build_attributes(call))
                if call.code is not StatusCode.OK:
                    span.set_status(SpanStatus.ERROR)
                span.end(origin_ns + int(call.end_time * 1e9))


def _is_unsampled(traceparent: str) -> bool:
    """Whether the caller's trace flags say that it does not record this trace."""
    return len(traceparent) == 55 and traceparent.endswith(("-00", "-02"))


def _build_attributes(call: _Call) -> dict[str, str | float]:
    """An error's message is left out, since it can quote the request's values."""
    attributes: dict[str, str | float] = {}
    if call.key:
        attributes["treesmith.model.name"], attributes["treesmith.model.version"] = call.key
    if call.request_id:
        attributes["treesmith.request.id"] = call.request_id
    if call.code is StatusCode.OK:
        attributes["treesmith.request.rows"] = call.row_count
        attributes["treesmith.model.seconds"] = call.model_seconds
    else:
        attributes["error.type"] = call.code.name
    return attributes


def _create_exporter(name: str) -> SpanExporter:
    if name == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as grpc_exporter

        return grpc_exporter.OTLPSpanExporter()
    if name == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as http_exporter

        return http_exporter.OTLPSpanExporter()
    # Standard output is the supervisor's pipe.
    return ConsoleSpanExporter(out=sys.stderr, formatter=lambda span: span.to_json(None) + "\n")
