"""The operators of ONNX's default domain, on symbolic tensors."""

from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np
from onnx import TensorProto

from treesmith.importers.onnx.graph import UnsupportedNodeError
from treesmith.importers.onnx.kernels import BINARY_KERNELS, DTYPES, UNARY_KERNELS
from treesmith.importers.onnx.operators import Attributes, as_array
from treesmith.importers.onnx.tensors import (
    Tensor,
    apply_elementwise,
    apply_softmax,
    cast_tensor,
    check_element_count,
    concatenate_tensors,
    find_first_maximum,
    gather_elements,
    get_dtype,
    reduce_axis,
    to_constant,
)

Handler = Callable[..., Tensor | Sequence[Tensor]]
"""Takes a node's attributes and inputs, and returns its output or outputs."""


def _read_integers(attributes: Attributes, name: str, tensor: Tensor | None) -> list[int]:
    """Read a parameter that is an attribute in older opsets and an input in newer ones."""
    if tensor is None:
        return attributes.read_integers(name).tolist()
    if tensor.dtype.kind != "i":
        raise UnsupportedNodeError(f"its {name} input is not a constant list of integers")
    return tensor.ravel().tolist()


def _read_value(attributes: Attributes) -> Tensor:
    if not isinstance(tensor := attributes.get("value"), TensorProto):
        raise UnsupportedNodeError("its value is not a dense tensor")
    return to_constant(as_array(tensor))


def _evaluate_constant_of_shape(attributes: Attributes, shape: Tensor) -> Tensor:
    check_element_count(sizes := _read_integers(attributes, "shape", shape))
    value = _read_value(attributes) if "value" in attributes else np.zeros(1, np.float32)
    return np.full(sizes, value.item(), value.dtype)


def _evaluate_cast(attributes: Attributes, source: Tensor) -> Tensor:
    if (element_type := attributes.get("to", 0)) not in DTYPES:
        raise UnsupportedNodeError(f"it casts to the element type {element_type}")
    return cast_tensor(source, DTYPES[element_type])


def _evaluate_reshape(
    attributes: Attributes, source: Tensor, shape: Tensor | None = None
) -> Tensor:
    sizes = _read_integers(attributes, "shape", shape)
    if not attributes.get("allowzero", 0):
        sizes = [size or source.shape[axis] for axis, size in enumerate(sizes)]
    return source.reshape(sizes)


def _evaluate_flatten(attributes: Attributes, source: Tensor) -> Tensor:
    return source.reshape(np.prod(source.shape[: attributes.get("axis", 1)], dtype=int), -1)


def _evaluate_squeeze(attributes: Attributes, source: Tensor, axes: Tensor | None = None) -> Tensor:
    return source.squeeze(tuple(_read_integers(attributes, "axes", axes)) or None)


def _evaluate_unsqueeze(
    attributes: Attributes, source: Tensor, axes: Tensor | None = None
) -> Tensor:
    return np.expand_dims(source, tuple(_read_integers(attributes, "axes", axes)))


def _evaluate_transpose(attributes: Attributes, source: Tensor) -> Tensor:
    return source.transpose(_read_integers(attributes, "perm", None) or None)


def _evaluate_concat(attributes: Attributes, *sources: Tensor) -> Tensor:
    return concatenate_tensors(sources, attributes.get("axis", 1))


def _evaluate_gather(attributes: Attributes, data: Tensor, indices: Tensor) -> Tensor:
    return gather_elements(data, indices, attributes.get("axis", 0))


def _evaluate_gather_elements(attributes: Attributes, data: Tensor, indices: Tensor) -> Tensor:
    if data.shape[attributes.get("axis", 0)] != data.size:
        raise UnsupportedNodeError("it gathers from more than one list")
    return gather_elements(data.ravel(), indices, 0)


def _evaluate_slice(
    attributes: Attributes,
    source: Tensor,
    starts: Tensor | None = None,
    ends: Tensor | None = None,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts = _read_integers(attributes, "starts", starts)
    slices = [slice(None)] * source.ndim
    for axis, *limits in zip(
        _read_integers(attributes, "axes", axes) or range(len(firsts)),
        firsts,
        _read_integers(attributes, "ends", ends),
        _read_integers(attributes, "steps", steps) or [1] * len(firsts),
        strict=True,
    ):
        slices[axis] = slice(*limits)
    return np.asarray(source[tuple(slices)])


def _evaluate_clip(
    attributes: Attributes, source: Tensor, low: Tensor | None = None, high: Tensor | None = None
) -> Tensor:
    """An absent limit of a float is the type's finite extreme, so infinities are clipped."""
    dtype = get_dtype(source)
    extremes = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    for name, operator, limit in ("min", "Max", low), ("max", "Min", high):
        default = np.array(
            attributes.get(name, 0.0) if name in attributes else getattr(extremes, name), dtype
        )
        source = apply_elementwise(operator, source, default if limit is None else limit)
    return source


def _evaluate_relu(attributes: Attributes, source: Tensor) -> Tensor:
    return apply_elementwise("Max", source, np.zeros((), get_dtype(source)))


def _evaluate_elementwise(name: str, count: int, _: Attributes, *sources: Tensor) -> Tensor:
    if len(sources) != count:
        raise ValueError(f"it has {len(sources)} inputs, not {count}")
    return apply_elementwise(name, *sources)


def _evaluate_variadic(name: str, attributes: Attributes, *sources: Tensor) -> Tensor:
    return reduce(partial(apply_elementwise, name), sources)


def _evaluate_reduction(
    name: str, attributes: Attributes, source: Tensor, axes: Tensor | None = None
) -> Tensor:
    reduced_axes = tuple(_read_integers(attributes, "axes", axes))
    if not attributes.get("noop_with_empty_axes", 0):
        reduced_axes = reduced_axes or tuple(range(source.ndim))
    result = reduce(partial(reduce_axis, name), reduced_axes, source)
    return result if attributes.get("keepdims", 1) else result.squeeze(reduced_axes)


def _evaluate_reduce_mean(
    attributes: Attributes, source: Tensor, axes: Tensor | None = None
) -> Tensor:
    total = _evaluate_reduction("Add", attributes, source, axes)
    return apply_elementwise("Div", total, np.array(source.size // total.size, get_dtype(source)))


def _evaluate_argmax(attributes: Attributes, source: Tensor) -> Tensor:
    if attributes.get("select_last_index", 0):
        raise UnsupportedNodeError("it sets select_last_index")
    indices = find_first_maximum(source, axis := attributes.get("axis", 0))
    return indices if attributes.get("keepdims", 1) else indices.squeeze(axis)


def _evaluate_softmax(attributes: Attributes, source: Tensor) -> Tensor:
    if source.shape[attributes.get("axis", -1)] != source.size:
        raise UnsupportedNodeError("its axis does not hold all of a row's scores")
    return apply_softmax(source)


HANDLERS: dict[str, Handler] = {
    **{name: partial(_evaluate_elementwise, name, 1) for name in UNARY_KERNELS},
    **{name: partial(_evaluate_elementwise, name, 2) for name in BINARY_KERNELS},
    "Where": partial(_evaluate_elementwise, "Where", 3),
    "Sum": partial(_evaluate_variadic, "Add"),
    "Min": partial(_evaluate_variadic, "Min"),
    "Max": partial(_evaluate_variadic, "Max"),
    "Clip": _evaluate_clip,
    "Relu": _evaluate_relu,
    "Cast": _evaluate_cast,
    "Identity": lambda _, source: source,
    "Constant": _read_value,
    "ConstantOfShape": _evaluate_constant_of_shape,
    "Shape": lambda _, source: np.array(source.shape, np.int64),
    "Reshape": _evaluate_reshape,
    "Flatten": _evaluate_flatten,
    "Squeeze": _evaluate_squeeze,
    "Unsqueeze": _evaluate_unsqueeze,
    "Transpose": _evaluate_transpose,
    "Concat": _evaluate_concat,
    "SequenceConstruct": lambda _, *sources: concatenate_tensors(sources, -1),
    "Gather": _evaluate_gather,
    "GatherElements": _evaluate_gather_elements,
    "Slice": _evaluate_slice,
    "ReduceSum": partial(_evaluate_reduction, "Add"),
    "ReduceMax": partial(_evaluate_reduction, "Max"),
    "ReduceMean": _evaluate_reduce_mean,
    "ArgMax": _evaluate_argmax,
    "Softmax": _evaluate_softmax,
}
