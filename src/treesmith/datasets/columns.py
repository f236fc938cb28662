"""Reads arguments that hold one value per row, such as `y`, `sample_weight` and `groups`."""

from collections.abc import Sized

import numpy as np

from treesmith.errors import DataError
from treesmith.formatting import format_count, format_value
from treesmith.model.arrays import Array
from treesmith.runtime.inputs import CellError, frames
from treesmith.runtime.inputs.columns import DictionaryColumn, as_dictionary_column, is_missing


def read_numbers(
    values: object, name: str, row_count: int | None = None, *, multioutput: bool = False
) -> Array:
    """Return finite float64 values of shape (rows,) or, if `multioutput`, (rows, outputs)."""
    try:
        numbers = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} must hold numbers: {error}") from None
    numbers = _flatten_column(numbers)
    if numbers.ndim != 1 and not (multioutput and numbers.ndim == 2):
        raise DataError(f"{name} has shape {numbers.shape}; pass one value per row")
    if row_count is not None:
        check_row_count(numbers, name, row_count)
    if not (is_finite := np.isfinite(numbers)).all():
        index = tuple(np.argwhere(~is_finite)[0].tolist())
        problem = f"the value is missing or infinite ({numbers[index]}); fill it in or drop the row"
        raise CellError(index[0], get_column_name(values, name), problem)
    return np.ascontiguousarray(numbers)


def read_categorical(values: object, name: str) -> DictionaryColumn:
    """Dictionary-encode a column that has no missing value. Unused entries may remain."""
    if frame := frames.as_frame(values):
        if len(frame.labels) != 1:
            raise DataError(f"{name} has {len(frame.labels)} columns; pass one")
        column = frame.read_column(0, name)
    elif isinstance(values, Sized) and not isinstance(values, str):
        flat = _flatten_column(values) if isinstance(values, np.ndarray) else values
        column = frames.as_column(flat, name)
    else:
        raise DataError(f"{name} is {format_value(values)}; pass one value per row")
    encoded = as_dictionary_column(column)
    is_null = np.array([*map(is_missing, encoded.values), True])[encoded.codes]
    if is_null.any():
        problem = "the value is missing; fill it in or drop the row"
        raise CellError(int(is_null.argmax()), get_column_name(values, name), problem)
    return encoded


def encode_distinct(values: object, name: str) -> DictionaryColumn:
    """Return the distinct values in order of first appearance, and each row's index into them."""
    encoded = read_categorical(values, name)
    used_codes = list(dict.fromkeys(encoded.codes.tolist()))
    indices: dict[object, int] = {}
    code_map = np.zeros(len(encoded.values), np.intp)
    code_map[used_codes] = [
        indices.setdefault(encoded.values[code], len(indices)) for code in used_codes
    ]
    return DictionaryColumn(list(indices), code_map[encoded.codes])


def read_groups(groups: object, row_count: int) -> Array:
    """Return each row's group index, numbered from 0 in order of first appearance."""
    group_indices = encode_distinct(groups, "groups").codes
    check_row_count(group_indices, "groups", row_count)
    return group_indices


def check_row_count(values: Sized, name: str, row_count: int) -> None:
    if len(values) != row_count:
        raise DataError(
            f"{name} has {format_count(len(values), 'value')} for "
            f"{format_count(row_count, 'row')}; pass one value per row"
        )


def get_column_name(values: object, default: str) -> str:
    """Return the name of a series or of a frame's only column."""
    names = getattr(values, "columns", None)
    name = names[0] if names is not None and len(names) == 1 else getattr(values, "name", None)
    return name if name and isinstance(name, str) else default


def _flatten_column(array: Array) -> Array:
    return array[:, 0] if array.shape[1:] == (1,) else array
