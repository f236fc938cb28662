"""Validates a request's header (tensor names, shapes and parameters) for every transport."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from treesmith.errors import DataError
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.reasons import parse_reasons
from treesmith.serve.inference.service import attach_metrics_slot
from treesmith.serve.inference.tensor_request import TensorRequest
from treesmith.serve.protocol.content_types import ELEMENT_DECODERS, IDENTITY_CONTENT_TYPES
from treesmith.serve.protocol.errors import InvalidRequestError, RequestError
from treesmith.serve.protocol.tensors import OFFSET_NAMES, Tensor

UNSUPPORTED_PARAMETERS = (
    "classification",
    "shared_memory_region",
    "shared_memory_offset",
    "shared_memory_byte_size",
)
"""Triton's parameters that change where a tensor is stored or what it holds."""

Parameters = Mapping[str, object]


class RequestHeader(NamedTuple):
    """An inference request without its model and values."""

    parameters: Parameters
    inputs: Sequence[tuple[str, str, Sequence[int], Parameters]]
    """Each input's name, datatype, shape and parameters."""
    outputs: Sequence[tuple[str, Parameters]]


def validate_request(
    model: ServedModel, header: RequestHeader, count_values: Callable[[int, Tensor], int]
) -> TensorRequest:
    """`count_values(index, tensor)` is called only for an input whose shape has a -1."""
    try:
        if header.parameters:
            _validate_parameters("the request", header.parameters, IDENTITY_CONTENT_TYPES)
        tensors = []
        for index, (name, datatype, shape, parameters) in enumerate(header.inputs):
            tensor = Tensor(name, datatype, shape)
            if parameters:
                tensor.content_type = _validate_tensor_parameters(tensor, parameters, is_input=True)
            if -1 in tensor.shape:
                _infer_dimension(tensor, count_values(index, tensor))
            tensors.append(tensor)
        reasons = parse_reasons(model, *map(header.parameters.get, ("reasons", "direction")))
        request = TensorRequest(model, tensors, [name for name, _ in header.outputs], reasons)
        for name, parameters in header.outputs:
            if parameters:
                tensor = next(output for output in request.outputs if output.name == name)
                _validate_tensor_parameters(tensor, parameters, is_input=False)
    except (RequestError, DataError) as error:
        attach_metrics_slot(error, model.metrics_slot)
        raise
    return request


def _infer_dimension(tensor: Tensor, value_count: int) -> None:
    """Replace the shape's -1 as `numpy.reshape` does, which is MLServer's rule."""
    stride = -math.prod(tensor.shape)
    if not stride or value_count % stride:
        raise tensor.build_error(
            f"has {value_count} values, which do not fill its shape {list(tensor.shape)}"
        )
    tensor.set_shape([value_count // stride if size == -1 else size for size in tensor.shape])


def _validate_tensor_parameters(tensor: Tensor, parameters: Parameters, is_input: bool) -> str:
    supported: tuple[str, ...] = IDENTITY_CONTENT_TYPES
    if tensor.datatype != "BYTES":
        supported = tuple(name for name in supported if name != "str")
    elif is_input:
        supported += tuple(ELEMENT_DECODERS)
    subject = f"{tensor.datatype} tensor {tensor.name[:200]!r}"
    return _validate_parameters(subject, parameters, supported)


def _validate_parameters(subject: str, parameters: Parameters, content_types: Sequence[str]) -> str:
    """Returns the content type, or "".

    Parameters that are not named here, such as `priority` and tracing metadata, do not change a
    tree model's result in Triton or MLServer either.
    """
    for name in UNSUPPORTED_PARAMETERS:
        if parameters.get(name):
            raise InvalidRequestError(f"{subject} has the unsupported parameter {name!r}; omit it")
    if not parameters.keys().isdisjoint(OFFSET_NAMES):
        raise InvalidRequestError(
            f"{subject} has `offset` as a parameter; send it as an input tensor"
        )
    content_type = parameters.get("content_type")
    if content_type in (None, ""):
        return ""
    if content_type not in content_types:
        raise InvalidRequestError(
            f"{subject} has the content_type {content_type!r:.200}, which is not supported there; "
            f"use one of {', '.join(content_types)}, or send plain values without a content_type"
        )
    return str(content_type)
