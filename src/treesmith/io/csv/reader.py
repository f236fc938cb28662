"""Splits a CSV file into blocks of complete records, and handles its footer."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, pairwise

import polars as pl

from treesmith.errors import DataError
from treesmith.formatting import format_list, format_value
from treesmith.io.base import ColumnSelection, RawChunk, ReadOptions, Request
from treesmith.io.csv.dialect import detect_dialect
from treesmith.io.csv.parser import BlockParser, OpenQuoteError, build_empty_row_error
from treesmith.io.text import MAX_ROW_BYTES, TextStream
from treesmith.runtime.inputs.names import find_names

_TOTAL_ROW = re.compile(rb'[ ",;\t|]*(grand )?totals?[ ":]*[,;\t|]', re.IGNORECASE)


class CsvReader:
    is_typed = False

    def __init__(self, text: TextStream, options: ReadOptions, request: Request) -> None:
        self._text, self._options = text, options
        self._dialect = dialect = detect_dialect(text.head.decode(), options, request)
        if len(dialect.column_names) == 1 and len(set(request.names)) > 1:
            raise DataError(
                f"it reads as the one column {format_value(dialect.column_names[0])}, but needs "
                f"{format_list(request.names)}; add them, or pass --separator"
            )
        # For a model with feature names, `read_batches` lists the header to add.
        if not dialect.has_header and not (request.inputs and request.inputs.named):
            _check_generated_names(request.names, dialect.column_names)
        text.head = b"".join(text.head.splitlines(keepends=True)[dialect.skipped_line_count :])
        self.column_names, self.has_header = dialect.column_names, dialect.has_header
        self.decimal, self.get_progress = options.decimal or ".", text.get_progress
        self._blank_bytes = dialect.separator.encode() + b" \r\n"

    def read_chunks(self, selection: ColumnSelection) -> Iterator[RawChunk]:
        parser = BlockParser(self._dialect, self._options, selection)
        row_offset, line_offset = 0, self._dialect.skipped_line_count

        def build_chunk(frame: pl.DataFrame, block: bytes) -> RawChunk:
            locate_row = partial(_locate_row, parser, block, row_offset, line_offset)
            return RawChunk({int(column.name): column for column in frame}, locate_row)

        pending, open_quote_error = b"", None
        for block, next_block in pairwise(chain(self._text.read_blocks(), [b""])):
            block = pending + block
            if not next_block:
                block = self._strip_footer(block, line_offset, parser)
            elif not next_block.strip(self._blank_bytes) and len(block) < MAX_ROW_BYTES:
                pending = block  # It may contain the last row.
                continue
            try:
                block, frame, line_count = parser.parse_block(block, line_offset)
            except OpenQuoteError as error:
                pending, open_quote_error = block, error
                if len(pending) > MAX_ROW_BYTES:
                    raise
                continue
            pending, self.decimal = b"", parser.decimal or "."
            if frame.height:
                yield build_chunk(frame, block)
            row_offset += frame.height
            line_offset += line_count
        if pending and open_quote_error:
            raise open_quote_error
        if not row_offset:
            yield build_chunk(parser.read_frame(b""), b"")

    def _strip_footer(self, block: bytes, line_offset: int, parser: BlockParser) -> bytes:
        """Return the file's last block without a spreadsheet's total row."""
        end = len(block.rstrip(self._blank_bytes))
        start = max(block.rfind(b"\n", 0, end), block.rfind(b"\r", 0, end)) + 1
        if _TOTAL_ROW.match(block, start) and self._options.total_row is not False:
            if self._options.total_row:
                return block[:start]
            raise DataError(
                f"line {line_offset + len(block[:end].splitlines())}, the last, may be a total of "
                "the others; pass --total-row to skip it, or --no-total-row to read it as a row"
            )
        trailing_lines, empty_row = block[end:].splitlines()[1:], parser.empty_row_line[:-1]
        if parser.empty_rows is None and empty_row in trailing_lines:
            last_line = line_offset + len(block[:end].splitlines())
            raise build_empty_row_error(last_line + trailing_lines.index(empty_row) + 1)
        return block


def _check_generated_names(names: Sequence[str], column_names: list[str]) -> None:
    indices = find_names(names, column_names)
    if missing := [name for name, index in zip(names, indices, strict=True) if index is None]:
        raise DataError(
            f"it has no header, and so no column {format_list(missing)}; add a first line with "
            f"the names, or name a column by its position, from {column_names[0]} "
            f"to {column_names[-1]}"
        )


def _locate_row(
    parser: BlockParser, block: bytes, row_offset: int, line_offset: int, row: int
) -> str:
    line, _ = next(islice(parser.iter_rows(block, line_offset), row, None))
    return f"row {row_offset + row + 1} (line {line})"
