"""Parses a JSON body in bounded memory.

As Python objects, JSON takes up to 30 times the size of its text. So in a large body each
tensor's `data` stays text, and is parsed one segment at a time. Records must become objects, so
their size is estimated first. The parser is the standard library's, because clients write a missing
value as NaN, which stricter parsers reject.
"""

import json
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from treesmith.model.arrays import Array
from treesmith.serve.protocol.errors import MessageTooLargeError
from treesmith.serve.settings import MIB

MAX_DEPTH = 64
MAX_PARSE_BYTES = 4 * MIB
"""The limit for one `json.loads` call: the body without its `data`, or one row of `data`."""

BLOCK_BYTES = 1 << 16
"""Text is scanned in blocks of this size, and `data` is split about as often."""

VALUE_BYTES = 64
OBJECT_BYTES = 192
"""The approximate sizes of a parsed value with its slot, and of a dict."""

_ROW_DEPTHS = 2, 3  # A member of the request, or of an object in it.
_MIN_LAZY_BYTES = 1024
_DATA_DEPTH = 4  # The request, `inputs`, a tensor, its `data`.
_DATA_KEY = re.compile(rb'[{,]\s*"data"\s*:\s*\Z')
_KEY_SEARCH_BYTES = 256
_QUOTE, _COMMA, _OPEN_BRACKET = b'",['
_IS_TOKEN = bytes(byte in b'",[]{}' for byte in range(256))
_NOT_BRACKET_OR_QUOTE = bytes(byte for byte in range(256) if byte not in b'"[]{}')
_DEPTH_CHANGES = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


@dataclass
class LazyArray:
    """A JSON array that is still text."""

    text: memoryview = field(repr=False)
    delimiters: list[int]
    """The offsets of its opening bracket, some of its top-level commas, and its closing bracket."""

    def parse_segments(self) -> Iterator[list[object]]:
        """Yields its elements, in consecutive lists. Raises ValueError for invalid JSON."""
        for start, end in pairwise(self.delimiters):
            if end - start > MAX_PARSE_BYTES:
                raise ValueError(
                    f"one row or value is longer than {MAX_PARSE_BYTES} bytes; send a flat list"
                )
            try:
                elements = json.loads(b"[%b]" % self.text[start + 1 : end].tobytes())
            except json.JSONDecodeError as error:
                raise ValueError(f"{error.msg} near byte {start + error.pos}") from None
            if not elements and len(self.delimiters) > 2:
                raise ValueError(f"Expecting value near byte {start}")
            yield elements


class _Tokens(NamedTuple):
    """The brackets, braces and commas of one block that are outside strings."""

    offsets: Array
    characters: Array
    depths: Array
    """The nesting depth after each."""


def parse_json(text: bytes | bytearray | memoryview) -> object:
    """In a large body, each tensor's `data` becomes a LazyArray. Raises ValueError."""
    if len(text) > BLOCK_BYTES:
        return _parse_lazily(memoryview(text))
    text = bytes(text)
    # An upper bound on the depth: all the innermost arrays together add at most one level.
    skeleton = text.translate(None, _NOT_BRACKET_OR_QUOTE).replace(b"[]", b"")
    if skeleton.count(b"[") + skeleton.count(b"{") >= MAX_DEPTH:
        next(_scan_tokens(memoryview(text)))
    return json.loads(text)


def parse_document(text: bytes | bytearray, max_bytes: int) -> object:
    """Parse all of `text`, unless its objects would exceed `max_bytes`. Raises ValueError.

    Long arrays are parsed in segments, so that the event loop's thread gets the GIL in between.
    """
    if len(text) <= BLOCK_BYTES:
        return parse_json(text)
    parsed_bytes = len(text)
    for start in range(0, len(text), BLOCK_BYTES):
        block = text[start : start + BLOCK_BYTES]
        parsed_bytes += VALUE_BYTES * (block.count(b",") + block.count(b"["))
        parsed_bytes += OBJECT_BYTES * block.count(b"{")
        if parsed_bytes > max_bytes:
            raise MessageTooLargeError("decoded request", max_bytes)
    arrays: dict[str, LazyArray] = {}
    envelope = memoryview(text)
    for depth in _ROW_DEPTHS:
        envelope = _extract_arrays(
            envelope, depth, lambda start, end: end - start > _MIN_LAZY_BYTES, arrays, len(text)
        )
    if len(envelope) > MAX_PARSE_BYTES:
        raise ValueError(f"it has more than {MAX_PARSE_BYTES} bytes outside its lists of rows")

    def restore_arrays(value: object) -> object:
        if type(value) is str and value in arrays:
            return list(chain.from_iterable(arrays.pop(value).parse_segments()))
        if type(value) is dict:
            return {key: restore_arrays(member) for key, member in value.items()}
        return list(map(restore_arrays, value)) if type(value) is list else value

    return restore_arrays(json.loads(bytes(envelope)))


def _parse_lazily(text: memoryview) -> object:
    arrays: dict[str, LazyArray] = {}

    def is_data(start: int, end: int) -> bool:
        return bool(_DATA_KEY.search(text, max(0, start - _KEY_SEARCH_BYTES), start))

    def restore_lazy_array(members: dict[str, object]) -> dict[str, object]:
        if isinstance(data := members.get("data"), str) and data in arrays:
            members["data"] = arrays[data]
        return members

    envelope = _extract_arrays(text, _DATA_DEPTH, is_data, arrays, MAX_PARSE_BYTES)
    return json.loads(bytes(envelope), object_hook=restore_lazy_array)


def _extract_arrays(
    text: memoryview,
    depth: int,
    is_selected: Callable[[int, int], bool],
    arrays: dict[str, LazyArray],
    max_bytes: int,
) -> memoryview:
    """Return a copy of `text` with a unique string in place of each selected array at `depth`.

    is_selected: takes the offsets of an array's brackets.
    arrays: receives each array under its string.
    max_bytes: the limit for the copy.
    """
    prefix = secrets.token_hex(8)
    envelope, copied_end = bytearray(), 0

    def copy_until(end: int) -> None:
        if len(envelope) + end - copied_end > max_bytes:
            raise ValueError(
                f"it has more than {max_bytes} bytes outside the `data` lists of its inputs"
            )
        envelope.extend(text[copied_end:end])

    for delimiters in _find_arrays(text, depth):
        start = delimiters[0]
        copy_until(start)
        copied_end = start
        if is_selected(start, delimiters[-1]):
            placeholder = f"{prefix}{len(arrays)}"
            arrays[placeholder] = LazyArray(text, delimiters)
            envelope.extend(f'"{placeholder}"'.encode())
            copied_end = delimiters[-1] + 1
    copy_until(len(text))
    return memoryview(envelope)


def _find_arrays(text: memoryview, depth: int) -> Iterator[list[int]]:
    """Yields `LazyArray.delimiters` for each array whose elements are at `depth`."""
    delimiters: list[int] = []
    for offsets, characters, depths in _scan_tokens(text):
        opens = (depths == depth) & (characters == _OPEN_BRACKET)
        closes = (depths == depth - 1) & (_DEPTH_CHANGES[characters] < 0)
        for offset in offsets[opens | closes].tolist():
            if text[offset] == _OPEN_BRACKET:
                delimiters = [offset]
                continue
            if delimiters and text[offset : offset + 1] == b"]":
                yield [*delimiters, offset]
            delimiters = []
        commas = offsets[(depths == depth) & (characters == _COMMA)]
        if delimiters and len(commas) and commas[-1] > delimiters[-1]:
            delimiters.append(int(commas[-1]))


def _scan_tokens(text: memoryview) -> Iterator[_Tokens]:
    """Raises ValueError past MAX_DEPTH."""
    depth, in_string, in_escape = 0, False, False
    for start in range(0, len(text), BLOCK_BYTES):
        block = bytes(text[start : start + BLOCK_BYTES])
        if in_escape:
            block = b"_" + block[1:]
        if b"\\" in block:  # Mask the escapes, so that every remaining quote delimits a string.
            block = block.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        in_escape = block.endswith(b"\\")
        (offsets,) = np.frombuffer(block.translate(_IS_TOKEN), bool).nonzero()
        characters = np.frombuffer(block, np.uint8)[offsets]
        if in_string or b'"' in block:
            quotes = characters == _QUOTE
            quoted = np.logical_xor.accumulate(quotes) ^ in_string
            in_string = bool(quoted[-1]) if len(quoted) else in_string
            outside = ~(quoted | quotes)
            offsets, characters = offsets[outside], characters[outside]
        depths = _DEPTH_CHANGES[characters].cumsum() + depth
        if len(depths):
            if depths.max() > MAX_DEPTH:
                raise ValueError(f"its nesting depth exceeds the limit of {MAX_DEPTH} levels")
            depth = int(depths[-1])
        yield _Tokens(offsets + start, characters, depths)
