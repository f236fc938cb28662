"""Builds typed columns from decoded JSON records."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
import polars as pl

from treesmith.io.integers import build_text_column, has_long_integers
from treesmith.io.json_lines.keys import Record

_DTYPES: dict[frozenset[type], Sequence[type[pl.DataType]]] = {
    frozenset(): [pl.Null],
    frozenset([bool]): [pl.Boolean],
    frozenset([int]): [pl.Int64, pl.UInt64],
    frozenset([float]): [pl.Float64],
    frozenset([int, float]): [pl.Float64],
    frozenset([str]): [pl.String],
}


def build_columns(records: list[Record], keys: Mapping[str, bool]) -> list[pl.Series]:
    if 4 * sum(map(len, records)) >= len(records) * len(keys):
        return [
            _build_column([record.get(key) for record in records], is_numeric)
            for key, is_numeric in keys.items()
        ]
    rows_by_key = defaultdict(list)
    for row, record in enumerate(records):
        for key in record:
            rows_by_key[key].append(row)
    columns = []
    for key, is_numeric in keys.items():
        rows = rows_by_key[key]
        values = _build_column([None, *(records[row][key] for row in rows)], is_numeric)
        value_indices = np.zeros(len(records), np.uint32)
        value_indices[rows] = np.arange(1, len(rows) + 1)
        columns.append(values.gather(value_indices))
    return columns


def _build_column(cells: list[object], is_numeric: bool) -> pl.Series:
    types = frozenset(map(type, cells)) - {type(None)}
    for dtype in _DTYPES.get(types, ()):
        with suppress(TypeError, OverflowError):  # An integer is out of the type's range.
            column = pl.Series(cells, dtype=dtype)
            if is_numeric or len(types) < 2 or not has_long_integers(column):
                return column
    return build_text_column(cells)
