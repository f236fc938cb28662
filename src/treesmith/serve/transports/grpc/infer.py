"""Handles ModelInfer and ModelStreamInfer, from serialized request to serialized response."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from time import perf_counter

from google.protobuf.message import Message

from treesmith.model.arrays import Array
from treesmith.serve.inference.admission import LONG_JOB_BYTES
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.service import CachedHeader, Deferred, RawEncoder, Service
from treesmith.serve.inference.tensor_request import TensorRequest
from treesmith.serve.inference.validation import Parameters, RequestHeader, validate_request
from treesmith.serve.protocol import messages, wire
from treesmith.serve.protocol.errors import InvalidRequestError, RequestError
from treesmith.serve.protocol.messages import InferRequest, InferResponse
from treesmith.serve.protocol.tensors import DATATYPES, Tensor, fill_typed_contents, to_raw
from treesmith.serve.protocol.wire import Payload

MAX_CACHE_ENTRIES = 512
MAX_CACHED_HEADER_BYTES = 1 << 14

Reply = bytes | Deferred[bytes]

_StreamResponse = messages.get_message_class("ModelStreamInferResponse")


def handle_infer(service: Service, message: Payload, traceparent: str = "") -> Reply:
    start_time = perf_counter()
    header, request_id, contents = wire.split_request(message)
    if not contents:
        return _infer_typed(service, message, start_time, traceparent)
    name, version, entries = service.header_cache.get(header) or _cache_header(service, header)
    model = service.select_model(name, version, request_id)
    if not (entry := entries.get(model)):
        parsed = wire.parse_message(InferRequest, header)
        if _has_outdated_digest(model, parsed):
            return InferResponse(model_name=name, model_version=model.version).SerializeToString()
        entry = _validate_raw_header(model, parsed, contents, entries)
    request, encode = entry
    if len(contents) != len(request.inputs):
        raise _build_count_error(len(request.inputs), len(contents))
    decode = partial(request.decode_raw, contents)
    if request_id:
        encode = partial(encode, id_field=wire.encode_id(request_id))
    return service.infer(request, len(message), decode, encode, start_time, request_id, traceparent)


def handle_stream_infer(service: Service, message: Payload, traceparent: str = "") -> Reply:
    """Return a failure as a response with `error_message`, so that the stream stays open."""

    def wrap_response(response: bytes) -> bytes:
        return wire.encode_field_header(wire.STREAMED_RESPONSE, len(response)) + response

    def wrap_error(error: Exception) -> bytes:
        request_error, request_id = service.report_error(error, traceparent), ""
        with suppress(RequestError):
            request_id = wire.split_request(message)[1]
        text = _StreamResponse(error_message=f"{request_error.code.name}: {request_error.message}")
        return text.SerializeToString() + wrap_response(wire.encode_id(request_id))

    async def await_response(reply: Deferred[bytes]) -> bytes:
        try:
            return wrap_response(await reply)
        except Exception as error:
            return wrap_error(error)

    try:
        reply = handle_infer(service, message, traceparent)
    except Exception as error:
        return wrap_error(error)
    return wrap_response(reply) if isinstance(reply, bytes) else await_response(reply)


def _create_raw_encoder(prefix: bytes, outputs: list[Tensor]) -> RawEncoder:
    """`prefix` is the serialized response without its id and contents."""
    # The length of a numeric tensor follows from its shape.
    field_headers = [
        b""
        if tensor.datatype == "BYTES"
        else wire.encode_field_header(wire.RAW_OUTPUT, tensor.byte_count)
        for tensor in outputs
    ]

    def encode_response(results: list[Array], id_field: bytes = b"") -> bytes:
        parts = [prefix, id_field]
        for index, result in enumerate(results):
            if field_header := field_headers[index]:
                parts += field_header, result.tobytes()
            else:
                raw = to_raw(result)
                parts += wire.encode_field_header(wire.RAW_OUTPUT, len(raw)), raw
        return b"".join(parts)

    return encode_response


def _build_count_error(input_count: int, content_count: int) -> RequestError:
    return InvalidRequestError(
        f"the request has {input_count} inputs but {content_count} raw contents; send one for each"
    )


def _cache_header(service: Service, header: bytes) -> CachedHeader:
    request = wire.parse_message(InferRequest, header)
    cached_header: CachedHeader = request.model_name, request.model_version, {}
    if len(header) <= MAX_CACHED_HEADER_BYTES:
        if len(service.header_cache) >= MAX_CACHE_ENTRIES:
            service.header_cache.clear()
        service.header_cache[header] = cached_header
    return cached_header


def _has_outdated_digest(model: ServedModel, request: Message) -> bool:
    digest = request.parameters.get(messages.INPUT_DIGEST)
    return digest is not None and digest.string_param != model.input_digest


def _validate_raw_header(
    model: ServedModel,
    request: Message,
    contents: wire.Contents,
    entries: dict[ServedModel, tuple[TensorRequest, RawEncoder]],
) -> tuple[TensorRequest, RawEncoder]:
    """Return the request and the encoder of its responses, and add both to `entries`."""

    def count_values(index: int, tensor: Tensor) -> int:
        if len(contents) != len(request.inputs):
            raise _build_count_error(len(request.inputs), len(contents))
        # Counting BYTES elements is a Python loop, and it would block the event loop.
        if tensor.datatype == "BYTES" and sum(map(len, contents)) > LONG_JOB_BYTES:
            raise tensor.build_error(
                f"is raw BYTES with -1 in its shape, in a request of more than {LONG_JOB_BYTES} "
                "bytes; state its row count"
            )
        return tensor.count_raw_values(contents[index])

    validated, response = _validate_header(model, request, count_values)
    for tensor, input_tensor in zip(validated.inputs, request.inputs, strict=True):
        if input_tensor.contents.ByteSize():
            raise tensor.build_error("has typed contents in a request with raw ones; use one kind")
    entry = validated, _create_raw_encoder(response.SerializeToString(), validated.outputs)
    # A shape with -1 depends on the contents, so its header cannot be cached.
    if all(-1 not in tensor.shape for tensor in request.inputs):
        entries[model] = entry
    return entry


def _read_parameters(parameters: Mapping[str, Message]) -> Parameters:
    if not parameters:
        return {}
    return {
        name: value for name, parameter in parameters.items() for _, value in parameter.ListFields()
    }


def _validate_header(
    model: ServedModel, request: Message, count_values: Callable[[int, Tensor], int]
) -> tuple[TensorRequest, Message]:
    inputs = [
        (tensor.name, tensor.datatype, tensor.shape, _read_parameters(tensor.parameters))
        for tensor in request.inputs
    ]
    outputs = [(output.name, _read_parameters(output.parameters)) for output in request.outputs]
    parameters = _read_parameters(request.parameters)
    header = RequestHeader(parameters, inputs, outputs)
    validated = validate_request(model, header, count_values)
    response = InferResponse(model_name=validated.model.name, model_version=validated.model.version)
    for tensor in validated.outputs:
        response.outputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
    return validated, response


def _infer_typed(service: Service, message: Payload, start_time: float, traceparent: str) -> Reply:
    request = wire.parse_message(InferRequest, message)
    model = service.select_model(request.model_name, request.model_version, request.id)

    def count_values(index: int, tensor: Tensor) -> int:
        return len(getattr(request.inputs[index].contents, DATATYPES[tensor.datatype].field, ()))

    validated, response = _validate_header(model, request, count_values)

    def encode_typed_response(results: list[Array]) -> bytes:
        response.id = request.id
        for output, result in zip(response.outputs, results, strict=True):
            fill_typed_contents(output.contents, result)
        return response.SerializeToString()

    contents = (tensor.contents for tensor in request.inputs)
    arrays = map(Tensor.from_typed, validated.inputs, contents, strict=True)
    decode = partial(validated.assemble_arrays, arrays)
    return service.infer(
        validated, len(message), decode, encode_typed_response, start_time, request.id, traceparent
    )
