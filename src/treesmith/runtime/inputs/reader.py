"""Dispatches on the container type of an input and selects the model's features from it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.model.arrays import Array
from treesmith.model.signature import Inputs
from treesmith.runtime.inputs import frames
from treesmith.runtime.inputs.columns import (
    NUMBER_TYPES,
    Column,
    fill_masked,
    from_cells,
)
from treesmith.runtime.inputs.integer_types import validate_integer_columns, validate_integer_matrix
from treesmith.runtime.inputs.nulls import Sentinel
from treesmith.runtime.inputs.records import Record, read_record
from treesmith.runtime.inputs.selection import FeatureSelector, is_collection
from treesmith.runtime.inputs.type_groups import FLOAT64

if TYPE_CHECKING:
    from scipy.sparse import sparray

_SCALAR_TYPES = NUMBER_TYPES | {str, bool, Sentinel}
_UNLABELED_ROW_TYPES = _SCALAR_TYPES | {list, tuple, np.ndarray}


class InputReader[T](ABC):
    """Reduces every supported input to named columns, a dense matrix or a sparse matrix.

    A subclass converts these three forms to its own result type. It may override `convert_frame`
    and `convert_row` to add fast paths. Features always arrive in the model's order.
    """

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.feature_names = tuple(feature.name for feature in inputs.features)
        self.selector = FeatureSelector(inputs)
        self._has_hashed_features = any(feature.kind == "hashed" for feature in inputs.features)

    @abstractmethod
    def convert_columns(self, columns: list[Column]) -> T:
        """Convert one column per feature, all of equal length. Categories are values."""

    @abstractmethod
    def convert_matrix(self, matrix: Array) -> T:
        """Convert an unmasked (rows, features) array of any dtype. Numbers are category codes."""

    @abstractmethod
    def convert_sparse(self, matrix: sparray) -> T:
        """Convert a real-valued SciPy matrix of shape (rows, features)."""

    def convert_frame(self, frame: frames.Frame, indices: list[int | None]) -> T:
        """Convert the columns of `frame` at `indices`."""
        return self.convert_columns(self.selector.read_frame_columns(frame, indices))

    def convert_row(self, cells: list[object]) -> T:
        """Convert the cells of a single named row."""
        return self._convert_rows([cells])

    def read(self, x: object) -> T:
        if isinstance(x, np.ndarray):
            return self._read_array(x)
        if type(x) is dict:
            return self._read_mapping(x)
        if frame := frames.as_frame(x):
            return self.read_frame(frame)
        if isinstance(x, list | tuple):
            return self._read_sequence(x)
        if frames.is_instance(x, "scipy.sparse", "sparray", "spmatrix"):  # DOK is also a Mapping.
            return self._read_sparse(x)
        if isinstance(x, Mapping):
            return self._read_mapping(x)
        if record := read_record(x, self.feature_names):
            return self._read_records([record])
        if hasattr(x, "__array__"):
            return self._read_array(np.asarray(x))
        raise DataError(
            f"cannot predict from a {type(x).__name__}; pass an array, a list of rows, a dict, "
            "a sparse matrix, or a pandas, Polars or Arrow frame"
        )

    def read_frame(self, frame: frames.Frame) -> T:
        indices = self.selector.match_labels(tuple(frame.labels))
        if self.inputs.integer_rules:
            arrays = [None if index is None else frame.get_array(index) for index in indices]
            validate_integer_columns(self.inputs, arrays)
        return self.convert_frame(frame, indices)

    def _read_array(self, array: Array) -> T:
        if labels := array.dtype.names:
            table = array.reshape(-1)
            return self._read_mapping({label: table[label] for label in labels})
        self._validate_shape(array.shape)
        if array.dtype == np.float16:
            self.selector.resolve_dtypes(
                (array.dtype,) * len(self.feature_names)
            )  # Raises for a pipeline.
        matrix = fill_masked(array).reshape(-1, len(self.feature_names))
        validate_integer_matrix(self.inputs, matrix)
        return self.convert_matrix(matrix)

    def _read_sparse(self, matrix: sparray) -> T:
        if self.inputs.absent == "error":
            raise DataError(
                "this model takes no sparse matrix, since its steps or members do not agree on "
                "what an absent entry means; pass a dense array"
            )
        self._validate_shape(matrix.shape)
        if matrix.dtype.kind not in "fiub":
            raise DataError(f"the sparse matrix has the type {matrix.dtype}; pass real numbers")
        matrix = matrix if matrix.ndim == 2 else matrix.reshape(1, -1)
        validate_integer_matrix(self.inputs, matrix)
        return self.convert_sparse(matrix)

    def _read_mapping(self, x: Mapping[Hashable, object]) -> T:
        keys, values = tuple(x), list(x.values())
        cells = self.selector.select_cells(keys, values)
        is_scalar = set(map(type, cells)) <= _SCALAR_TYPES or not any(map(is_collection, cells))
        if is_scalar and not self.selector.has_unused_array(keys, values):
            return self.convert_row(cells)
        return self.convert_columns(self.selector.read_dict_columns(keys, values))

    def _read_sequence(self, x: Sequence[object]) -> T:
        names = self.feature_names
        if not x:
            return self.convert_matrix(np.empty((0, len(names))))
        if type(x) not in (list, tuple) and (record := read_record(x, names)):
            return self._read_records([record])
        if type(x[0]) not in _SCALAR_TYPES and not set(map(type, x)) <= _UNLABELED_ROW_TYPES:
            records = [read_record(row, names) for row in x]
            if None not in records:
                return self._read_records([record for record in records if record])
            if any(records):
                row_index = records.index(None)
                raise DataError(
                    f"row {row_index} is a {type(x[row_index]).__name__} without labels, but other "
                    "rows have them; label every row or none"
                )
        try:
            array = np.array(x)
        except TypeError:  # The cells have no common dtype; each column reports its own error.
            array = np.array(x, object)
        except ValueError:
            raise DataError(
                f"the rows differ in length; give each one {len(names)} single values"
            ) from None
        if self.inputs.type_groups and array.dtype.kind == "f":
            array = array.astype(FLOAT64, copy=False)  # As scikit-learn reads a list.
        # NumPy converts numbers beside strings to strings, and rounds large integers beside floats.
        needs_objects = array.dtype.kind in "US" or self._has_hashed_features
        return self._read_array(np.array(x, object) if needs_objects else array)

    def _read_records(self, records: Sequence[Record]) -> T:
        rows = []
        first_labels = records[0][0]
        for row_index, (labels, cells) in enumerate(records):
            if not self.inputs.named and labels != first_labels:
                # Features are matched by position, and the first row defines the positions.
                cells_by_label = dict(zip(labels, cells, strict=True))
                indices = self.selector.match_labels(first_labels)
                required = [first_labels[index] for index in indices if index is not None]
                if not cells_by_label.keys() >= set(required) or (
                    len(labels) != len(first_labels)
                    and tuple(map(str, required)) != self.feature_names
                ):
                    raise DataError(
                        f"row {row_index} has other keys than row 0; give every row the same"
                    )
                rows.append(
                    self.selector.select_cells(
                        tuple(required), [*map(cells_by_label.get, required)]
                    )
                )
                continue
            try:
                rows.append(self.selector.select_cells(labels, cells))
            except DataError as error:
                raise DataError(f"row {row_index} (counting from 0): {error}") from None
        return self.convert_row(rows[0]) if len(rows) == 1 else self._convert_rows(rows)

    def _convert_rows(self, rows: list[list[object]]) -> T:
        columns = map(from_cells, zip(*rows, strict=True), self.feature_names, strict=True)
        return self.convert_columns(list(columns))

    def _validate_shape(self, shape: tuple[int, ...]) -> None:
        count = len(self.feature_names)
        if len(shape) not in (1, 2) or shape[-1] != count:
            raise DataError(
                f"the model takes {count} features ({format_list(self.feature_names)}), but the "
                f"data has shape {shape}; pass shape (rows, {count}), or ({count},) for one row"
            )
