"""Parses one block of a CSV file.

Polars pads a short row with nulls and misreads a stray quote. A block therefore goes to it directly
only if its punctuation forms a regular grid; otherwise the `csv` module validates and rewrites it.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from treesmith.errors import DataError
from treesmith.io.base import ColumnSelection, ReadOptions
from treesmith.io.csv.decimal_mark import detect_decimal_mark
from treesmith.io.csv.dialect import SAMPLE_ROWS, Dialect, Record, iter_records


class OpenQuoteError(DataError):
    """A block ends inside a quoted cell, which the next block may close."""


class BlockParser:
    def __init__(self, dialect: Dialect, options: ReadOptions, selection: ColumnSelection) -> None:
        self._dialect, self._selection, self._separator = dialect, selection, dialect.separator
        separator, column_count = dialect.separator.encode(), len(dialect.column_names)
        self._non_punctuation = bytes(set(range(256)) - set(separator + b'"\r\n'))
        self._names = list(map(str, range(column_count)))
        self.empty_row_line = separator * (column_count - 1) + b"\n"
        """A row of empty cells, which is also the punctuation of any unquoted row."""
        self.decimal = options.decimal
        """None until a block shows the decimal mark."""
        features, incomplete = set(selection.feature_indices), dialect.incomplete_columns
        self.empty_rows = options.empty_rows if features else bool(options.empty_rows)
        # An all-empty row is plausible if other rows lack a feature and every other column.
        others = set(range(column_count)) - features
        self._expects_empty_rows = bool(incomplete & features) and others <= incomplete
        self._has_backslash_escapes = options.backslash_escapes
        escaped = re.escape(separator)
        self._quoted_cell = re.compile(rb'(?s)(?<![^%b\r\n])"(?:[^"\\]++|\\.)*+(?:"|\Z)' % escaped)
        self._doubled_quote = re.compile(rb'[^%b\r\n"\\]""' % escaped)

    def parse_block(self, block: bytes, line_offset: int) -> tuple[bytes, pl.DataFrame, int]:
        """Return the block with its quotes escaped by doubling, its rows, and its line count.

        Backslashes are escapes, as Spark writes them, from the first block that requires it.
        """
        if self._has_backslash_escapes:
            block = self._convert_escapes(block)
        if self._has_backslash_escapes is not None or b"\\" not in block:
            return block, *self._parse_standard(block, line_offset)
        try:
            frame, line_count = self._parse_standard(block, line_offset)
        except DataError as error:
            block = self._convert_escapes(block)
            try:
                frame, line_count = self._parse_standard(block, line_offset)
            except DataError as converted_error:
                raise (
                    converted_error if isinstance(converted_error, OpenQuoteError) else error
                ) from None
            self._has_backslash_escapes = True
        else:
            self._check_backslashes(block, frame, line_offset)
        return block, frame, line_count

    def _check_backslashes(self, block: bytes, frame: pl.DataFrame, line_offset: int) -> None:
        """Reject a block that is also valid with backslash escapes, but then has other values."""
        if b"\\\\" not in block or (converted := self._convert_escapes(block)) == block:
            return
        unescaped = re.sub(rb'\\["\\]', b"", b"".join(self._quoted_cell.findall(block)))
        if b"\\" in unescaped or self._doubled_quote.search(block):  # Spark writes neither.
            self._has_backslash_escapes = False
            return
        try:
            converted_frame, _ = self._parse_standard(converted, line_offset)
        except DataError:
            return
        if not converted_frame.equals(frame):
            raise DataError(
                r"a quoted cell contains \\, which Spark writes for one backslash; pass "
                "--backslash-escapes to read one, or --no-backslash-escapes to read two"
            )

    def _convert_escapes(self, block: bytes) -> bytes:
        def convert_cell(cell: re.Match[bytes]) -> bytes:
            runs = cell[0].split(b"\\\\")
            return b"\\".join(run.replace(b'\\"', b'""') for run in runs)

        return self._quoted_cell.sub(convert_cell, block) if b"\\" in block else block

    def _parse_standard(self, block: bytes, line_offset: int) -> tuple[pl.DataFrame, int]:
        if not block:
            return self.read_frame(block), 0
        block = block if block.endswith(b"\n") else block.removesuffix(b"\r") + b"\n"
        punctuation = block.translate(None, self._non_punctuation)
        if not self._dialect.is_padded and self._is_grid(block, punctuation):
            with suppress(pl.exceptions.PolarsError):
                frame = self._read_typed_frame(block)
                if not self._has_empty_row(frame, block):
                    return frame, punctuation.count(b"\n")
        normalized = io.StringIO()
        writer = csv.writer(normalized, delimiter=self._separator)
        writer.writerows(cells for _, cells in self.iter_rows(block, line_offset))
        return self._read_typed_frame(normalized.getvalue().encode()), len(block.splitlines())

    def _is_grid(self, block: bytes, punctuation: bytes) -> bool:
        if b'"' in punctuation:
            if not self._has_only_enclosing_quotes(block):
                return False
            punctuation = re.sub(rb'"[^"]*"', b"", punctuation.replace(b'""', b""))
        if b"\r" in punctuation:
            punctuation = punctuation.replace(b"\r\n", b"\n")
        return punctuation == self.empty_row_line * (len(punctuation) // len(self.empty_row_line))

    def _has_only_enclosing_quotes(self, block: bytes) -> bool:
        data = np.frombuffer(block, np.uint8)
        quotes = np.flatnonzero(data == ord('"'))
        # Index -1 is the block's final line end, which stands for the one before its first byte.
        neighbors = np.concatenate([data[quotes[::2] - 1], data[quotes[1::2] + 1]])
        return len(neighbors.tobytes().translate(None, self._non_punctuation)) == len(quotes)

    def _has_empty_row(self, frame: pl.DataFrame, block: bytes) -> bool:
        if not all(column.has_nulls() for column in frame):
            return False
        return b"\n" + self.empty_row_line in b"\n" + block.replace(b"\r\n", b"\n")

    def _read_typed_frame(self, block: bytes) -> pl.DataFrame:
        """Parse numeric columns as Float64 if the decimal mark allows it, else as text."""
        may_group_digits = not self.decimal and self._separator not in ", " and b"." in block
        if may_group_digits:
            # The first rows usually show the mark, which avoids reading the block as text.
            with suppress(DataError):
                if self._detect_decimal_mark(self.read_frame(block, row_limit=SAMPLE_ROWS)) == ".":
                    self.decimal, may_group_digits = ".", False
        frame = None
        if (
            self.decimal != ","
            and any(self._selection.may_parse_as_numbers.values())
            and not may_group_digits
        ):
            with suppress(pl.exceptions.ComputeError):
                frame = self.read_frame(block, parse_numbers=True)
        if frame is None:
            frame = self.read_frame(block)
        self.decimal = self.decimal or self._detect_decimal_mark(frame)
        return frame

    def _detect_decimal_mark(self, frame: pl.DataFrame) -> str | None:
        column_names, indices = self._dialect.column_names, self._selection.decimal_mark_indices
        columns = [(column_names[index], frame.get_column(str(index))) for index in indices]
        floats = (column for _, column in columns if column.dtype.is_float())
        if any((column != column.floor()).any() for column in floats):
            return "."
        texts = [(label, column) for label, column in columns if column.dtype == pl.String]
        return detect_decimal_mark(texts, self._separator)

    def read_frame(
        self, block: bytes, parse_numbers: bool = False, row_limit: int | None = None
    ) -> pl.DataFrame:
        columns = self._selection.may_parse_as_numbers
        # The generated header keeps Polars from reading a first cell as a compression signature.
        return pl.read_csv(
            self._separator.join(self._names).encode() + b"\n" + block,
            separator=self._separator,
            n_rows=row_limit,
            columns=sorted(columns),
            schema={
                name: pl.Float64 if parse_numbers and columns.get(index) else pl.String
                for index, name in enumerate(self._names)
            },
        )

    def iter_rows(self, block: bytes, line_offset: int) -> Iterator[Record]:
        """Yield the first line number and the cells of each row, validated by the `csv` module."""
        is_padded, width, line = self._dialect.is_padded, len(self._names), line_offset + 1
        records = iter_records(
            block.decode(), self._separator, is_padded=is_padded, strict=not is_padded
        )
        try:
            for end, cells in records:
                cells = [cell.strip() for cell in cells] if is_padded else cells
                if not "".join(cells).strip():
                    if max(len(cells), 1) == width and self._should_keep_empty_row(line, cells):
                        yield line, [""] * width
                elif len(cells) < width or "".join(cells[width:]).strip():
                    raise DataError(
                        f"line {line} has {len(cells)} cells but the table has {width} columns; "
                        f"complete or remove the line, or quote any cell with {self._separator!r}"
                    )
                else:
                    yield line, cells[:width]
                line = line_offset + end + 1
        except csv.Error as error:
            error_type = OpenQuoteError if "end of data" in str(error) else DataError
            raise error_type(
                f"line {line} has a quoted cell that does not end at a separator; close the "
                "quote, and double any quote inside it"
            ) from None

    def _should_keep_empty_row(self, line: int, cells: list[str]) -> bool:
        if self.empty_rows is not None:
            return self.empty_rows
        if self._expects_empty_rows or cells == [""]:  # A one-column table writes it as `""`.
            return True
        raise build_empty_row_error(line)


def build_empty_row_error(line: int) -> DataError:
    return DataError(
        f"line {line} has only empty cells; pass --empty-rows if such a line is a row of missing "
        "values, or --no-empty-rows to skip it"
    )
