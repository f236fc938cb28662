"""The body of `/infer`: JSON, followed by raw tensors if it uses Triton's binary extension."""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Annotated

import msgspec
import numpy as np

from treesmith.model.arrays import Array
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.request import Decode, ValidatedRequest
from treesmith.serve.inference.tensor_request import TensorRequest
from treesmith.serve.inference.validation import RequestHeader, validate_request
from treesmith.serve.protocol.errors import InvalidRequestError, MessageTooLargeError
from treesmith.serve.protocol.tensors import Tensor, iterate_chunks, to_raw
from treesmith.serve.transports.rest.json_parser import LazyArray, parse_json
from treesmith.serve.transports.rest.json_writer import append_array, start_response

_Size = Annotated[int, msgspec.Meta(ge=-1, lt=1 << 62)]
_ELEMENTS: dict[str, object] = {
    "f": list[float | None],
    "i": list[int],
    "u": list[int],
    "b": list[bool],
    "O": list[str | None],
}


class _Output(msgspec.Struct):
    name: str
    parameters: dict[str, object] | None = None


class _Input(msgspec.Struct):
    name: str
    datatype: str
    shape: list[_Size]
    data: object = None
    parameters: dict[str, object] | None = None


class _Request(msgspec.Struct):
    inputs: list[_Input]
    outputs: list[_Output] | None = None
    id: str | None = None
    parameters: dict[str, object] | None = None


class TensorBody:
    """A parsed request body, which decodes its inputs and encodes its response.

    `max_bytes` limits both the decoded inputs and the response.
    """

    def __init__(self, body: bytes | bytearray, json_length: int, max_bytes: int) -> None:
        try:
            request = msgspec.convert(parse_json(memoryview(body)[:json_length]), _Request)
        except ValueError as error:
            raise InvalidRequestError(
                f"the body is not an inference request in JSON: {error}"
            ) from None
        self._inputs, self._outputs = request.inputs, request.outputs or []
        self.request_id, self._parameters = request.id, request.parameters or {}
        self._max_bytes, self._decoded_bytes = max_bytes, 0
        self._raw_contents = _split_binary(self._inputs, memoryview(body)[json_length:])
        # Counting is slow for a large tensor, so do it here, off the event loop.
        self._value_counts = {
            index: self._count_input_values(index, input_tensor)
            for index, input_tensor in enumerate(self._inputs)
            if -1 in input_tensor.shape
        }

    def validate(self, model: ServedModel) -> tuple[ValidatedRequest, Decode]:
        inputs = [
            (
                input_tensor.name,
                input_tensor.datatype,
                input_tensor.shape,
                input_tensor.parameters or {},
            )
            for input_tensor in self._inputs
        ]
        outputs = [(output.name, output.parameters or {}) for output in self._outputs]
        header = RequestHeader(self._parameters, inputs, outputs)
        request = validate_request(model, header, lambda index, _: self._value_counts[index])
        return request, partial(request.assemble_arrays, self._decode_inputs(request))

    def _decode_inputs(self, request: TensorRequest) -> Iterator[Array]:
        """Releases the body's text, so that it is freed before the model runs."""
        inputs, self._inputs = self._inputs, []
        raw_contents, self._raw_contents = self._raw_contents, {}
        for index, (tensor, input_tensor) in enumerate(zip(request.inputs, inputs, strict=True)):
            if index in raw_contents:
                yield tensor.from_raw(raw_contents[index])
            else:
                yield self._decode_data(tensor, input_tensor.data)

    def encode_response(
        self, request: ValidatedRequest, results: list[Array]
    ) -> tuple[memoryview, int | None]:
        """Return the response body and, if raw tensors follow its JSON, the JSON's length."""
        output_parameters = {output.name: output.parameters or {} for output in self._outputs}
        all_binary = self._parameters.get("binary_data_output", False)
        body = start_response(request.model.name, request.model.version, self.request_id)
        body += b',"outputs":['
        raw_outputs = []
        for index, (tensor, result) in enumerate(zip(request.outputs, results, strict=True)):
            body += b"," * bool(index) + msgspec.json.encode(tensor.get_metadata())[:-1]
            if output_parameters.get(tensor.name, {}).get("binary_data", all_binary):
                raw_outputs.append(to_raw(result))
                body += b',"parameters":{"binary_data_size":%d}}' % len(raw_outputs[-1])
                continue
            body += b',"data":'
            append_array(body, iterate_chunks(result), self._max_bytes)
            body += b"}"
        body += b"]}"
        json_length = len(body) if raw_outputs else None
        for raw in raw_outputs:
            body += raw
        return memoryview(body), json_length

    def _count_input_values(self, index: int, input_tensor: _Input) -> int:
        tensor = Tensor(input_tensor.name, input_tensor.datatype, input_tensor.shape)
        if index in self._raw_contents:
            return tensor.count_raw_values(self._raw_contents[index])
        return sum(map(len, _read_values(tensor, input_tensor.data)))

    def _decode_data(self, tensor: Tensor, data: object) -> Array:
        if not isinstance(data, LazyArray):
            values = _flatten_rows(tensor, data)
            tensor.check_count(len(values), "data")
            return self._convert_values(tensor, values).reshape(tensor.shape)
        # A value takes two bytes of text or more, which bounds what a false shape can allocate.
        text_length = data.delimiters[-1] - data.delimiters[0]
        capacity = tensor.size if tensor.size <= text_length // 2 else 0
        self._reserve_bytes(capacity * tensor.dtype.itemsize)
        array = np.empty(capacity, tensor.dtype)
        value_count = 0
        for values in _read_values(tensor, data):
            start, value_count = value_count, value_count + len(values)
            if value_count <= len(array):
                array[start:value_count] = self._convert_values(tensor, values)
        tensor.check_count(value_count, "data")
        return array.reshape(tensor.shape)

    def _convert_values(self, tensor: Tensor, values: list[object]) -> Array:
        try:
            typed_values = msgspec.convert(values, _ELEMENTS[tensor.dtype.kind])
            if tensor.datatype in ("FP32", "FP16"):
                with np.errstate(over="ignore"):
                    return np.array(typed_values, tensor.dtype)
            if tensor.datatype != "BYTES":
                return np.array(typed_values, tensor.dtype)
        except (ValueError, OverflowError) as error:
            cause = str(error).partition(" - at ")[0]
            raise tensor.build_error(
                f"has a value that is not {tensor.datatype}: {cause}"
            ) from None
        # Equal strings share one object.
        decoded = {text: tensor.decode_element(text) for text in set(typed_values)}
        self._reserve_bytes(sum(map(sys.getsizeof, decoded.values())))
        return np.fromiter(map(decoded.__getitem__, typed_values), object, len(values))

    def _reserve_bytes(self, byte_count: int) -> None:
        self._decoded_bytes += byte_count
        if self._decoded_bytes > self._max_bytes:
            raise MessageTooLargeError("decoded request", self._max_bytes)


def parse_json_length(header: str | None, body_length: int) -> int:
    """Return the length of a body's JSON part, given Inference-Header-Content-Length."""
    if header is None:
        return body_length
    if not (header.isdecimal() and len(header) < 20 and int(header) <= body_length):
        raise InvalidRequestError(
            "Inference-Header-Content-Length must be the JSON's length in bytes"
        )
    return int(header)


def _split_binary(inputs: list[_Input], binary: memoryview) -> dict[int, memoryview]:
    """Return the raw contents of each binary input, keyed by input index."""
    raw_contents = {}
    for index, input_tensor in enumerate(inputs):
        if (size := (input_tensor.parameters or {}).get("binary_data_size")) is None:
            continue
        if (
            not isinstance(size, int)
            or not 0 <= size <= len(binary)
            or input_tensor.data is not None
        ):
            raise InvalidRequestError(
                f"tensor {input_tensor.name[:200]!r} has binary_data_size {size!r:.60}; it must "
                f"be in the range 0..{len(binary)} (the remaining bytes), and `data` must be absent"
            )
        raw_contents[index], binary = binary[:size], binary[size:]
    if binary:
        raise InvalidRequestError(
            f"the body has {len(binary)} bytes that no binary_data_size accounts for"
        )
    return raw_contents


def _read_values(tensor: Tensor, data: object) -> Iterator[list[object]]:
    """Yields the values of `data` in row-major order, in consecutive lists."""
    try:
        for segment in data.parse_segments() if isinstance(data, LazyArray) else [data]:
            yield _flatten_rows(tensor, segment)
    except ValueError as error:
        raise tensor.build_error(f"has `data` that cannot be parsed as JSON: {error}") from None


def _flatten_rows(tensor: Tensor, data: object) -> list[object]:
    if not isinstance(data, list):
        raise tensor.build_error("needs `data`: a list of its values, flat or one list per row")
    if not (data and isinstance(data[0], list)):
        return data
    width = tensor.shape[-1] if tensor.shape and tensor.shape[-1] >= 0 else len(data[0])
    if set(map(type, data)) != {list} or set(map(len, data)) != {width}:
        raise tensor.build_error(f"has the shape {list(tensor.shape)}, but a row of another length")
    return list(chain.from_iterable(data))
