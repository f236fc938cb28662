"""A library-independent column: a numeric array, or dictionary-encoded values."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import length_hint
from typing import Any

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_value
from treesmith.model.arrays import Array

MAX_EXACT_INTEGER = 2**53
"""float64 represents every integer up to this magnitude exactly."""

CHUNK_ROWS = 1 << 16
"""Temporary arrays of this length reuse memory; whole columns would incur page faults."""

_MAX_UNSORTED_ROWS = 16
_FLOAT_TYPES: set[type] = {float, np.float64, np.float32, type(None)}
NUMBER_TYPES = _FLOAT_TYPES | {int, np.int64, np.int32}


class CellError(DataError):
    """An invalid cell. Callers that pass rows in batches use the fields to adjust the location."""

    def __init__(self, row: int, column: str, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem

    def __str__(self) -> str:
        return f"row {self.row} (counting from 0), column {self.column!r}: {self.problem}"


@dataclass(frozen=True)
class DictionaryColumn:
    """Row `i` holds `values[codes[i]]`, or is missing if its code is -1.

    Python then processes each distinct value once, however many rows hold it.
    """

    values: Sequence[object]
    codes: Array
    categorical: bool = False
    """Whether the source column has a categorical dtype."""
    has_text_dtype: bool = False
    """Whether it has a string dtype, which is known even if every row is missing."""

    def __len__(self) -> int:
        return len(self.codes)

    def expand_table(self, table: Array) -> Array:
        """Return `table[codes]`. The last entry of `table` is for missing rows."""
        if len(self.codes) <= CHUNK_ROWS:
            return table.take(self.codes)
        entries = np.empty(len(self.codes), table.dtype)
        for start in range(0, len(entries), CHUNK_ROWS):  # `take` copies its indices to intp.
            rows = slice(start, start + CHUNK_ROWS)
            table.take(self.codes[rows], out=entries[rows], mode="wrap")
        return entries

    @property
    def has_text(self) -> bool:
        return self.has_text_dtype or any(isinstance(value, str | bytes) for value in self.values)


Column = Array | DictionaryColumn


def from_dictionary(
    codes: Array, size: int, get_values: Callable[[Array], Sequence[object]]
) -> DictionaryColumn:
    """Build a categorical column, reading at most one of the `size` dictionary values per row."""
    if size <= len(codes):
        return DictionaryColumn(get_values(np.arange(size)), codes, categorical=True)
    present = codes >= 0
    return DictionaryColumn(
        get_values(codes[present]), present.cumsum() * present - 1, categorical=True
    )


def from_array(array: Array, name: str) -> Column:
    if array.ndim != 1:
        raise DataError(f"the column {name!r} has shape {array.shape}; pass one value a row")
    if array.dtype.kind in "fiub" and type(array) is np.ndarray:
        return array
    if array.dtype.kind not in "fiubOUST":
        raise make_type_error(name, array.dtype)
    if array.dtype.kind == "f":
        return fill_masked(array)
    return from_cells(array.tolist(), name)


def from_cells(cells: Sequence[object], name: str) -> Column:
    if (types := set(map(type, cells))) <= NUMBER_TYPES:
        with suppress(OverflowError):
            numbers = np.array(cells, np.float64)
            if types <= _FLOAT_TYPES or is_in_exact_range(numbers):
                return numbers
    try:
        distinct = dict.fromkeys(remaining := iter(cells))
    except TypeError:  # The last cell that was consumed is unhashable.
        row = len(cells) - length_hint(remaining) - 1
        problem = f"{format_value(cells[row])} is not a single value; pass a number or a category"
        raise CellError(row, name, problem) from None
    codes = {value: code for code, value in enumerate(distinct)}
    return DictionaryColumn(
        list(codes), np.fromiter(map(codes.__getitem__, cells), np.intp, len(cells))
    )


def broadcast_column(column: Column, row_count: int) -> Column:
    """Repeat a column of one row with stride 0."""
    if isinstance(column, DictionaryColumn):
        return replace(column, codes=np.broadcast_to(column.codes, row_count))
    return np.broadcast_to(column, row_count)


def is_broadcast(column: Column) -> bool:
    array = column.codes if isinstance(column, DictionaryColumn) else column
    return len(array) > 1 and array.strides == (0,)


def get_first_row(column: Column) -> Column:
    if isinstance(column, DictionaryColumn):
        return replace(column, codes=column.codes[:1])
    return column[:1]


def is_in_exact_range(numbers: Array) -> bool:
    """Return whether no integer can have been rounded, which would change its category."""
    return not (np.abs(numbers) >= MAX_EXACT_INTEGER).any()


def as_dictionary_column(column: Column) -> DictionaryColumn:
    if isinstance(column, DictionaryColumn):
        return column
    if len(column) <= _MAX_UNSORTED_ROWS:
        return DictionaryColumn(column.tolist(), np.arange(len(column)))
    if column.dtype.kind == "i" and int(column.max()) - int(minimum := column.min()) < len(column):
        codes = column.astype(np.intp) - minimum  # Counting is much faster than sorting.
        present = np.bincount(codes) > 0
        return DictionaryColumn(
            (np.flatnonzero(present) + minimum).tolist(), (present.cumsum() - 1)[codes]
        )
    values, codes = np.unique(column, return_inverse=True)
    return DictionaryColumn(values.tolist(), codes)


def fill_masked(array: Array) -> Array:
    """Return a base-class array, with NaN or None for each masked value."""
    if type(array) is np.ndarray:
        return array
    mask = getattr(array, "mask", np.False_)
    base_array = np.asarray(array)
    if base_array.dtype.names or not mask.any():
        return base_array
    missing_value: Any = np.nan if base_array.dtype.kind == "f" else None
    return np.where(mask, missing_value, base_array)


def is_missing(value: object) -> bool:
    if value is None:
        return True
    pandas = sys.modules.get("pandas")
    return bool((pandas and value is pandas.NA) or value != value)


def make_type_error(name: str, dtype: object) -> DataError:
    return DataError(
        f"the column {name!r} has the type {dtype}, which is neither numbers nor categories; "
        "convert it as it was converted for training"
    )
