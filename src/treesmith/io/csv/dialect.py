"""Detects a CSV file's separator, padding, title lines and header from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from treesmith.errors import DataError
from treesmith.io.base import ReadOptions, Request, is_numeric_feature
from treesmith.io.cells import BOOLEANS, NUMBER_PATTERN, NUMERIC_PLACEHOLDERS
from treesmith.io.text import MAX_ROW_BYTES
from treesmith.runtime.inputs.names import normalize_name

SEPARATORS = ",\t;| "
SAMPLE_ROWS = 200
MAX_COLUMNS = 250_000

_NUMBER = re.compile(NUMBER_PATTERN)
_QUOTED_ROW_NUMBER = re.compile(r'^"(\d+)"', re.MULTILINE)

Record = tuple[int, list[str]]
"""A line number and a row's cells."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    is_padded: bool
    """Whether spaces surround the cells, as the header shows."""
    column_names: list[str]
    has_header: bool
    skipped_line_count: int
    """The title lines and the header."""
    incomplete_columns: frozenset[int]
    """The columns that are empty in one of the first rows that has values."""


def iter_records(
    text: str, separator: str, *, is_padded: bool, strict: bool = False
) -> Iterator[Record]:
    """Yield the last line number and the cells of each record."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_padded, strict=strict)
    for cells in reader:
        yield reader.line_num, cells


def detect_dialect(head: str, options: ReadOptions, request: Request) -> Dialect:
    if "\0" in head:
        raise UnicodeError  # UTF-16 that decoded as UTF-8. `open_reader` writes the message.
    names = set(map(normalize_name, request.names))
    samples = {mark: _sample_records(head, mark) for mark in options.separator or SEPARATORS}
    separator = max(samples, key=lambda mark: _score_separator(samples[mark], mark, names, head))
    if not (sample := samples[separator]):
        raise DataError("it is empty; it needs a header, and then a line for each row")
    markers = {*map(str.strip, options.missing_markers), *NUMERIC_PLACEHOLDERS}
    start = 0 if options.header is False else _find_table_start(sample, names, markers)
    above, (line, cells), below = sample[:start], sample[start], sample[start + 1 :]
    if len(cells) > MAX_COLUMNS:
        raise DataError(f"line {line} has over {MAX_COLUMNS:,} cells, the limit; is this a table?")
    has_header = options.header
    if has_header is None:
        has_header = _detect_header(cells, below, names, markers, request)
    if has_header is None:
        raise DataError(
            f"line {line} may be a header or the first row; pass --header or --no-header"
        )

    records = iter_records(head, separator, is_padded=False)
    raw_cells = next(row for number, row in records if number >= line)
    is_padded = separator == " " or _has_padding(raw_cells)
    if has_header:
        rows, skipped_line_count = [row for _, row in below], line
        column_names = _read_column_names(
            [cell.strip() for cell in cells] if is_padded else raw_cells, rows
        )
        if _has_row_names(column_names, rows, head):
            column_names = ["", *column_names]
    else:
        if not all(_is_title(row, len(cells)) for _, row in above):
            above = []  # Those lines may be rows, so each must parse as one.
        rows = [row for _, row in sample[len(above) :]]
        skipped_line_count = max((number for number, row in above if _strip_filled(row)), default=0)
        column_names = [f"column_{index + 1}" for index in range(len(cells))]
    incomplete_columns = _find_incomplete_columns(rows, len(column_names))
    return Dialect(
        separator, is_padded, column_names, has_header, skipped_line_count, incomplete_columns
    )


def _has_padding(cells: list[str]) -> bool:
    """Return whether spaces surround each cell that follows a separator."""
    return len(cells) > 1 and all(cell != cell.strip() for cell in cells[1:])


def _read_column_names(header: list[str], rows: list[list[str]]) -> list[str]:
    if not header[-1] and rows and max(map(len, rows)) == len(header) - 1:
        return header[:-1]  # Only the header ends with a separator.
    return header


def _has_row_names(header: list[str], rows: list[list[str]], head: str) -> bool:
    """Return whether each row starts with a name that `header` omits, as in R's write.table.

    R quotes its row numbers. Without that evidence, the header could as well lack its last name.
    """
    if len(rows) < 2 or any(len(row) != len(header) + 1 for row in rows):
        return False
    if not any(row[-1].strip() for row in rows):
        return False  # Each row ends with a separator.
    names = {row[0] for row in rows}
    return len(names) == len(rows) and names <= set(_QUOTED_ROW_NUMBER.findall(head))


def _find_incomplete_columns(rows: list[list[str]], column_count: int) -> frozenset[int]:
    stripped = ([cell.strip() for cell in row[:column_count]] for row in rows)
    return frozenset(
        index for row in filter(any, stripped) for index, cell in enumerate(row) if not cell
    )


def _sample_records(head: str, separator: str) -> list[Record]:
    sample: list[Record] = []
    with suppress(csv.Error):
        records = iter_records(head, separator, is_padded=True)
        filled = ((line, cells[: MAX_COLUMNS + 1]) for line, cells in records if _is_filled(cells))
        sample.extend(islice(filled, SAMPLE_ROWS))
    return sample


def _is_filled(cells: list[str]) -> bool:
    return len(cells) > 1 or bool(cells and cells[0].strip())


def _count_matches(cells: list[str], names: set[str]) -> int:
    """Count the `names` in `cells`. Numeric names such as `400` count only if all names match."""
    matches = names.intersection(map(normalize_name, set(cells)))
    return (
        len(matches) if matches == names else sum(not _NUMBER.fullmatch(name) for name in matches)
    )


def _find_common_width(sample: list[Record]) -> tuple[int, int]:
    """Return the most common cell count, and the number of rows that have it."""
    widths = Counter(len(cells) for _, cells in sample)
    return max(widths.items(), key=lambda item: item[::-1], default=(0, 0))


def _score_separator(
    sample: list[Record], separator: str, names: set[str], head: str
) -> tuple[int, ...]:
    """Rank a separator by the names that it reveals, then by its rows of equal width."""
    match_count = max((_count_matches(cells, names) for _, cells in sample), default=0)
    width, row_count = _find_common_width(sample)
    if sample and _has_row_names(sample[0][1], [cells for _, cells in sample[1:]], head):
        row_count += 1
    # Spaces are common inside cells, and so are commas where another mark separates them.
    if width < 2 or (separator == " " and row_count < len(sample)):
        return (match_count,)
    return match_count, separator != " ", row_count, separator != ","


def _find_table_start(sample: list[Record], names: set[str], markers: Collection[str]) -> int:
    """Return the index of the first record after the title lines."""
    width, _ = _find_common_width(sample)
    scores = [(_count_matches(cells, names), len(cells) == width) for _, cells in sample]
    if max(scores)[0]:
        return scores.index(max(scores))
    for index, (_, cells) in enumerate(sample):
        filled = _strip_filled(cells)
        if 2 * len(filled) > width or (filled and all(_is_value(cell, markers) for cell in filled)):
            return index
    return 0


def _strip_filled(cells: list[str]) -> list[str]:
    return list(filter(None, map(str.strip, cells)))


def _is_value(text: str, markers: Collection[str]) -> bool:
    """Return whether `text` is a number, a boolean or a missing marker."""
    return text in markers or text.lower() in BOOLEANS or bool(_NUMBER.fullmatch(text))


def _is_title(cells: list[str], width: int) -> bool:
    """Return whether a line above a table without a header cannot be one of its rows."""
    filled = _strip_filled(cells)
    return not filled or (len(cells) < width and not any(map(_NUMBER.fullmatch, filled)))


def _detect_header(
    cells: list[str],
    below: list[Record],
    names: set[str],
    markers: Collection[str],
    request: Request,
) -> bool | None:
    """Return whether `cells` are a header, or None if that is ambiguous."""
    if _count_matches(cells, names):
        return True
    filled = _strip_filled(cells)
    if values := [cell for cell in filled if _is_value(cell, markers)]:
        # pandas numbers the columns of an unnamed matrix, and users reorder them.
        is_numbering = set(values) == set(map(str, range(len(values))))
        return None if is_numbering and (len(values) > 2 or len(values) == len(cells)) else False
    if not any(map(str.isalnum, "".join(filled))) or len(set(filled)) == 1 < len(filled):
        return False  # Such as -,-,- with no --na.
    inputs = request.inputs
    if inputs is None or inputs.named:
        if request.names or not below:
            return True  # The caller reports the names that it lacks.
    elif not inputs.unplaced_categories and all(map(is_numeric_feature, inputs.features)):
        return True
    has_word_above_number = any(
        name.strip() and _NUMBER.fullmatch(cell.strip())
        for _, row in below
        for name, cell in zip(cells, row, strict=False)
    )
    return True if has_word_above_number else None
