"""Keeps integers beyond 2**53 exact where a column mixes numeric types."""

import json
from collections import defaultdict
from collections.abc import Iterable

import polars as pl

from treesmith.io.base import ColumnSelection
from treesmith.runtime.inputs.columns import MAX_EXACT_INTEGER


class IntegerGuard:
    """Keeps 64-bit integers exact when a consumer concatenates chunks of different types."""

    def __init__(self) -> None:
        self._dtypes: defaultdict[int, set[pl.DataType]] = defaultdict(set)
        self._long_integer_indices: set[int] = set()

    def convert_columns(
        self, columns: Iterable[pl.Series], selection: ColumnSelection
    ) -> dict[int, pl.Series]:
        """Key `columns` by their index in the file. Those parsed as numbers are unchanged."""
        return {
            index: column if is_numeric else self._convert_column(index, column)
            for (index, is_numeric), column in zip(
                selection.may_parse_as_numbers.items(), columns, strict=True
            )
        }

    def _convert_column(self, index: int, column: pl.Series) -> pl.Series:
        """Cast `column` to text if a common numeric type would round it or an earlier chunk."""
        if not column.dtype.is_numeric():
            return column
        dtypes = self._dtypes[index]
        dtypes.add(column.dtype)
        if not column.dtype.is_float() and has_long_integers(column):
            self._long_integer_indices.add(index)
        may_round = len(dtypes) > 1 and any(
            dtype.is_float() or dtype == pl.UInt64 for dtype in dtypes
        )
        if not may_round or index not in self._long_integer_indices:
            return column
        if column.dtype.is_float():
            return build_text_column(column.to_list()).alias(column.name)
        return column.cast(pl.String)


def has_long_integers(column: pl.Series) -> bool:
    return bool((column.cast(pl.Float64).abs() >= MAX_EXACT_INTEGER).any())


def build_text_column(cells: list[object]) -> pl.Series:
    return pl.Series(list(map(_format_cell, cells)), dtype=pl.String)


def _format_cell(cell: object) -> str | None:
    if cell is None or cell != cell:
        return None
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < MAX_EXACT_INTEGER:
        return str(int(cell))  # As a category, 3.0 is 3.
    return cell if isinstance(cell, str) else json.dumps(cell)
