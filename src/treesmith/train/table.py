"""Converts the user's features to numeric columns, with categories as integer codes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import filterfalse
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from treesmith.datasets.parameters import ParameterError
from treesmith.errors import DataError, TreesmithError
from treesmith.formatting import format_list, format_value
from treesmith.model import reference
from treesmith.model.arrays import Array
from treesmith.model.signature import Feature, Inputs, Precision, Value
from treesmith.runtime.inputs import Converter, frames
from treesmith.runtime.inputs.columns import Column, DictionaryColumn, is_missing
from treesmith.runtime.inputs.encoders import create_encoder
from treesmith.runtime.library import get_columns

MAX_CODE = 2**31 - 1


@contextmanager
def as_data_errors() -> Iterator[None]:
    """Convert the exceptions of scikit-learn's validation to DataError."""
    try:
        yield
    except TreesmithError:
        raise
    except TypeError as error:
        raise ParameterError(str(error)) from error
    except ValueError as error:
        raise DataError(str(error)) from error


@dataclass(frozen=True)
class Table:
    inputs: Inputs
    columns: Any
    """One array per feature, or a CSC matrix."""

    def __len__(self) -> int:
        return self.columns.shape[0] if self.is_sparse else len(self.columns[0])

    @property
    def is_sparse(self) -> bool:
        return sparse.issparse(self.columns)

    def get_stored(self, feature: int) -> tuple[Array | None, Array]:
        """Return a feature's stored rows (None for all) and values, in the model's precision."""
        if self.is_sparse:
            entries = slice(*self.columns.indptr[feature : feature + 2])
            rows, values = self.columns.indices[entries], self.columns.data[entries]
        else:
            rows, values = None, self.columns[feature]
        if values.dtype.kind == "i":
            values = np.where(values < 0, np.nan, values)
        if self.inputs.zero_band or values.dtype != self.inputs.precision:
            values = reference.cast_feature(self.inputs, feature, values)
        return rows, values

    def get_column(self, feature: int) -> Array:
        rows, values = self.get_stored(feature)
        if rows is None:
            return values
        dense = np.zeros(len(self), values.dtype)
        dense[rows] = values
        return dense

    def select_rows(self, rows: Array) -> Self:
        if self.is_sparse:
            return replace(self, columns=self.columns[rows].tocsc())
        return replace(self, columns=[column[rows] for column in self.columns])


def infer_table(x: object, categorical: Sequence[int | str], precision: Precision | None) -> Table:
    """Read training rows and infer the model's inputs from them."""
    frame = frames.as_frame(x)
    if frame is None:
        matrix = _check_matrix(x)
        names, named = [f"f{index}" for index in range(matrix.shape[1])], False
        columns: list[Column] = []
        is_float32 = matrix.dtype == np.float32
    else:
        named = all(isinstance(label, str) for label in frame.labels)
        names = [str(label) if named else f"f{index}" for index, label in enumerate(frame.labels)]
        columns = [frame.read_column(index, name) for index, name in enumerate(names)]
        _check_frame(names, columns)
        is_float32 = all(_is_categorical(column) or _is_float32(column) for column in columns)

    declared = {get_feature_index(key, names, "categorical_feature") for key in categorical}
    features = [
        Feature(name, "category" if index in declared else "number")
        for index, name in enumerate(names)
    ]
    keeps_order = frames.is_instance(x, "pandas", "DataFrame")
    for index, column in enumerate(columns):
        if isinstance(column, DictionaryColumn) and _is_categorical(column):
            values = _list_categories(names[index], column, keeps_order and column.categorical)
            features[index] = Feature(names[index], "category", values)
        elif index not in declared and _is_all_missing(column):
            # Its type is unknown. With no stored values, any later cell is read as missing.
            features[index] = Feature(names[index], "number", ())
    inputs = Inputs(tuple(features), named, precision or ("float32" if is_float32 else "float64"))
    if frame is None:
        table = _from_matrix(inputs, matrix)
    else:
        encoders = [create_encoder(feature, inputs, _reject_hashes) for feature in features]
        pairs = zip(encoders, columns, strict=True)
        table = Table(inputs, [encode(column) for encode, column in pairs])
    for index in declared:
        _check_codes(names[index], table.get_stored(index)[1])
    return table


def read_table(x: object, inputs: Inputs) -> Table:
    """Read rows for a model with known `inputs`, as its Predictor does."""
    converted = Converter(inputs, _reject_hashes).read(x)
    if converted.row_count == 0:
        raise DataError("there are no rows to train or validate on; pass at least one")
    if sparse.issparse(x):
        if inputs.absent == "missing":
            raise DataError("this model reads absent entries as missing; pass dense rows")
        return _from_matrix(inputs, _check_matrix(x))
    (chunk,) = converted.chunks
    return Table(inputs, get_columns(chunk))


def _check_matrix(x: Any) -> Any:
    if isinstance(x, np.ma.MaskedArray):
        x = np.ma.filled(x.astype(float), np.nan)
    try:
        with as_data_errors():
            types = [np.float64, np.float32]
            return check_array(x, "csc", dtype=types, ensure_all_finite=False, input_name="X")
    except DataError as error:
        if "could not convert string" in str(error):
            raise DataError(f"{error}; to train on text categories, pass a data frame") from None
        raise


def _from_matrix(inputs: Inputs, matrix: Any) -> Table:
    if not sparse.issparse(matrix):
        return Table(inputs, list(matrix.T))
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return Table(inputs, matrix)


def _check_frame(names: list[str], columns: list[Column]) -> None:
    if not columns or not len(columns[0]):
        raise DataError("the table has no rows or no features; training needs both")
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise DataError(f"two columns are named {repeated!r}; rename or drop one")


def _is_categorical(column: Column) -> bool:
    return isinstance(column, DictionaryColumn) and (column.categorical or column.has_text)


def _is_all_missing(column: Column) -> bool:
    if isinstance(column, DictionaryColumn):
        return all(map(is_missing, column.values))
    return column.dtype.kind == "f" and bool(np.isnan(column[0]) and np.isnan(column).all())


def _is_float32(column: Column) -> bool:
    return not isinstance(column, DictionaryColumn) and column.dtype == np.float32


def _list_categories(name: str, column: DictionaryColumn, keep_order: bool) -> tuple[Value, ...]:
    scalars = (value.item() if isinstance(value, np.generic) else value for value in column.values)
    values: list[Value] = []
    for value in filterfalse(is_missing, dict.fromkeys(scalars)):
        if not isinstance(value, str | int | float):
            raise DataError(
                f"the column {name!r} has the category {format_value(value)}, which a model cannot "
                "store; convert the column to text"
            )
        values.append(value)
    return tuple(values if keep_order else sorted(values, key=lambda v: (isinstance(v, str), v)))


def get_feature_index(feature: int | str, names: list[str], parameter: str) -> int:
    if isinstance(feature, str) and feature in names:
        return names.index(feature)
    if isinstance(feature, Integral) and type(feature) is not bool and 0 <= feature < len(names):
        return int(feature)
    raise DataError(
        f"{parameter} names {format_value(feature)}, which is not a feature; "
        f"pass an index below {len(names)} or one of {format_list(names)}"
    )


def _check_codes(name: str, values: Array) -> None:
    is_invalid = ~np.isnan(values) & ((values != np.trunc(values)) | (np.abs(values) > MAX_CODE))
    if is_invalid.any():
        raise DataError(
            f"the categorical feature {name!r} holds {values[is_invalid.argmax()]}; "
            f"it must hold integers up to {MAX_CODE}, or text"
        )


def _reject_hashes(texts: Sequence[str]) -> Array:
    raise DataError("the trainer cannot read hashed categories; train a new model instead")
