"""Selects each feature's cell or column from a record, a dict of columns, a frame or a matrix."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Sized
from functools import lru_cache, partial
from typing import Any, TypeGuard

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.model.arrays import Array
from treesmith.model.signature import Feature, Inputs
from treesmith.runtime.inputs import frames
from treesmith.runtime.inputs.columns import (
    Column,
    DictionaryColumn,
    broadcast_column,
    from_array,
)
from treesmith.runtime.inputs.integer_types import validate_integer_columns
from treesmith.runtime.inputs.names import match_features, match_keys
from treesmith.runtime.inputs.nulls import Sentinel, mark_none
from treesmith.runtime.inputs.type_groups import get_declared_dtype, resolve_dtypes


class FeatureSelector:
    """Applies those rules of a folded pipeline that depend on the container.

    In its results, an unused or absent feature holds a constant, a column has the dtype that the
    pipeline computes in, and a None that is not NaN is a `Sentinel`.
    """

    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.match_labels = lru_cache(maxsize=16)(partial(_match_named_input, inputs))
        self._match_keys = lru_cache(maxsize=256)(partial(_match_record, inputs))
        self._match_dict = lru_cache(maxsize=16)(partial(_match_dict, inputs))
        self.resolve_dtypes = lru_cache(maxsize=16)(partial(resolve_dtypes, inputs))
        self._grouped_features = set[int]().union(*inputs.type_groups)
        self.absent_cells = [_get_absent_cell(feature, inputs) for feature in inputs.features]
        self._unused_features = [
            index for index, feature in enumerate(inputs.features) if not feature.is_used
        ]
        self._none_categories = [
            index for index, feature in enumerate(inputs.features) if feature.none == "category"
        ]

    def select_cells(self, labels: tuple[Hashable, ...], cells: Sequence[object]) -> list[object]:
        """Return a record's cell for each feature."""
        row = [
            absent_cell if index is None else cells[index]
            for index, absent_cell in zip(self._match_keys(labels), self.absent_cells, strict=True)
        ]
        for index in self._none_categories:
            if row[index] is None:
                row[index] = Sentinel.NONE
        return row

    def has_unused_array(self, keys: tuple[Hashable, ...], values: list[object]) -> bool:
        """Return whether a dict holds an array for an unused feature, which sets the row count."""
        indices = self._match_dict(keys) if self._unused_features else []
        return any(
            _is_array(values[key_index])
            for index in self._unused_features
            if (key_index := indices[index]) is not None
        )

    def read_dict_columns(self, keys: tuple[Hashable, ...], values: list[object]) -> list[Column]:
        """Read a dict of columns, and broadcast its scalars to their length."""
        features = self.inputs.features
        sources = {
            index: values[key_index]
            for index, key_index in enumerate(self._match_dict(keys))
            if key_index is not None
        }
        scalars = {index for index, source in sources.items() if not is_collection(source)}
        sources |= {index: _wrap_scalar(sources[index]) for index in scalars}
        arrays = [*map(sources.get, range(len(features)))]
        validate_integer_columns(self.inputs, arrays)
        dtypes = self._select_dtypes(arrays, get_declared_dtype)
        columns = {
            index: _cast_column(_read_dict_column(features[index], source), dtypes.get(index))
            for index, source in sources.items()
            if features[index].is_used
        }
        lengths = {index: len(columns[index]) for index in columns if index not in scalars} or {
            index: len(source)
            for index, source in sources.items()
            if index not in scalars and _is_array(source)
        }
        row_count = lengths[first := min(lengths)]
        for index, length in lengths.items():
            if length != row_count:
                raise DataError(
                    f"the column {features[index].name!r} has {length} values but "
                    f"{features[first].name!r} has {row_count}; give every column the same length, "
                    "or a scalar to use in every row"
                )
        for index in scalars & columns.keys():
            columns[index] = broadcast_column(columns[index], row_count)
        return [
            columns[index] if index in columns else self._repeat_absent_cell(index, row_count)
            for index in range(len(features))
        ]

    def read_frame_columns(self, frame: frames.Frame, indices: list[int | None]) -> list[Column]:
        arrays, dtypes = self.select_arrays(frame, indices)
        return [
            self.read_frame_column(frame, index, array, dtypes.get(index), frame.row_count)
            for index, array in enumerate(arrays)
        ]

    def select_arrays(
        self, frame: frames.Frame, indices: list[int | None]
    ) -> tuple[list[Any], dict[int, np.dtype]]:
        """Return each feature's array, or None if it is unused, and the dtypes to read them in."""
        arrays = [None if index is None else frame.get_array(index) for index in indices]
        dtypes = self._select_dtypes(arrays, partial(frame.get_sklearn_dtype, inputs=self.inputs))
        pairs = zip(self.inputs.features, arrays, strict=True)
        return [array if feature.is_used else None for feature, array in pairs], dtypes

    def read_frame_column(
        self, frame: frames.Frame, index: int, array: Any, dtype: np.dtype | None, row_count: int
    ) -> Column:
        """Read an array from `select_arrays`, or a slice of it that has `row_count` rows."""
        if array is None:
            return self._repeat_absent_cell(index, row_count)
        feature = self.inputs.features[index]
        column = _cast_column(frame.read_array(array, feature.name), dtype)
        if feature.none == "missing" or (frame.holds_records and feature.none != "category"):
            return column
        return mark_none(column, array)

    def read_matrix_column(self, matrix: Array, index: int) -> Column:
        feature, array = self.inputs.features[index], matrix[:, index]
        if not feature.is_used:
            return self._repeat_absent_cell(index, len(matrix))
        column = from_array(array, feature.name)
        return column if feature.none == "missing" else mark_none(column, array)

    def _select_dtypes(
        self, arrays: Sequence[Any], get_dtype: Callable[[Any], np.dtype]
    ) -> dict[int, np.dtype]:
        if not self.inputs.type_groups:
            return {}
        dtypes = (
            get_dtype(array) if array is not None and index in self._grouped_features else None
            for index, array in enumerate(arrays)
        )
        return self.resolve_dtypes(tuple(dtypes))

    def _repeat_absent_cell(self, index: int, row_count: int) -> Column:
        if isinstance(cell := self.absent_cells[index], Sentinel):
            return DictionaryColumn([cell], np.zeros(row_count, np.intp))
        return np.full(row_count, cell)


def _match_named_input(inputs: Inputs, labels: Sequence[Hashable]) -> list[int | None]:
    """Call `match_features`, and reject models that cannot encode category values."""
    indices = match_features(inputs, labels)
    if inputs.codes_unconfirmed:
        names = [
            feature.name
            for feature in inputs.features
            if feature.kind == "category" and feature.categories is None
        ]
        raise DataError(
            f"the model stores no category values for {format_list(names)}, so it cannot encode "
            "the values of a named input; if the data holds the codes of training, load the model "
            "with category_codes=True (--category-codes), or pass a matrix"
        )
    return indices


def _match_record(inputs: Inputs, keys: Sequence[Hashable]) -> list[int | None]:
    """Return the index in `keys` of each feature, or None if it is absent or unused."""
    indices = _match_dict(inputs, keys)
    pairs = zip(inputs.features, indices, strict=True)
    return [index if feature.is_used else None for feature, index in pairs]


def _match_dict(inputs: Inputs, keys: Sequence[Hashable]) -> list[int | None]:
    return (_match_named_input if inputs.absent_keys == "error" else match_keys)(inputs, keys)


def _get_absent_cell(feature: Feature, inputs: Inputs) -> float | Sentinel:
    if not feature.is_used:
        return 0.0
    if feature.categories is not None:
        return Sentinel.ABSENT
    return np.nan if inputs.absent_keys == "missing" else 0.0


def _read_dict_column(feature: Feature, values: object) -> Column:
    if isinstance(values, Mapping | set | frozenset):
        raise DataError(
            f"the dict holds a {type(values).__name__} for {feature.name!r}; give it one "
            "value, or a list or array of values"
        )
    column = frames.as_column(values, feature.name)
    return mark_none(column, values) if feature.none == "category" else column


def _wrap_scalar(value: object) -> Array | list[object]:
    """Return a column of one row. A NumPy number keeps its dtype, as it would in an array."""
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return np.reshape(value, 1)
    return [value]


def _is_array(value: object) -> TypeGuard[Sized]:
    return is_collection(value) and hasattr(value, "__array__")


def _cast_column(column: Column, dtype: np.dtype | None) -> Column:
    if dtype is None or isinstance(column, DictionaryColumn):
        return column
    return column.astype(dtype, copy=False)


def is_collection(value: object) -> bool:
    return (
        isinstance(value, Sized)
        and not isinstance(value, str | bytes)
        and getattr(value, "ndim", 1) > 0
    )
