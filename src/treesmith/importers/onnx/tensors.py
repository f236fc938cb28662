"""Symbolic tensors for a batch of one row, and the primitives that all operators are built from.

A constant tensor is an ordinary array. Any other has the dtype `object`, and each element is a
Column before the trees, a Result after them, or a constant of shape (1,).
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

import numpy as np

from treesmith.importers.composites.functions import find_argmax
from treesmith.importers.composites.values import apply_link
from treesmith.importers.onnx.columns import Column, apply_to_columns
from treesmith.importers.onnx.graph import UnsupportedNodeError
from treesmith.importers.onnx.kernels import DTYPES, KERNELS, TEXT, cast_values
from treesmith.importers.onnx.results import (
    Choice,
    Result,
    Score,
    apply_to_results,
    to_symbolic_value,
)
from treesmith.model.arrays import Array

MAX_ELEMENTS = 2**18
Tensor = Array
Element = Column | Result | Array


def to_constant(array: Array) -> Tensor:
    if array.dtype == object:
        return array.astype(TEXT)
    if array.dtype not in DTYPES.values():
        raise UnsupportedNodeError(f"it reads a constant of type {array.dtype}")
    return array


def create_tensor(elements: Iterable[Element | None], shape: Sequence[int]) -> Tensor:
    """None stands for a score that treesmith does not compute. Using it is an error."""
    return np.fromiter(elements, object).reshape(shape)


def list_elements(tensor: Tensor) -> list[Element]:
    if tensor.dtype != object:
        return list(tensor.reshape(-1, 1))
    if any(element is None for element in tensor.flat):
        raise UnsupportedNodeError("it reads a first-class score that the second does not imply")
    return tensor.ravel().tolist()


def get_dtype(tensor: Tensor) -> np.dtype:
    if tensor.dtype != object:
        return tensor.dtype
    return next((item.dtype for item in tensor.flat if item is not None), np.dtype(np.float32))


def check_element_count(shape: Sequence[int]) -> None:
    if (count := math.prod(shape)) > MAX_ELEMENTS:
        raise UnsupportedNodeError(f"it has {count:,} values a row; the limit is {MAX_ELEMENTS:,}")


def concatenate_tensors(tensors: Sequence[Tensor], axis: int) -> Tensor:
    check_element_count([sum(tensor.size for tensor in tensors)])
    if any(tensor.dtype == object for tensor in tensors):
        tensors = [
            tensor if tensor.dtype == object else create_tensor(list_elements(tensor), tensor.shape)
            for tensor in tensors
        ]
    return np.concatenate(tensors, axis)


def apply_elementwise(name: str, *tensors: Tensor) -> Tensor:
    shape = np.broadcast_shapes(*(tensor.shape for tensor in tensors))
    check_element_count(shape)
    if all(tensor.dtype != object for tensor in tensors):
        return np.asarray(KERNELS[name](*tensors))
    operands = [list_elements(np.broadcast_to(tensor, shape)) for tensor in tensors]
    return create_tensor((_apply_operator(name, row) for row in zip(*operands, strict=True)), shape)


def cast_tensor(tensor: Tensor, dtype: np.dtype) -> Tensor:
    if get_dtype(tensor) == dtype:
        return tensor
    return _map_elements(
        tensor, partial(cast_values, dtype=dtype), lambda item: item.cast_to(dtype)
    )


def look_up_keys(tensor: Tensor, keys: Array, values: Array, default: Array) -> Tensor:
    """Replace each of `keys` with its entry of `values`, and anything else with `default`."""
    if (get_dtype(tensor) == TEXT) != (keys.dtype == TEXT) or len(keys) != len(values):
        raise ValueError(f"{len(keys)} keys of type {keys.dtype} do not fit its values or input")
    positions = {key if key == key else None: index for index, key in enumerate(keys.tolist())}
    if len(positions) < len(keys):
        raise UnsupportedNodeError("it lists a key twice")
    table = np.append(values, default.astype(values.dtype))

    def look_up_queries(queries: Array) -> Array:
        found = [positions.get(key if key == key else None, -1) for key in queries.ravel().tolist()]
        return table[found].reshape(queries.shape)

    return _map_elements(
        tensor, look_up_queries, lambda item: item.map_points(keys, look_up_queries)
    )


def gather_elements(data: Tensor, indices: Tensor, axis: int) -> Tensor:
    check_element_count([indices.size, data.size // max(data.shape[axis], 1)])
    if indices.dtype != object:
        return np.take(data, indices.ravel(), axis).reshape(
            data.shape[: axis % data.ndim] + indices.shape + data.shape[axis % data.ndim + 1 :]
        )
    if data.dtype == object or data.ndim != 1:
        raise UnsupportedNodeError("it selects among columns or scores by a computed index")

    def select_values(positions: Array) -> Array:
        if not ((-len(data) <= positions) & (positions < len(data))).all():
            raise UnsupportedNodeError(f"some rows give it an index outside its {len(data)} values")
        return data.take(positions)

    def select_element(index: Column | Result) -> Element:
        if isinstance(index, Score):
            return Choice.from_index(index.value, data)
        return index.map_values(select_values)

    return _map_elements(indices, select_values, select_element)


def reduce_axis(name: str, tensor: Tensor, axis: int) -> Tensor:
    """Apply a binary operator along `axis`, which is kept with length 1."""
    return reduce(partial(apply_elementwise, name), np.split(tensor, tensor.shape[axis], axis))


def find_first_maximum(tensor: Tensor, axis: int) -> Tensor:
    """Compute ArgMax along `axis`, which is kept with length 1."""
    if any(isinstance(element, Result) for element in list_elements(tensor)):
        rows = np.moveaxis(tensor, axis, -1)
        indices = (
            Choice.from_index(find_argmax(list(map(to_symbolic_value, row))), np.arange(len(row)))
            for row in rows.reshape(-1, rows.shape[-1])
        )
        return np.expand_dims(create_tensor(indices, rows.shape[:-1]), axis)
    maximum, *others = np.split(tensor, tensor.shape[axis], axis)
    index = np.zeros(maximum.shape, np.int64)
    for position, candidate in enumerate(others, 1):
        is_greater = apply_elementwise("Greater", candidate, maximum)
        index = apply_elementwise("Where", is_greater, np.array(position), index)
        maximum = apply_elementwise("Where", is_greater, candidate, maximum)
    return index


def apply_softmax(tensor: Tensor) -> Tensor:
    """Apply one softmax to all elements."""
    elements = list_elements(tensor)
    results = [element for element in elements if not isinstance(element, Column)]
    if len(results) < len(elements):
        raise UnsupportedNodeError("it mixes columns")
    values = apply_link("softmax", list(map(to_symbolic_value, results)))
    return create_tensor((Score(value, get_dtype(tensor)) for value in values), tensor.shape)


def require_condition(condition: Tensor) -> None:
    """Record that ONNX Runtime raises an error for the raw values where `condition` is false."""
    for element in list_elements(condition):
        if isinstance(element, Column):
            element.feature.checks.append(element)


def _apply_operator(name: str, operands: Sequence[Element]) -> Element:
    if any(isinstance(item, Column) for item in operands):
        return apply_to_columns(name, [item for item in operands if not isinstance(item, Result)])
    if all(isinstance(item, np.ndarray) for item in operands):
        return KERNELS[name](*operands)
    return apply_to_results(name, [item for item in operands if not isinstance(item, Column)])


def _map_elements(
    tensor: Tensor,
    map_constant: Callable[[Array], Array],
    map_symbol: Callable[[Column | Result], Element],
) -> Tensor:
    if tensor.dtype != object:
        return map_constant(tensor.ravel()).reshape(tensor.shape)
    elements = (
        map_constant(element) if isinstance(element, np.ndarray) else map_symbol(element)
        for element in list_elements(tensor)
    )
    return create_tensor(elements, tensor.shape)
