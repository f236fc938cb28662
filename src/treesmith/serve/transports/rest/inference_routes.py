"""The endpoints that score: `/infer`, `/records` and MLflow's `/invocations`."""

from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Protocol

from starlette.requests import Request
from starlette.responses import Response

from treesmith.errors import DataError
from treesmith.formatting import escape_surrogates
from treesmith.model.arrays import Array
from treesmith.serve.inference.admission import INLINE_MAX_BYTES
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.request import Decode, ValidatedRequest
from treesmith.serve.inference.service import Service, attach_metrics_slot
from treesmith.serve.protocol.errors import InvalidRequestError, RequestError
from treesmith.serve.transports.rest.mlflow_body import MlflowBody
from treesmith.serve.transports.rest.records_body import RecordsBody
from treesmith.serve.transports.rest.requests import get_model_key, read_body, wait_while_connected
from treesmith.serve.transports.rest.tensor_body import TensorBody, parse_json_length

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"
TENSOR_MEMORY_FACTOR = 6
"""The memory reserved per byte of JSON, for the text, its array and its response."""
RECORD_MEMORY_FACTOR = 10
"""The same for rows, which are parsed to Python objects."""
CSV_MEMORY_FACTOR = 20


class _Body(Protocol):
    @property
    def request_id(self) -> str | None: ...

    def validate(self, model: ServedModel) -> tuple[ValidatedRequest, Decode]: ...

    def encode_response(
        self, request: ValidatedRequest, results: list[Array]
    ) -> tuple[memoryview, int | None]:
        """Return the response body and, if raw tensors follow its JSON, the JSON's length."""


async def handle_tensors(service: Service, request: Request) -> Response:
    content = await read_body(service, request)
    start_time = perf_counter()
    json_length = parse_json_length(request.headers.get(JSON_LENGTH_HEADER), len(content))
    size = len(content) + json_length * (TENSOR_MEMORY_FACTOR - 1)
    body = await _parse_body(service, request, size, partial(TensorBody, content, json_length))
    del content  # The body releases it before the model runs.
    return await _score_body(service, request, body, size, start_time, get_model_key(request))


async def handle_records(service: Service, request: Request) -> Response:
    content = await read_body(service, request)
    start_time, size = perf_counter(), _estimate_size(service, content, RECORD_MEMORY_FACTOR)
    body = await _parse_body(service, request, size, partial(RecordsBody, content))
    return await _score_body(service, request, body, size, start_time, get_model_key(request))


async def handle_invocations(service: Service, request: Request) -> Response:
    name, version = get_model_key(request) if request.path_params else _get_only_model(service)
    content = await read_body(service, request)
    start_time = perf_counter()
    media_type, _, parameters = request.headers.get("content-type", "").lower().partition(";")
    if media_type.strip() != "text/csv":
        size = _estimate_size(service, content, RECORD_MEMORY_FACTOR)
        body = await _parse_body(service, request, size, partial(MlflowBody.from_json, content))
        return await _score_body(service, request, body, size, start_time, (name, version))
    if "charset" in parameters and "utf-8" not in parameters:
        raise InvalidRequestError(f"the content type has {parameters!r:.60}; send CSV as UTF-8")
    # A CSV cell's type depends on the model, so the version is selected before parsing.
    model = service.select_model(name, version, request.headers.get("x-request-id", ""))
    size = max(_estimate_size(service, content, CSV_MEMORY_FACTOR), INLINE_MAX_BYTES)
    try:
        parse = partial(MlflowBody.from_csv, content, model=model)
        body = await _parse_body(service, request, size, parse)
    except (RequestError, DataError) as error:
        attach_metrics_slot(error, model.metrics_slot)
        raise
    return await _score_body(service, request, body, size, start_time, model)


def _get_only_model(service: Service) -> tuple[str, str]:
    if len(names := list(service.registry.models)) != 1:
        raise InvalidRequestError(
            f"the server has the models {names}; name one, as in /v2/models/NAME/invocations"
        )
    return names[0], ""


def _estimate_size(service: Service, content: bytes | bytearray, factor: int) -> int:
    """Parsing stops once its objects exceed the message limit."""
    return min(len(content) * factor, len(content) + service.settings.max_message_bytes)


async def _parse_body[T](
    service: Service, request: Request, size: int, parse: Callable[[int], T]
) -> T:
    """Call `parse` with the message limit: in a thread pool, if `size` bytes are too many."""
    max_bytes = service.settings.max_message_bytes
    if size < INLINE_MAX_BYTES:
        return parse(max_bytes)
    job = service.admission.run_job(lambda _: parse(max_bytes), size)
    return await wait_while_connected(request, job)


async def _score_body(
    service: Service,
    request: Request,
    body: _Body,
    size: int,
    start_time: float,
    target: ServedModel | tuple[str, str],
) -> Response:
    """`target` is the selected model, or the name and version to select one by."""
    request_id = escape_surrogates(body.request_id or request.headers.get("x-request-id", ""))
    model = service.select_model(*target, request_id) if isinstance(target, tuple) else target
    try:
        validated, decode = body.validate(model)
    except (RequestError, DataError) as error:
        attach_metrics_slot(error, model.metrics_slot)
        raise
    encode = partial(body.encode_response, validated)
    traceparent = request.headers.get("traceparent", "") if service.is_tracing else ""
    reply = service.infer(validated, size, decode, encode, start_time, request_id, traceparent)
    if not isinstance(reply, tuple):
        reply = await wait_while_connected(request, reply)
    content, json_length = reply
    if json_length is None:
        return Response(content, media_type="application/json")
    headers = {JSON_LENGTH_HEADER: str(json_length)}
    return Response(content, headers=headers, media_type="application/octet-stream")
