"""Writes a stream of frames as one table."""

import gzip
import io
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import BinaryIO

import polars as pl

from treesmith.errors import DataError
from treesmith.files import StrPath, replace_atomically
from treesmith.io.base import get_first_line
from treesmith.io.cells import NUMBER_PATTERN

Frames = Iterable[pl.DataFrame]

_FORMULA_START = r"^[-=+@\t\r]"


def write_table(
    path: StrPath | None, frames: Frames, format: str | None = None, *, escape_formulas: bool = True
) -> None:
    """Write one or more frames of the same columns, holding only one at a time.

    `format` is csv, tsv, jsonl or parquet. It defaults to the path's extension, or else CSV; a
    further `.gz` compresses the file. None or `-` is standard output. A file is replaced
    atomically. Numbers get the shortest representation that round-trips.
    With `escape_formulas`, CSV and TSV text that a spreadsheet would evaluate gets a leading `'`.
    """
    name = "-" if path is None else str(path)
    extension = Path(name.lower().removesuffix(".gz")).suffix[1:]
    if (format or extension) in _UNSUPPORTED_EXTENSIONS or (format and format not in _WRITERS):
        raise DataError(f"cannot write {format or extension}; choose csv, tsv, jsonl or parquet")
    write = _WRITERS.get(format or extension, _WRITERS["csv"])
    if write in (_WRITERS["csv"], _WRITERS["tsv"]):
        write = partial(write, escape_formulas=escape_formulas)
    try:
        if name == "-":
            sys.stdout.flush()
            write(frames, sys.stdout.buffer)
            sys.stdout.buffer.flush()
            return
        with replace_atomically(name) as temporary_path, temporary_path.open("wb") as file:
            if name.lower().endswith(".gz"):
                with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as compressed:
                    write(frames, compressed)
            else:
                write(frames, file)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise DataError(f"cannot write to standard output: {error.strerror or error}") from None
    except pl.exceptions.PolarsError as error:
        raise DataError(
            f"cannot write these columns ({get_first_line(error)}); write Parquet, or leave one out"
        ) from None


def _write_delimited(frames: Frames, file: BinaryIO, separator: str, escape_formulas: bool) -> None:
    for index, frame in enumerate(frames):
        # The header is written as a row, because two names may be equal once escaped.
        parts = [frame] if index else [pl.DataFrame([frame.columns], orient="row"), frame]
        for part in map(_escape_formulas, parts) if escape_formulas else parts:
            _write_buffered(
                partial(part.write_csv, separator=separator, include_header=False), file
            )


def _escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    frame = frame.clone()
    frame.columns = [str(index) for index in range(frame.width)]  # Polars reads ^a$ as a pattern.
    text = pl.selectors.string(include_categorical=True) | pl.selectors.enum()
    candidates = frame.select(text.cast(pl.String))
    return frame.with_columns(
        _escape_column(column) for column in candidates if column.str.contains(_FORMULA_START).any()
    )


def _escape_column(column: pl.Series) -> pl.Series:
    is_number = column.str.contains(f"^{NUMBER_PATTERN} *$").fill_null(False)
    return column.zip_with(is_number, column.str.replace(_FORMULA_START, "'$0"))


def _write_json_lines(frames: Frames, file: BinaryIO) -> None:
    for frame in frames:
        _write_buffered(frame.write_ndjson, file)


def _write_buffered(write: Callable[[BinaryIO], object], file: BinaryIO) -> None:
    """Write through Python, so that a closed pipe or a full disk raises the usual OSError."""
    buffer = io.BytesIO()
    write(buffer)
    file.write(buffer.getbuffer())


def _write_parquet(frames: Frames, file: BinaryIO) -> None:
    """Polars cannot append to Parquet, but it can stream from files to it."""
    with tempfile.TemporaryDirectory() as directory:
        parts = []
        for index, frame in enumerate(frames):
            frame.write_ipc(part := Path(directory, str(index)))
            parts.append(pl.scan_ipc(part))
        pl.concat(parts, how="vertical_relaxed").sink_parquet(merged := Path(directory, "merged"))
        with merged.open("rb") as written:
            shutil.copyfileobj(written, file)


_WRITERS: dict[str, Callable[..., None]] = {
    "csv": partial(_write_delimited, separator=","),
    "tsv": partial(_write_delimited, separator="\t"),
    "jsonl": _write_json_lines,
    "ndjson": _write_json_lines,
    "parquet": _write_parquet,
    "pq": _write_parquet,
}
_UNSUPPORTED_EXTENSIONS = {"json", "xlsx", "xls", "npy", "feather", "arrow", "zip"}
