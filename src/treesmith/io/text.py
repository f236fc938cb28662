"""Reads a text file as UTF-8 blocks that end at line boundaries."""

import io
import os
from collections.abc import Iterator
from typing import BinaryIO

from treesmith.errors import DataError

HEAD_SIZE = 1 << 16
HEAD_LINES = 8
"""Lines past HEAD_SIZE, so that a long title or header is not all of the head."""
BLOCK_SIZE = 1 << 23
MAX_ROW_BYTES = 1 << 25


class TextStream:
    def __init__(self, stream: BinaryIO, encoding: str, file: BinaryIO) -> None:
        """Decode `stream`, the decompressed content of `file`."""
        try:
            self._stream = io.TextIOWrapper(stream, encoding, newline="")
        except LookupError:
            raise DataError(
                f"{encoding!r} is not an encoding; try utf-8, cp1252 or utf-16"
            ) from None
        self._file = file
        self._size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        self.head = self._read_lines(HEAD_SIZE).removeprefix("\ufeff".encode())
        """The first lines. `read_blocks` starts with them, less any that a reader removes."""
        for _ in range(HEAD_LINES):
            self.head += self._read_lines(0) if len(self.head) < MAX_ROW_BYTES else b""

    def read_blocks(self) -> Iterator[bytes]:
        block = self.head + self._read_lines(BLOCK_SIZE)
        while block:
            yield block
            block = self._read_lines(BLOCK_SIZE)

    def get_progress(self) -> float | None:
        return self._file.tell() / self._size if self._size else None

    def _read_lines(self, size: int) -> bytes:
        start, rest = self._stream.read(size), self._stream.readline(MAX_ROW_BYTES)
        if len(rest) == MAX_ROW_BYTES:
            raise DataError(f"a line is longer than {MAX_ROW_BYTES >> 20} MB; is this a table?")
        return (start + rest).encode()
