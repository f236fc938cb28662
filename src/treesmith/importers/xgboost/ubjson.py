"""Decodes Universal Binary JSON as XGBoost writes it. Typed lists become NumPy views."""

import struct
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from treesmith.importers.tree_lists import TreeLists
from treesmith.importers.validation import build_damage_error
from treesmith.model.arrays import Array, check_model

_FORMATS = {"i": ">b", "U": ">B", "I": ">h", "l": ">i", "L": ">q", "d": ">f", "D": ">d"}
_NUMBERS = {ord(marker): struct.Struct(code) for marker, code in _FORMATS.items()}
_NUMBER_SIZES = np.array([_NUMBERS[byte].size if byte in _NUMBERS else 0 for byte in range(256)])
_CONSTANTS = {ord("Z"): None, ord("T"): True, ord("F"): False}
_STRING, _CHARACTER, _TYPE, _COUNT, _LIST, _LIST_END, _OBJECT, _OBJECT_END = b"SC$#[]{}"


def decode_ubjson(content: bytes) -> Any:
    """Decode a document. The field `trees` may be a TreeLists instead of a list."""
    value, end = _read_value(content, 0)
    check_model(not content[end:].strip(), f"there is data after its end, at byte {end}")
    return value


def _read_byte(content: bytes, offset: int) -> int:
    check_model(offset < len(content), "the file is cut short")
    return content[offset]


def _read_value(content: bytes, offset: int) -> tuple[Any, int]:
    """Return the value that starts at `offset`, and its end offset."""
    marker = _read_byte(content, offset)
    offset += 1
    if number := _NUMBERS.get(marker):
        return number.unpack_from(content, offset)[0], offset + number.size
    if marker == _LIST:
        return _read_list(content, offset)
    if marker == _STRING:
        return _read_string(content, offset)
    if marker == _OBJECT:
        return _read_object(content, offset)
    if marker == _CHARACTER:
        return chr(_read_byte(content, offset)), offset + 1
    check_model(marker in _CONSTANTS, f"byte {offset - 1} starts no UBJSON value")
    return _CONSTANTS[marker], offset


def _read_count(content: bytes, offset: int) -> tuple[int, int]:
    number = _NUMBERS.get(_read_byte(content, offset))
    count = number.unpack_from(content, offset + 1)[0] if number else -1
    if not number or not isinstance(count, int) or not 0 <= count <= len(content) - offset:
        raise build_damage_error(f"the length at byte {offset} does not fit the file")
    return count, offset + 1 + number.size


def _read_string(content: bytes, offset: int) -> tuple[str, int]:
    size, offset = _read_count(content, offset)
    return content[offset : offset + size].decode(), offset + size


def _read_list(content: bytes, offset: int) -> tuple[Any, int]:
    if _read_byte(content, offset) == _TYPE:
        marker = chr(_read_byte(content, offset + 1))
        check_model(marker in _FORMATS, "a typed list has an unknown type")
        dtype = np.dtype(_FORMATS[marker])
        count, offset = _read_count(content, offset + 3)
        check_model(offset + count * dtype.itemsize <= len(content), "the file is cut short")
        return np.frombuffer(content, dtype, count, offset), offset + count * dtype.itemsize
    items = []
    if _read_byte(content, offset) == _COUNT:
        count, offset = _read_count(content, offset + 1)
        for _ in range(count):
            item, offset = _read_value(content, offset)
            items.append(item)
        return items, offset
    while _read_byte(content, offset) != _LIST_END:
        item, offset = _read_value(content, offset)
        items.append(item)
    return items, offset + 1


def _read_object(content: bytes, offset: int) -> tuple[dict[str, Any], int]:
    fields = {}
    while _read_byte(content, offset) != _OBJECT_END:
        name, offset = _read_string(content, offset)
        trees = _index_trees(content, offset) if name == "trees" else None
        fields[name], offset = trees or _read_value(content, offset)
    return fields, offset + 1


@dataclass(frozen=True, kw_only=True)
class _IndexedTrees(TreeLists):
    """Lists that stay in the file's buffer until read. `trees` holds only the first tree."""

    content: bytes
    count: int
    locations: dict[str, tuple[np.dtype, Array, Array]]
    """For each list: its dtype, and its byte offset and length in each tree."""

    def __len__(self) -> int:
        return self.count

    def select_first(self, count: int) -> Self:
        return replace(self, count=count)

    def read_with_sizes(self, name: str, dtype: DTypeLike) -> tuple[Array, Array]:
        if name not in self.locations:
            return np.empty(0, dtype), np.zeros(self.count, np.int64)
        stored_dtype, starts, sizes = self.locations[name]
        starts, sizes, view = starts[: self.count], sizes[: self.count], memoryview(self.content)
        values = np.empty(sizes.sum(), stored_dtype)
        output, end = values.view(np.uint8).data, 0
        for start, size in zip(
            starts.tolist(), (sizes * stored_dtype.itemsize).tolist(), strict=True
        ):
            output[end : (end := end + size)] = view[start : start + size]
        native = values.view(stored_dtype.newbyteorder("="))
        native[:] = values
        return native.astype(dtype, copy=False), sizes


class _LayoutMismatch(Exception):
    """Some tree's fields differ from the first tree's."""


def _index_trees(content: bytes, offset: int) -> tuple[TreeLists, int] | None:
    """Locate the lists of all trees at once. Return None if they must be decoded one by one.

    A search for the first tree's leading bytes gives candidate offsets. They are confirmed if
    each tree ends where the next one starts.
    """
    if content[offset : offset + 2] != b"[#":
        return None
    count, offset = _read_count(content, offset + 2)
    if not count or _read_byte(content, offset) != _OBJECT:
        return None
    first, _ = _read_value(content, offset)
    if not first:
        return None
    prefix, starts = content[offset : _read_string(content, offset + 1)[1]], [offset]
    while len(starts) < count and (offset := content.find(prefix, offset + 1)) > 0:
        starts.append(offset)
    locations: dict[str, tuple[np.dtype, Array, Array]] = {}
    try:
        ends = _Cursors(content, np.array(starts)).skip_value(first, "", locations)
    except _LayoutMismatch:
        return None
    if len(starts) < count or ends[-1] > len(content) or (ends[:-1] != starts[1:]).any():
        return None
    return _IndexedTrees([first], content=content, count=count, locations=locations), int(ends[-1])


class _Cursors:
    """A byte offset in each tree."""

    def __init__(self, content: bytes, offset: Array) -> None:
        self.bytes, self.offset = np.frombuffer(content, np.uint8), offset

    def skip_value(self, template: Any, name: str, locations: dict[str, Any]) -> Array:
        """Skip a value with the layout of `template`, and record its typed lists in `locations`."""
        if isinstance(template, dict):
            self._skip_literal(b"{")
            for field, value in template.items():
                self._skip_literal(struct.pack(">cq", b"L", len(field)) + field.encode())
                self.skip_value(value, name + field, locations)
            self._skip_literal(b"}")
        elif isinstance(template, np.ndarray):
            marker = next(key for key, code in _FORMATS.items() if np.dtype(code) == template.dtype)
            self._skip_literal(f"[${marker}#L".encode())
            sizes = self._read_lengths()
            locations[name] = template.dtype, self.offset, sizes
            self.offset = self.offset + sizes * template.itemsize
        elif isinstance(template, str):
            self._skip_literal(b"SL")
            sizes = self._read_lengths()
            self.offset = self.offset + sizes
        else:
            sizes = _NUMBER_SIZES[self._read_bytes(1)[:, 0]]
            if not sizes.all():
                raise _LayoutMismatch
            self.offset = self.offset + sizes
        return self.offset

    def _read_bytes(self, size: int) -> Array:
        if self.offset.max() + size > len(self.bytes):
            raise _LayoutMismatch
        values = sliding_window_view(self.bytes, size)[self.offset]
        self.offset = self.offset + size
        return values

    def _skip_literal(self, text: bytes) -> None:
        if self._read_bytes(len(text)).tobytes() != text * len(self.offset):
            raise _LayoutMismatch

    def _read_lengths(self) -> Array:
        lengths = self._read_bytes(8).view(">u8")[:, 0]
        if lengths.max() > len(self.bytes):
            raise _LayoutMismatch
        return lengths.astype(np.int64)
