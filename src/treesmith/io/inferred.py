"""Reads a whole table for training, and infers each column's type from its values."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from treesmith.errors import DataError
from treesmith.files import StrPath
from treesmith.formatting import format_list
from treesmith.io.base import DEFAULT_OPTIONS, ColumnSelection, ReadOptions, Request, locate_errors
from treesmith.io.cells import BOOLEANS, CellParser
from treesmith.io.columns import MAJORITY_FRACTION, has_identifier_name
from treesmith.io.opening import open_reader
from treesmith.model.arrays import compute_offsets
from treesmith.runtime.inputs.names import match_names

MAX_CODE_COUNT = 20
"""A column with more distinct numbers than this is a quantity, not a set of category codes."""
MAX_MARKER_COUNT = 3
"""Up to this many distinct words in a quantity are likely markers, however often they occur."""


@dataclass(frozen=True)
class InferredTable:
    frame: pl.DataFrame
    unnamed_positions: list[int]
    """The 1-based positions of columns left out for having no name, such as pandas' index."""


def infer_table(
    path: StrPath,
    *,
    needed: Sequence[str] = (),
    text: Sequence[str] = (),
    numbers: Sequence[str] = (),
    skip: Sequence[str] | None = (),
    read_options: ReadOptions = DEFAULT_OPTIONS,
) -> InferredTable:
    """Read every row. A text column becomes Int64, Float64, Boolean or String; null is missing.

    `needed` columns (a target, say) must be there, `text` and `numbers` columns get that type
    without inference, and `skip` columns are left out; `skip=None` leaves out all but the other
    three. All are found allowing for letter case and padding, and come back spelled as requested.

    Numbers are numbers even if quoted, and a stray word among them is an error. A few repeated
    codes, such as `007` and `012` or `0`, `1` and `2+`, stay text. Blank rows are dropped.
    """
    requested = list(dict.fromkeys([*needed, *text, *numbers, *(skip or ())]))
    with open_reader(path, read_options, Request(requested, loads_all_rows=True)) as reader:
        labels = {} if skip is None else dict(enumerate(map(str.strip, reader.column_names)))
        labels |= zip(match_names(requested, reader.column_names), requested, strict=True)
        skipped, text_names, number_names = set(skip or ()), set(text), set(numbers)
        names = {index: name for index, name in labels.items() if name and name not in skipped}
        _check_names(list(names.values()))
        chunks = list(reader.read_chunks(ColumnSelection(dict.fromkeys(names, False), names)))
        starts = compute_offsets([len(chunk.columns[min(names)]) for chunk in chunks]).tolist()

        def locate_row(row: int) -> str:
            index = bisect_right(starts, row) - 1
            return chunks[index].locate_row(row - starts[index])

        cells = CellParser(reader.decimal, read_options.missing_markers)
        typed_cells = CellParser(reader.decimal, tuple(read_options.na))
        columns, is_filled = {}, pl.repeat(False, starts[-1], eager=True)
        with locate_errors(locate_row):
            for index, name in names.items():
                column = pl.concat([chunk.columns[index] for chunk in chunks]).alias(name)
                if reader.is_typed:
                    column = typed_cells.mask_missing(column)
                is_filled |= column.is_not_null()
                if name in number_names:
                    column = cells.parse_numbers(column, name)
                elif name in text_names:
                    column = (
                        column.cast(pl.String) if reader.is_typed else cells.strip_cells(column)
                    )
                elif column.dtype == pl.String:
                    if (converted := _infer_numbers(column, cells)) is not None:
                        column = converted
                    elif not reader.is_typed:
                        column = cells.strip_cells(column)
                columns[name] = column
        unnamed_positions = [index + 1 for index, name in labels.items() if not name]
        return InferredTable(pl.DataFrame(columns).filter(is_filled), unnamed_positions)


def _check_names(names: list[str]) -> None:
    if not names:
        raise DataError("it has no named column to read; give it a header")
    if duplicates := sorted(name for name, count in Counter(names).items() if count > 1):
        raise DataError(
            f"more than one column is named {format_list(duplicates)}; rename or remove them"
        )


def _infer_numbers(column: pl.Series, cells: CellParser) -> pl.Series | None:
    """Return a String column as numbers or booleans, or None if it is text."""
    stripped = cells.strip_cells(column, numeric=True)
    numbers = cells.try_parse(stripped)
    if numbers.count() < stripped.count():
        if _is_mixed_text(stripped, numbers):
            return None
        remedy = "; if the column is not numbers, name it in --categorical or --drop"
        raise cells.build_number_error(stripped, numbers, column.name, remedy)
    if not numbers.count():
        return numbers
    if _is_zero_padded_code(stripped.drop_nulls()):
        return None
    if (integers := stripped.cast(pl.Int64, strict=False)).count() == numbers.count():
        return integers
    return numbers == 1 if stripped.str.to_lowercase().is_in(list(BOOLEANS)).all() else numbers


def _is_mixed_text(stripped: pl.Series, numbers: pl.Series) -> bool:
    """Return whether a column with some words is text, and not numbers with invalid cells."""
    words, values = stripped.filter(numbers.is_null()).drop_nulls(), numbers.drop_nulls()
    if values.is_empty():
        return True
    is_mostly_numeric = len(values) > MAJORITY_FRACTION * stripped.count()
    if (values % 1 == 0).all():
        if has_identifier_name(stripped.name):
            return True
        if values.n_unique() <= MAX_CODE_COUNT:
            # A single cell such as `3x` is more likely a typo than a category.
            has_typo = len(words) == 1 and words.str.contains(r"\d").any()
            return not is_mostly_numeric or (len(values) >= 4 * values.n_unique() and not has_typo)
    has_many_values = values.n_unique() > MAX_CODE_COUNT or len(values) > len(words)
    return not (is_mostly_numeric or (has_many_values and words.n_unique() <= MAX_MARKER_COUNT))


def _is_zero_padded_code(values: pl.Series) -> bool:
    return (
        2 * values.str.contains(r"^0\d+$").sum() >= len(values)
        and values.str.len_bytes().n_unique() == 1
        and values.n_unique() <= MAX_CODE_COUNT
    )
