"""The gRPC methods, as functions from serialized request to serialized response."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from google.protobuf.message import Message
from grpc import StatusCode
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from treesmith.model.signature import Value
from treesmith.serve.inference.metadata import describe_features
from treesmith.serve.inference.service import SERVER_METADATA, Service
from treesmith.serve.inference.statistics import collect_statistics
from treesmith.serve.protocol import messages
from treesmith.serve.protocol.errors import NotFoundError, RequestError
from treesmith.serve.protocol.wire import Payload, parse_message
from treesmith.serve.transports.grpc.infer import Reply, handle_infer, handle_stream_infer

HEALTH = "grpc.health.v1.Health"
REFLECTIONS = [f"grpc.reflection.{version}.ServerReflection" for version in ("v1", "v1alpha")]

_PARAMETER_FIELDS = {
    bool: "bool_param",
    int: "int64_param",
    float: "double_param",
    str: "string_param",
}

_Handler = Callable[[Message], Mapping[str, object]]
_Health = health_pb2.HealthCheckResponse
messages.POOL.AddSerializedFile(health_pb2.DESCRIPTOR.serialized_pb)


@dataclass
class Method:
    handle: Callable[[Payload, str], Reply]
    """Takes the request and its `traceparent` header."""
    is_streaming: bool = False
    """Whether a call has any number of requests, each with one response."""
    final_message: bytes | None = None
    """If set, the call stays open after its response and receives this when the server drains."""
    is_public: bool = False
    """Probes cannot send a token, so health checks need none."""

    def __post_init__(self) -> None:
        self.is_unary = not self.is_streaming and self.final_message is None


def build_methods(service: Service) -> dict[str, Method]:
    """Return the methods by path, such as `/inference.GRPCInferenceService/ModelInfer`."""

    handlers: dict[str, _Handler] = {
        "ServerLive": lambda _: {"live": True},
        "ServerReady": lambda _: {"ready": service.is_ready},
        "ServerMetadata": lambda _: SERVER_METADATA,
        "ModelReady": partial(_get_model_ready, service),
        "ModelMetadata": partial(_get_model_metadata, service),
        "ModelStatistics": lambda key: collect_statistics(service, key.name, key.version),
        "ModelConfig": lambda key: {"config": service.registry.get_config(key.name, key.version)},
        "RepositoryIndex": lambda request: {"models": service.registry.get_index(request.ready)},
    }
    methods = {name: _create_unary_method(name, handle) for name, handle in handlers.items()}
    methods["ModelInfer"] = Method(partial(handle_infer, service))
    methods["ModelStreamInfer"] = Method(partial(handle_stream_infer, service), is_streaming=True)
    methods = {f"/{messages.SERVICE}/{name}": method for name, method in methods.items()}

    check, watch = partial(_check_health, service, False), partial(_check_health, service, True)
    not_serving = _Health(status=_Health.NOT_SERVING).SerializeToString()
    methods[f"/{HEALTH}/Check"] = Method(check, is_public=True)
    methods[f"/{HEALTH}/Watch"] = Method(watch, final_message=not_serving, is_public=True)

    servicer = reflection.ReflectionServicer([messages.SERVICE, HEALTH], messages.POOL)
    reflect = Method(partial(_handle_reflection, servicer), is_streaming=True)
    return methods | {f"/{name}/ServerReflectionInfo": reflect for name in REFLECTIONS}


def build_method_error(path: str) -> RequestError:
    return RequestError(StatusCode.UNIMPLEMENTED, f"this server has no method {path[:200]!r}")


def _create_unary_method(name: str, handle: _Handler) -> Method:
    request = messages.get_message_class(f"{name}Request")
    response = messages.get_message_class(f"{name}Response")
    return Method(
        lambda message, _: response(**handle(parse_message(request, message))).SerializeToString(),
        is_public=name in ("ServerLive", "ServerReady"),
    )


def _get_model_ready(service: Service, request: Message) -> dict[str, bool]:
    try:
        service.registry.get_model(request.name, request.version)
    except RequestError:
        return {"ready": False}
    return {"ready": service.is_ready}


def _get_model_metadata(service: Service, request: Message) -> dict[str, object]:
    inputs = service.registry.get_model(request.name, request.version).signature.inputs
    features = describe_features(inputs, includes_categories=False)
    for description, feature in zip(features, inputs.features, strict=True):
        if request.categories:
            description["categories"] = list(map(_build_parameter, feature.categories or ()))
    return service.registry.get_metadata(request.name, request.version) | {"features": features}


def _build_parameter(value: Value) -> dict[str, Value]:
    is_unsigned = type(value) is int and value >= 1 << 63
    return {"uint64_param" if is_unsigned else _PARAMETER_FIELDS[type(value)]: value}


def _check_health(service: Service, is_watch: bool, message: Payload, _: str) -> bytes:
    name = parse_message(health_pb2.HealthCheckRequest, message).service
    if name in ("", messages.SERVICE):
        status = _Health.SERVING if service.is_ready else _Health.NOT_SERVING
    elif is_watch:
        status = _Health.SERVICE_UNKNOWN
    else:
        raise NotFoundError(f"service must be '' or {messages.SERVICE!r}")
    return _Health(status=status).SerializeToString()


def _handle_reflection(servicer: reflection.ReflectionServicer, message: Payload, _: str) -> bytes:
    request = parse_message(reflection_pb2.ServerReflectionRequest, message)
    service_name = request.file_containing_symbol.rpartition(".")[0]
    if service_name in (messages.SERVICE, HEALTH):
        request.file_containing_symbol = service_name  # The pool has no lookup by method name.
    return next(servicer.ServerReflectionInfo([request], None)).SerializeToString()
