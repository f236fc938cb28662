"""Reads Parquet in slices, since Polars' streaming engine buffers far ahead of a slow consumer."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

import polars as pl

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.io.base import ColumnSelection, RawChunk, Request, get_first_line
from treesmith.io.integers import IntegerGuard
from treesmith.io.parquet.parts import Part

SLICE_CELLS = 1 << 23
SLICE_ROWS = 1 << 18
COLUMNS_PER_READ = 128
"""Polars holds the stored bytes of a whole row group for each column that it is reading."""
_TIME_ZONE_VARIABLE = "POLARS_IGNORE_TIMEZONE_PARSE_ERROR"
"""Unless this is set, Polars panics on any file that has a time zone such as +05:30."""


class ParquetReader:
    """One file, or several parts that have the same columns in any order."""

    is_typed = has_header = True
    decimal = "."

    def __init__(self, parts: Sequence[Part], request: Request) -> None:
        self._scans = [_Scan(part) for part in parts]
        self.column_names = self._scans[0].column_names
        for scan in self._scans:
            if different := sorted(set(self.column_names) ^ set(scan.column_names)):
                raise DataError(
                    f"only one of the parts {parts[0].name} and {scan.name} has the column "
                    f"{format_list(different)}; give every part the same columns"
                )
        self._row_count = sum(scan.row_count for scan in self._scans)
        self._loads_all_rows, self._rows_read = request.loads_all_rows, 0

    def read_chunks(self, selection: ColumnSelection) -> Iterator[RawChunk]:
        labels = {index: self.column_names[index] for index in selection.may_parse_as_numbers}
        scans = [scan for scan in self._scans if scan.row_count] or self._scans[:1]
        integer_guard = IntegerGuard()
        if self._loads_all_rows:
            parts = (scan.read(labels, 0, scan.row_count) for scan in scans)
            frames = [
                pl.DataFrame([*integer_guard.convert_columns(part, selection).values()])
                for part in parts
            ]
            with _wrap_polars_calls(""):
                frame = pl.concat(frames, how="vertical_relaxed")
            yield RawChunk(dict(zip(labels, frame, strict=True)), partial(_locate_row, "", 0))
            return
        step = min(SLICE_ROWS, SLICE_CELLS // len(labels) + 1)
        for scan in scans:
            for start in range(0, max(scan.row_count, 1), step):
                frame = scan.read(labels, start, step)
                self._rows_read += frame.height
                columns = integer_guard.convert_columns(frame, selection)
                yield RawChunk(columns, partial(_locate_row, scan.name, start))

    def get_progress(self) -> float | None:
        return self._rows_read / max(self._row_count, 1)


class _Scan:
    def __init__(self, part: Part) -> None:
        self.name = part.name
        with _wrap_polars_calls(self.name):
            scan = pl.scan_parquet(part.file, glob=False, hive_partitioning=False)
            self.row_count: int = scan.select(pl.len()).collect().item()
            stored = scan.collect_schema().names()
        self._scan = scan
        self._indices = {label: index for index, label in enumerate(stored)}
        self._constants = {key: value for key, value in part.partition.items() if key not in stored}
        self.column_names = [*stored, *self._constants]

    def read(self, labels: Mapping[int, str], start: int, row_count: int) -> pl.DataFrame:
        selected = [self._select_column(label).alias(str(index)) for index, label in labels.items()]
        with _wrap_polars_calls(self.name):
            frames = [
                self._scan.select(selected[offset : offset + COLUMNS_PER_READ])
                .slice(start, row_count)
                .collect()
                for offset in range(0, len(selected), COLUMNS_PER_READ)
            ]
        return pl.DataFrame([_convert_fixed_offset(column) for frame in frames for column in frame])

    def _select_column(self, label: str) -> pl.Expr:
        if label in self._indices:
            return pl.nth(self._indices[label])
        value = self._constants[label]
        if value is None:
            return pl.repeat(None, pl.len())
        return pl.repeat(value, pl.len(), dtype=pl.Int64 if isinstance(value, int) else pl.String)


def _convert_fixed_offset(column: pl.Series) -> pl.Series:
    """Return the same instants in UTC, since Polars cannot write a time zone such as +05:30."""
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime) and (dtype.time_zone or "").startswith(("+", "-")):
        return column.to_physical().cast(pl.Datetime(dtype.time_unit, "UTC"))
    return column


def _locate_row(part_name: str, row_offset: int, row: int) -> str:
    return f"row {row_offset + row + 1}" + (f" of {part_name}" if part_name else "")


@contextmanager
def _wrap_polars_calls(part_name: str) -> Iterator[None]:
    """Set _TIME_ZONE_VARIABLE for the block only, and re-raise Polars' errors as DataError."""
    was_set = _TIME_ZONE_VARIABLE in os.environ
    os.environ.setdefault(_TIME_ZONE_VARIABLE, "1")
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        subject = f"the part {part_name}" if part_name else "this Parquet file"
        raise DataError(
            f"{subject} cannot be read ({get_first_line(error)}); write or copy it again"
        ) from None
    finally:
        if not was_set:
            os.environ.pop(_TIME_ZONE_VARIABLE, None)
