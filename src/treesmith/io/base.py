"""The interface between each format's reader and the rest of the package."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from treesmith.errors import DataError
from treesmith.io.cells import MISSING_MARKERS
from treesmith.model.signature import Feature, Inputs
from treesmith.runtime.inputs import CellError

LocateRow = Callable[[int], str]
"""Maps a row index to its location in the file, such as "row 7 (line 9)"."""


@dataclass(frozen=True)
class ReadOptions:
    """Properties of a data file. None means that the reader detects the value."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    na: Sequence[str] = ()
    """Missing-value markers in addition to MISSING_MARKERS."""
    empty_rows: bool | None = None
    """Whether a line of empty cells is a row of missing values. If False, it is skipped."""
    total_row: bool | None = None
    """Whether a last line that starts with `Total` is a footer to skip."""
    backslash_escapes: bool | None = None
    """Whether a backslash in a quoted CSV cell escapes a quote or a backslash, as in Spark."""

    @property
    def missing_markers(self) -> tuple[str, ...]:
        return (*MISSING_MARKERS, *self.na)

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and not (
            len(separator) == 1 and separator.isascii() and separator not in '"\r\n'
        ):
            raise DataError(f"{separator!r} cannot be a separator; give one ASCII character")
        if self.decimal not in (None, ".", ","):
            raise DataError(f"{self.decimal!r} cannot be a decimal mark; give '.' or ','")


DEFAULT_OPTIONS = ReadOptions()


@dataclass(frozen=True)
class Request:
    """What the caller will read. Readers use it to find the header or the keys."""

    names: Sequence[str]
    """The columns that are looked up by name."""
    loads_all_rows: bool = False
    inputs: Inputs | None = None
    """The inputs of the model that the rows are for, if there is one."""


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read, by their index in the file."""

    may_parse_as_numbers: Mapping[int, bool]
    """Has a key for every column to read. If False, a text file's cells must stay text."""
    decimal_mark_indices: Collection[int]
    """The columns whose cells show the decimal mark, including numeric categories read as text."""
    feature_indices: Collection[int] = ()
    """The model's columns. If there are none, a line of empty cells is not a row."""


@dataclass(frozen=True)
class RawChunk:
    """Consecutive rows of a file, keyed by column index."""

    columns: Mapping[int, pl.Series]
    locate_row: LocateRow


class Reader(Protocol):
    column_names: list[str]
    has_header: bool
    """False if the column names are generated."""
    decimal: str
    """The decimal mark of the chunks yielded so far."""
    is_typed: bool
    """Whether the format distinguishes numbers from text."""

    def read_chunks(self, selection: ColumnSelection) -> Iterator[RawChunk]:
        """Yield at least one chunk, which may have no rows."""

    def get_progress(self) -> float | None:
        """Return the fraction of the file that has been read, or None if its size is unknown."""


def is_numeric_feature(feature: Feature) -> bool:
    return feature.kind != "hashed" and feature.categories is None


def get_first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


@contextmanager
def locate_errors(locate_row: LocateRow) -> Iterator[None]:
    """Re-raise a CellError as a DataError that gives the cell's location in the file."""
    try:
        yield
    except CellError as error:
        location = f"{locate_row(error.row)}, column {error.column!r}"
        raise DataError(f"{location}: {error.problem}") from None
