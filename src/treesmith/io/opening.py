"""Opens a file or pipe, and detects its format from its content."""

import gzip
import io
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Buffer, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast, override

from treesmith.errors import DataError
from treesmith.files import StrPath
from treesmith.io.base import Reader, ReadOptions, Request
from treesmith.io.csv.reader import CsvReader
from treesmith.io.json_lines.reader import JsonLinesReader
from treesmith.io.parquet.parts import Part, find_parts, is_dataset
from treesmith.io.parquet.reader import ParquetReader
from treesmith.io.text import TextStream

_UNSUPPORTED_FORMATS = {
    b"PK\x03\x04": "a workbook or zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "an Arrow file",
    b"\x93NUMPY": "a NumPy file",
}
_GZIP_MAGIC = b"\x1f\x8b"
_PARQUET_MAGIC = re.compile(rb"PAR1(?![0-9A-Za-z,;])")
"""It does not match a CSV header whose first name starts with PAR1."""
_JSON_ARRAY_START = re.compile(rb"\s*\[\s*[{\[]")
_JSON_LINES_START = re.compile(rb'\s*+(?:(?:#|//|`)[^\r\n]*+\s++)?\{\s*+["}]')
"""An object, optionally after one comment line or code fence."""


@dataclass(frozen=True)
class CsvContent:
    """CSV that is already in memory. Error messages call it `name`."""

    name: str
    content: bytes | bytearray

    def __str__(self) -> str:
        return self.name


def format_path(path: StrPath | CsvContent) -> str:
    return "standard input" if str(path) == "-" else str(path)


@contextmanager
def open_reader(
    path: StrPath | CsvContent, options: ReadOptions, request: Request
) -> Iterator[Reader]:
    """Yield the reader for `path`. Errors raised in the block are prefixed with the file name."""
    name = format_path(path)
    try:
        with ExitStack() as stack:
            if isinstance(path, CsvContent):
                buffer = io.BufferedReader(_PrefixedStream(b"", io.BytesIO(path.content)))
                yield CsvReader(TextStream(buffer, options.encoding, buffer), options, request)
            elif str(path) == "-":
                if sys.stdin is None:
                    raise DataError("it is closed; pipe the rows in, or name a file")
                yield _create_reader(sys.stdin.buffer, options, request, stack)
            elif is_dataset(path):
                yield ParquetReader(find_parts(path), request)
            else:
                file = stack.enter_context(Path(path).open("rb"))
                yield _create_reader(file, options, request, stack)
    except DataError as error:
        raise DataError(f"{name}: {error}") from None
    except UnicodeError:
        raise DataError(
            f"{name} is not {options.encoding} text; save it as UTF-8, or name its encoding, as in "
            "--encoding cp1252 or --encoding utf-16"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"cannot read {name}: {getattr(error, 'strerror', '') or error}") from None


def _create_reader(
    file: BinaryIO, options: ReadOptions, request: Request, stack: ExitStack
) -> Reader:
    prefix = file.read(8)
    stream: BinaryIO = io.BufferedReader(_PrefixedStream(prefix, cast(io.BufferedIOBase, file)))
    for magic, description in _UNSUPPORTED_FORMATS.items():
        if prefix.startswith(magic):
            raise DataError(f"this is {description}; save it as CSV, JSON Lines or Parquet")
    if _PARQUET_MAGIC.match(prefix):
        if not file.seekable():  # Parquet's metadata is at the end of the file.
            file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(stream, file)
        file.seek(0)
        return ParquetReader([Part(file)], request)
    if prefix.startswith(_GZIP_MAGIC):
        stream = cast(BinaryIO, gzip.GzipFile(fileobj=stream))
    text = TextStream(stream, options.encoding, file)
    if _JSON_ARRAY_START.match(text.head):
        raise DataError("this is one JSON array; write one object per line, as `jq -c '.[]'` does")
    if _JSON_LINES_START.match(text.head):
        return JsonLinesReader(text, options, request, stack)
    return CsvReader(text, options, request)


class _PrefixedStream(io.RawIOBase):
    """Replays `prefix` before the rest of a stream, since a pipe cannot seek."""

    def __init__(self, prefix: bytes, rest: io.BufferedIOBase) -> None:
        self._prefix, self._rest = io.BytesIO(prefix), rest

    @override
    def readable(self) -> bool:
        return True

    @override
    def readinto(self, buffer: Buffer) -> int:
        return self._prefix.readinto(buffer) or self._rest.readinto(buffer)
