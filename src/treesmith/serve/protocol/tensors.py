"""Converts the protocol's raw and typed tensors to and from NumPy arrays."""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
from google.protobuf.message import Message

from treesmith.model.arrays import Array
from treesmith.model.signature import Value
from treesmith.runtime.inputs.nulls import Sentinel
from treesmith.serve.protocol.content_types import ELEMENT_DECODERS
from treesmith.serve.protocol.errors import InvalidRequestError, RequestError

MISSING_TEXT = b"\xff"
"""The BYTES element for a missing value. The protocol has no null, and this is invalid UTF-8."""

INFINITIES: dict[object, object] = {math.inf: "Infinity", -math.inf: "-Infinity"}
"""JSON has no such numbers. Protobuf's JSON mapping uses these strings, and NumPy parses them."""

OFFSET_NAMES = ("offset", "offset__0")
"""The second name is for models that have a feature named `offset`."""

REASON_OUTPUTS = ("reason_feature", "reason_value", "reason_shap")
"""Each has the shape [rows, reasons]. A value is JSON text. A row that has fewer reasons is padded
with missing text and a SHAP value of zero."""

CHUNK_SIZE = 1 << 14
"""Elements per conversion call, so that a thread with a large tensor releases the GIL often."""


class Datatype(NamedTuple):
    dtype: np.dtype[np.generic]
    field: str
    """The field of InferTensorContents; empty if the type has only a raw encoding."""


DATATYPES = {
    name: Datatype(np.dtype(dtype), field and f"{field}_contents")
    for name, dtype, field in [
        ("FP32", "<f4", "fp32"),
        ("FP64", "<f8", "fp64"),
        ("FP16", "<f2", ""),
        ("INT8", "i1", "int"),
        ("INT16", "<i2", "int"),
        ("INT32", "<i4", "int"),
        ("INT64", "<i8", "int64"),
        ("UINT8", "u1", "uint"),
        ("UINT16", "<u2", "uint"),
        ("UINT32", "<u4", "uint"),
        ("UINT64", "<u8", "uint64"),
        ("BOOL", "?", "bool"),
        ("BYTES", "O", "bytes"),
    ]
}
_DATATYPE_NAMES = {datatype.dtype: name for name, datatype in DATATYPES.items()}
_LENGTH = struct.Struct("<I")
_unpack_length = _LENGTH.unpack_from


def get_datatype(array: Array) -> str:
    return _DATATYPE_NAMES.get(array.dtype, "BYTES")


class Tensor:
    """A tensor's validated name, datatype and shape. Its methods decode its contents."""

    __slots__ = ("byte_count", "content_type", "datatype", "dtype", "name", "shape", "size")

    def __init__(self, name: str, datatype: str, shape: Sequence[int]) -> None:
        self.name, self.datatype, self.content_type = name, datatype, ""
        if datatype not in DATATYPES:
            raise self.build_error(
                f"has the datatype {datatype!r}; use one of {', '.join(DATATYPES)}"
            )
        self.dtype = DATATYPES[datatype].dtype
        self.set_shape(shape)

    def set_shape(self, shape: Sequence[int]) -> None:
        """Validate and store `shape`. One dimension may be -1 until it is inferred."""
        self.shape = shape = tuple(shape[:8])
        if len(shape) > 3 or (shape and min(shape) < 0 and sum(min(n, 0) for n in shape) != -1):
            raise self.build_error(
                f"has the shape {list(shape)}; send [rows, features], or [rows] for a feature"
            )
        self.size = math.prod(shape)
        self.byte_count = self.size * self.dtype.itemsize

    def build_error(self, text: str) -> RequestError:
        return InvalidRequestError(f"tensor {self.name[:200]!r} {text}")

    def get_metadata(self) -> dict[str, object]:
        return {"name": self.name, "datatype": self.datatype, "shape": list(self.shape)}

    def from_raw(self, raw: bytes | memoryview) -> Array:
        if self.datatype == "BYTES":
            # An element takes 4 bytes or more, which bounds what a false shape can allocate.
            if self.size * _LENGTH.size > len(raw):
                raise self._build_framing_error()
            elements = self._split_elements(bytes(raw))
            array = self._from_elements(elements)
            if next(elements, None) is not None or array.size != self.size:
                raise self._build_framing_error()
            return array.reshape(self.shape)
        if len(raw) != self.byte_count:
            raise self.build_error(
                f"has {len(raw)} bytes, but {self.datatype} of shape {list(self.shape)} "
                f"takes {self.byte_count}"
            )
        if self.datatype == "BOOL":
            return np.ndarray(self.shape, np.uint8, raw) != 0
        return np.ndarray(self.shape, self.dtype, raw)

    def from_typed(self, contents: Message) -> Array:
        field = DATATYPES[self.datatype].field
        if not field:
            raise self.build_error(f"is {self.datatype}, which can only be sent as raw contents")
        values = getattr(contents, field)
        self.check_count(len(values), field)
        if self.datatype == "BYTES":
            return self._from_elements(values).reshape(self.shape)
        # 8-bit and 16-bit integers use a 32-bit field, so they need a range check.
        wide = np.asarray(values, np.int64 if self.dtype.itemsize < 4 else self.dtype)
        array = wide.astype(self.dtype, copy=False)
        if array is not wide and (array != wide).any():
            raise self.build_error(f"has a value that {self.datatype} cannot hold")
        return array.reshape(self.shape)

    def check_count(self, value_count: int, field_name: str) -> None:
        if value_count != self.size:
            raise self.build_error(
                f"has {value_count} values in {field_name}, "
                f"but its shape {list(self.shape)} takes {self.size}"
            )

    def count_raw_values(self, raw: bytes | memoryview) -> int:
        if self.datatype == "BYTES":
            return sum(1 for _ in self._split_elements(bytes(raw)))
        return len(raw) // self.dtype.itemsize

    def decode_element(self, text: str | None) -> Value | Sentinel | None:
        """Decode one BYTES element according to the tensor's content type."""
        if text is None:
            return None
        try:
            text.encode()
        except UnicodeEncodeError:
            raise self.build_error("has an element that is not UTF-8 text") from None
        decode = ELEMENT_DECODERS.get(self.content_type)
        try:
            return decode(text) if decode else text
        except ValueError as error:
            raise self.build_error(
                f"has the content_type {self.content_type!r}, but its element {text[:60]!r} "
                f"cannot be decoded: {error}"
            ) from None

    def _split_elements(self, raw: bytes) -> Iterator[bytes]:
        end, raw_length = 0, len(raw)
        while end < raw_length:
            start = end + 4
            if start > raw_length or (end := start + _unpack_length(raw, end)[0]) > raw_length:
                raise self._build_framing_error()
            yield raw[start:end]

    def _build_framing_error(self) -> RequestError:
        return self.build_error(
            f"does not hold {'whole' if self.size < 0 else self.size} BYTES elements, each a "
            "little-endian uint32 length and then that many bytes"
        )

    def _from_elements(self, elements: Iterable[bytes]) -> Array:
        """Decode the first `size` elements into a flat array."""
        # In a long tensor, equal elements share one object.
        decode = self._decode_bytes if self.size < 64 else lru_cache(CHUNK_SIZE)(self._decode_bytes)
        return np.fromiter(map(decode, islice(elements, self.size)), object)

    def _decode_bytes(self, element: bytes) -> Value | Sentinel | None:
        if element == MISSING_TEXT:
            return None
        try:
            text = element.decode()
        except UnicodeDecodeError:
            raise self.build_error("has an element that is not UTF-8 text") from None
        return self.decode_element(text) if self.content_type else text


def to_raw(array: Array) -> bytes:
    if array.dtype in _NUMERIC_DTYPES:
        return array.tobytes()
    return b"".join(
        [_LENGTH.pack(len(element)) + element for element in map(_encode_element, array.flat)]
    )


def fill_typed_contents(contents: Message, array: Array) -> None:
    values = getattr(contents, DATATYPES[get_datatype(array)].field)
    for chunk in iterate_chunks(array):
        values.extend(chunk if array.dtype in _NUMERIC_DTYPES else map(_encode_element, chunk))


def iterate_chunks(array: Array) -> Iterable[list[object]]:
    flat = array.reshape(-1)
    if len(flat) <= CHUNK_SIZE:
        return [flat.tolist()]
    return (flat[start : start + CHUNK_SIZE].tolist() for start in range(0, len(flat), CHUNK_SIZE))


def _encode_element(value: object) -> bytes:
    if value is None:
        return MISSING_TEXT
    return value if isinstance(value, bytes) else str(value).encode()


_NUMERIC_DTYPES = frozenset(dtype for dtype, name in _DATATYPE_NAMES.items() if name != "BYTES")
