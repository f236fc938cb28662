"""Streams JSON Lines. Uniform blocks are parsed by Polars, and others record by record."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice

import msgspec
import numpy as np
import polars as pl

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.io.base import ColumnSelection, RawChunk, ReadOptions, Request
from treesmith.io.integers import IntegerGuard, has_long_integers
from treesmith.io.json_lines.columns import build_columns
from treesmith.io.json_lines.keys import KeyIndex, KeyValidator, Record
from treesmith.io.text import TextStream

MAX_CHUNK_CELLS = 1 << 23
"""A block of sparse records is expanded to columns in chunks of at most this many cells."""
MAX_SPARSE_CELLS = 1 << 25
MIN_DENSITY = 0.005
"""A table that is read whole may exceed MAX_SPARSE_CELLS only if this fraction has values."""

_DECODER = msgspec.json.Decoder(dict[str, object])


class JsonLinesReader:
    is_typed = has_header = True
    decimal = "."

    def __init__(
        self, text: TextStream, options: ReadOptions, request: Request, stack: ExitStack
    ) -> None:
        self.get_progress = text.get_progress
        self._request, self._empty_rows = request, options.empty_rows
        blocks = (
            iter([b"".join(text.read_blocks())]) if request.loads_all_rows else text.read_blocks()
        )
        first_block = next(blocks)
        self._first_records: list[Record] | None = _decode_records(first_block, 0)
        self._keys = KeyIndex(request)
        self._keys.add_records(self._first_records)
        lookahead = self._find_late_keys(blocks, _count_lines(first_block), stack)
        self._blocks = chain([first_block], lookahead, blocks)
        self.column_names = self._keys.get_column_names()

    def _find_late_keys(
        self, blocks: Iterator[bytes], line_count: int, stack: ExitStack
    ) -> Iterator[bytes]:
        """Spool blocks until every required key has appeared, and return those blocks."""
        if self._keys.is_complete():
            return iter(())
        spool, sizes = stack.enter_context(tempfile.TemporaryFile()), []  # noqa: SIM115
        for block in blocks:
            self._keys.add_records(_decode_records(block, line_count))
            line_count += _count_lines(block)
            sizes.append(spool.write(block))
            if self._keys.is_complete():
                break
        spool.seek(0)
        return map(spool.read, sizes)

    def read_chunks(self, selection: ColumnSelection) -> Iterator[RawChunk]:
        keys = {
            self.column_names[index]: is_numeric
            for index, is_numeric in selection.may_parse_as_numbers.items()
        }
        feature_keys = [self.column_names[index] for index in selection.feature_indices]
        validator = KeyValidator(self._keys, keys, feature_keys)
        integer_guard = IntegerGuard()
        row_count = line_count = 0
        columns: list[pl.Series] = []
        for block in self._blocks:
            parts: Iterator[tuple[list[pl.Series], Sequence[int]]]
            block_line_count = _count_lines(block)
            is_small = block_line_count * len(keys) <= MAX_CHUNK_CELLS
            if is_small and (columns := self._read_uniform(block, columns, keys, validator)):
                parts = iter([(columns, range(len(columns[0])))])
            else:
                parts = self._read_records(block, line_count, keys, validator)
            for columns, record_indices in parts:
                guarded = integer_guard.convert_columns(columns, selection)
                yield RawChunk(
                    guarded, partial(_locate_row, block, record_indices, row_count, line_count)
                )
                row_count += len(record_indices)
            line_count += block_line_count

    def _read_uniform(
        self,
        block: bytes,
        previous: list[pl.Series],
        keys: Mapping[str, bool],
        validator: KeyValidator,
    ) -> list[pl.Series]:
        """Parse with Polars a block that has the keys and types of the `previous` columns.

        Returns no columns if the fast path does not apply; the caller falls back to
        `_read_records`, which implements every rule.
        """
        if not previous or self._keys.absent_values:  # Polars reads an absent key as null.
            return []
        schema = {
            key: pl.Float64() if column.dtype == pl.Null and is_numeric else column.dtype
            for (key, is_numeric), column in zip(keys.items(), previous, strict=True)
        }
        try:
            # Reading a few unused keys too lets `_is_read_exactly` account for every colon.
            unused = self.column_names if len(self.column_names) <= 2 * len(keys) else ()
            frame = pl.read_ndjson(block, schema=dict.fromkeys(unused, pl.String()) | schema)
            text_keys = {key for key, dtype in schema.items() if dtype == pl.String}
            if not _is_read_exactly(block, frame, self.column_names, text_keys):
                return []
        except pl.exceptions.PolarsError, ValueError, OSError, RecursionError:
            return []
        frame = pl.DataFrame([frame.get_column(key) for key in keys])
        if any(column.has_nulls() for column in frame) and not validator.allows_nulls(frame):
            return []
        inexact = (column for column in frame if column.dtype.is_float() and not keys[column.name])
        return [] if any(map(has_long_integers, inexact)) else frame.get_columns()

    def _read_records(
        self, block: bytes, line_count: int, keys: Mapping[str, bool], validator: KeyValidator
    ) -> Iterator[tuple[list[pl.Series], Sequence[int]]]:
        """Yield columns, each time with the indices in the block of the records that they hold."""
        records = self._first_records or _decode_records(block, line_count)
        self._first_records = None
        validator.validate_records(records)
        indices: Sequence[int] = range(len(records))
        if not self._empty_rows and (empty := validator.find_featureless(records)):
            for index in empty:
                if self._empty_rows is None or not keys.keys().isdisjoint(records[index]):
                    raise DataError(
                        f"line {_find_line(block, index, line_count)} has none of the keys "
                        f"{format_list(validator.feature_keys)}; correct or remove it, or pass "
                        "--empty-rows if it is a row of missing values"
                    )
            indices = sorted(set(indices).difference(empty))
            records = [records[index] for index in indices]
        if absent_values := self._keys.absent_values:
            records = [absent_values | record for record in records]
        step = MAX_CHUNK_CELLS // len(keys) + 1
        if self._request.loads_all_rows:
            _check_density(records, len(keys))
            step = len(records) + 1
        for start in range(0, max(len(records), 1), step):
            yield build_columns(records[start : start + step], keys), indices[start : start + step]


def _is_read_exactly(
    block: bytes, frame: pl.DataFrame, column_names: Sequence[str], text_keys: set[str]
) -> bool:
    """Return whether `block` has only keys in `column_names`, and none twice in one record.

    Polars ignores unknown keys and takes a repeated key's first value, not its last. It also casts
    any value to text, so this raises ValueError if one of `text_keys` has another type.
    """
    colon_count = _count_byte(block, ":")
    if not text_keys and colon_count == sum(column.count() for column in frame):
        return True
    names = {f"key_{index}": label for index, label in enumerate(column_names)}
    fields = [
        (name, str | None if label in text_keys else msgspec.Raw, msgspec.UNSET)
        for name, label in names.items()
    ]
    row_type = msgspec.defstruct("Row", fields, rename=names, gc=False)
    # A round trip drops unknown and repeated keys, each with its colon.
    rows = msgspec.json.Decoder(row_type).decode_lines(block)
    return _count_byte(msgspec.json.encode(rows), ":") == colon_count


def _check_density(records: list[Record], key_count: int) -> None:
    cell_count, value_count = len(records) * key_count, sum(map(len, records))
    if cell_count > MAX_SPARSE_CELLS and value_count < MIN_DENSITY * cell_count:
        raise DataError(
            f"its {len(records):,} records have {key_count:,} distinct keys but only "
            f"{value_count:,} values; a table of over {MAX_SPARSE_CELLS:,} cells must be at least "
            f"{MIN_DENSITY:.1%} filled. Remove rare keys, or store identifiers as values"
        )


def _count_byte(block: bytes, character: str) -> int:
    """Return `block.count(character)`, several times faster."""
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord(character)))


def _count_lines(block: bytes) -> int:
    return len(block.splitlines()) if b"\r" in block else _count_byte(block, "\n")


def _iter_nonblank_lines(block: bytes, line_count: int) -> Iterator[tuple[int, bytes]]:
    return (line for line in enumerate(block.splitlines(), line_count + 1) if line[1].strip())


def _find_line(block: bytes, record_index: int, line_count: int) -> int:
    lines = islice(_iter_nonblank_lines(block, line_count), record_index, None)
    return next(lines, (line_count + 1, b""))[0]


def _locate_row(
    block: bytes, record_indices: Sequence[int], row_count: int, line_count: int, row: int
) -> str:
    return f"row {row_count + row + 1} (line {_find_line(block, record_indices[row], line_count)})"


def _decode_records(block: bytes, line_count: int) -> list[Record]:
    try:
        return _DECODER.decode_lines(block)
    except msgspec.DecodeError, RecursionError:
        # Python writes NaN and Infinity, which are not JSON but which its own parser reads.
        return [
            _decode_record(line, text) for line, text in _iter_nonblank_lines(block, line_count)
        ]


def _decode_record(line: int, text: bytes) -> Record:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
        reason = "it is another JSON type"
    except (ValueError, RecursionError) as error:
        reason = getattr(error, "msg", str(error))
    raise DataError(f"line {line} is not a JSON object ({reason}); write one object per line")
