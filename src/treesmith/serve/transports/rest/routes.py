"""The ASGI application."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from grpc import StatusCode
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from treesmith.serve.inference.admission import INLINE_MAX_BYTES
from treesmith.serve.inference.metadata import describe_features
from treesmith.serve.inference.service import SERVER_METADATA, Service
from treesmith.serve.inference.statistics import collect_statistics
from treesmith.serve.protocol.errors import (
    InvalidRequestError,
    MessageTooLargeError,
)
from treesmith.serve.protocol.messages import PROTO_FILE
from treesmith.serve.transports.rest.inference_routes import (
    handle_invocations,
    handle_records,
    handle_tensors,
)
from treesmith.serve.transports.rest.json_parser import parse_json
from treesmith.serve.transports.rest.openapi import build_document
from treesmith.serve.transports.rest.requests import get_model_key, read_body

_MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")
_MLFLOW_PROBE_PATHS = ("/ping", "/health")
_HTTP_STATUS = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.NOT_FOUND: 404,
    StatusCode.DEADLINE_EXCEEDED: 408,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.CANCELLED: 499,
}

Endpoint = Callable[[Request], Response | Awaitable[Response]]


def create_application(service: Service) -> Starlette:
    def add_route(path: str, endpoint: Endpoint, method: str = "GET") -> None:
        is_public = path.startswith("/v2/health/") or path in _MLFLOW_PROBE_PATHS

        async def handle_request(request: Request) -> Response:
            try:
                if not is_public:
                    authorization = request.headers.get("authorization", "")
                    service.settings.security.check_token(authorization.encode("latin-1"))
                response = endpoint(request)
                return response if isinstance(response, Response) else await response
            except Exception as error:
                return _build_error_response(service, request, error)

        routes.append(Route(path, handle_request, methods=[method]))

    routes: list[Route] = []  # Matched in order, so inference comes first.
    for path in _MODEL_PATHS:
        add_route(f"{path}/records", partial(handle_records, service), "POST")
        add_route(f"{path}/infer", partial(handle_tensors, service), "POST")
    for path in ("", *_MODEL_PATHS):
        add_route(f"{path}/invocations", partial(handle_invocations, service), "POST")
    add_route("/v2/models/stats", partial(_get_all_statistics, service))
    for path in _MODEL_PATHS:
        add_route(path, partial(_get_model_metadata, service))
        add_route(f"{path}/ready", partial(_get_readiness, service))
        add_route(f"{path}/config", partial(_get_model_config, service))
        add_route(f"{path}/stats", partial(_get_statistics, service))
    for path in ("", "/v2/models/{name}"):
        add_route(f"{path}/openapi.json", partial(_get_openapi, service))
    add_route("/v2/health/live", lambda _: JSONResponse({"live": True}))
    for path in ("/v2/health/ready", *_MLFLOW_PROBE_PATHS):
        add_route(path, partial(_get_readiness, service))
    add_route("/v2", lambda _: JSONResponse(SERVER_METADATA))
    add_route("/v2/repository/index", partial(_get_index, service), "POST")
    add_route("/inference.proto", lambda _: PlainTextResponse(PROTO_FILE.read_bytes()))
    add_route("/metrics", partial(_get_metrics, service))
    return Starlette(routes=routes, exception_handlers={HTTPException: _handle_http_exception})


def _build_error_response(service: Service, request: Request, error: Exception) -> Response:
    request_error = service.report_error(error, request.headers.get("traceparent", ""))
    is_too_large = isinstance(error, MessageTooLargeError)
    status = 413 if is_too_large else _HTTP_STATUS.get(request_error.code, 500)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return JSONResponse({"error": request_error.message}, status, headers)


def _handle_http_exception(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


def _get_readiness(service: Service, request: Request) -> Response:
    body: dict[str, object] = {}
    if request.path_params:
        body["name"] = service.registry.get_model(*get_model_key(request)).name
    return JSONResponse(body | {"ready": service.is_ready}, 200 if service.is_ready else 503)


def _get_model_metadata(service: Service, request: Request) -> Response:
    categories = request.query_params.get("categories", "false").lower()
    if categories not in ("true", "false", "1", "0"):
        raise InvalidRequestError(f"`categories` is {categories!r:.60}; send true or false")
    name, version = get_model_key(request)
    inputs = service.registry.get_model(name, version).signature.inputs
    features = {"features": describe_features(inputs, categories in ("true", "1"))}
    content = msgspec.json.encode(service.registry.get_metadata(name, version) | features)
    return Response(content, media_type="application/json")


def _get_all_statistics(service: Service, request: Request) -> Response:
    """Triton's path for all models is also the metadata path of a model called `stats`."""
    if "stats" in service.registry.models:
        request.scope["path_params"] = {"name": "stats"}
        return _get_model_metadata(service, request)
    return _get_statistics(service, request)


def _get_model_config(service: Service, request: Request) -> Response:
    return JSONResponse(service.registry.get_config(*get_model_key(request)))


async def _get_index(service: Service, request: Request) -> Response:
    try:
        content = await read_body(service, request)
        if len(content) > INLINE_MAX_BYTES:
            raise ValueError(f"it is longer than {INLINE_MAX_BYTES} bytes")
        index_request = msgspec.convert(parse_json(content or b"{}"), _IndexRequest)
    except ValueError as error:
        raise InvalidRequestError(
            f'the body must be empty, or JSON like {{"ready": true}}: {error}'
        ) from None
    return JSONResponse(service.registry.get_index(index_request.ready))


class _IndexRequest(msgspec.Struct):
    ready: bool = False


async def _get_metrics(service: Service, request: Request) -> Response:
    return Response(await service.collect_metrics(), media_type="text/plain; version=0.0.4")


def _get_statistics(service: Service, request: Request) -> Response:
    return JSONResponse(collect_statistics(service, *get_model_key(request)))


def _get_openapi(service: Service, request: Request) -> Response:
    registry, (name, _) = service.registry, get_model_key(request)
    names = [registry.get_model(name, "").name] if name else registry.models
    requires_token = service.settings.security.token is not None
    return JSONResponse(build_document(registry, names, requires_token))
