"""Converts any `Predictor` input to request tensors. The server encodes the categories."""

import json
from collections.abc import Collection, Sized
from decimal import Decimal
from typing import TYPE_CHECKING, NamedTuple, override

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_value
from treesmith.model.arrays import Array
from treesmith.model.signature import Inputs
from treesmith.runtime.inputs import columns
from treesmith.runtime.inputs.nulls import Sentinel
from treesmith.runtime.inputs.reader import InputReader
from treesmith.runtime.inputs.selection import is_collection
from treesmith.runtime.inputs.sparse import generate_dense_chunks
from treesmith.serve.protocol.content_types import JSON_ELEMENTS, SENTINEL_ELEMENTS
from treesmith.serve.protocol.tensors import get_datatype

if TYPE_CHECKING:
    from scipy.sparse import sparray

_BARE_ROW_TYPES = columns.NUMBER_TYPES | {list, tuple, np.ndarray}


class InputTensor(NamedTuple):
    values: Array
    content_type: str = ""


def try_numeric_matrix(x: object) -> InputTensor | None:
    """Return the tensor of a dense numeric matrix, which needs none of the model's input rules."""
    matrix = _as_numeric_matrix(x)
    return None if matrix is None else _build_matrix_tensor(matrix)


def build_offset_tensor(offset: object) -> InputTensor:
    """Convert `offset` to float64. The server validates its shape and broadcasts a scalar."""
    try:
        return InputTensor(np.ma.filled(np.ma.asarray(offset, np.float64), np.nan))
    except (TypeError, ValueError) as error:
        raise DataError(f"offset must hold numbers: {error}") from error


class TensorBuilder(InputReader[dict[str, InputTensor]]):
    def __init__(self, inputs: Inputs, categorical_names: Collection[str]) -> None:
        super().__init__(inputs)
        self._categorical_names = categorical_names

    @override
    def read(self, x: object) -> dict[str, InputTensor]:
        """Send a dict's scalars once, however many rows its columns have."""
        tensors = super().read(x)
        if type(x) is dict:
            cells = self.selector.select_cells(tuple(x), list(x.values()))
            pairs = zip(self.feature_names, cells, strict=True)
            scalar_names = {name for name, cell in pairs if not is_collection(cell)}
            if not scalar_names.issuperset(tensors):
                for name in scalar_names.intersection(tensors):
                    tensors[name] = tensors[name]._replace(values=tensors[name].values[:1])
        return tensors

    @override
    def convert_columns(self, columns: list[columns.Column]) -> dict[str, InputTensor]:
        tensors = {}
        for feature, column in zip(self.inputs.features, columns, strict=True):
            name = feature.name
            # A tensor has no categorical type, so the server could not tell values from codes.
            if getattr(column, "categorical", False) and name not in self._categorical_names:
                raise DataError(
                    f"the column {name!r} is categorical, but the model stores no category "
                    "values for it; pass the numbers, codes or text that it was trained on"
                )
            if feature.is_used:
                tensors[name] = _build_column_tensor(column, feature.none == "category")
            elif not self.inputs.named:  # Booleans do not affect the other columns' promotion.
                tensors[name] = InputTensor(np.zeros(len(column), bool))
        return tensors

    @override
    def convert_matrix(self, matrix: Array) -> dict[str, InputTensor]:
        if unused := [index for index, f in enumerate(self.inputs.features) if not f.is_used]:
            matrix = matrix.copy()
            matrix[:, unused] = 0
        return {"input": _build_matrix_tensor(matrix)}

    @override
    def convert_sparse(self, matrix: sparray) -> dict[str, InputTensor]:
        if self.inputs.absent == "zero" or not matrix.shape[0]:
            return self.convert_matrix(matrix.toarray())  # The server casts integers.
        dtype = matrix.dtype if matrix.dtype == np.float32 else np.dtype(np.float64)
        return self.convert_matrix(np.concatenate([*generate_dense_chunks(matrix, dtype, np.nan)]))


def _as_numeric_matrix(x: object) -> Array | None:
    if isinstance(x, list | tuple) and type(x) in (list, tuple):
        if not x or not set(map(type, x)) <= _BARE_ROW_TYPES:
            return None
        try:
            x = np.array(x)
        except TypeError, ValueError:
            return None
        if x.dtype.kind == "f":  # A pipeline reads a list as float64.
            x = x.astype(np.float64, copy=False)
    if not isinstance(x, np.ndarray) or x.dtype.kind not in "fiub" or x.ndim not in (1, 2):
        return None
    return np.atleast_2d(columns.fill_masked(x))


def _build_numeric_tensor(array: Array) -> InputTensor:
    """The protocol has only little-endian types, and no extended precision."""
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return InputTensor(array.astype(np.float64) if get_datatype(array) == "BYTES" else array)


def _build_matrix_tensor(matrix: Array) -> InputTensor:
    if matrix.dtype.kind in "fiub":
        return _build_numeric_tensor(matrix)
    if matrix.dtype.kind not in "OUST":
        raise columns.make_type_error("input", matrix.dtype)
    elements = np.fromiter(map(_encode_json, matrix.flat), object, matrix.size)
    return InputTensor(elements.reshape(matrix.shape), JSON_ELEMENTS)


def _build_column_tensor(column: columns.Column, null_is_category: bool) -> InputTensor:
    """With `null_is_category`, the server reads a missing BYTES element as None, not as NaN."""
    if not isinstance(column, columns.DictionaryColumn):
        return _build_numeric_tensor(column)
    values = [*map(_to_scalar, column.values), None]  # Code -1 selects the last.
    types = set(map(type, values)) - {type(None)}
    if types <= {str} and column.has_text and not null_is_category:
        return InputTensor(np.array(values, object)[column.codes])
    if types <= {int, float} and not any(
        isinstance(value, int) and abs(value) >= columns.MAX_EXACT_INTEGER for value in values
    ):
        return InputTensor(np.array(values, np.float64)[column.codes])
    elements = np.array([_encode_json(np.nan if v is None else v) for v in values], object)
    return InputTensor(elements[column.codes], JSON_ELEMENTS)


def _encode_json(value: object) -> str:
    """Encode None as null, and any other missing value as NaN."""
    if isinstance(value, Sentinel):
        return SENTINEL_ELEMENTS[value]
    scalar = _to_scalar(value)
    return json.dumps(np.nan if scalar is None and value is not None else scalar)


def _to_scalar(value: object) -> str | int | float | Sentinel | None:
    if isinstance(value, Sentinel):
        return value
    if isinstance(value, np.generic) and value.dtype.kind in "fiubUS":
        value = value.item()
    try:
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, str):
            return str.encode(value).decode()  # A plain str, without unpaired surrogates.
    except UnicodeError:
        raise DataError(f"{format_value(value)} is not UTF-8; decode it to text") from None
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral() else float(value)
    if isinstance(value, int | float):
        return value if value == value else None
    if not isinstance(value, Sized) and columns.is_missing(value):
        return None
    raise DataError(
        f"{format_value(value)} is neither a number nor text; convert it as for training"
    )
