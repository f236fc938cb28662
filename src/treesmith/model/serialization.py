"""Reads and writes the saved model format, which docs/formats.md describes."""

import struct
import zlib
from dataclasses import is_dataclass
from functools import cache
from types import NoneType
from typing import Any, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from treesmith.errors import ModelError
from treesmith.model.arrays import Array, check_model
from treesmith.model.floating_point import use_default_floating_point_mode
from treesmith.model.schema import SCHEMA, VERSION, migrate
from treesmith.model.transforms import Transform

MAGIC = b"\x89treesmith\r\n"

_HEADER = struct.Struct(f"<{len(MAGIC)}sIQI")  # Magic, version, the body's length and its CRC-32.
_NARROWER_DTYPES = {"i": ("|u1", "<i2", "<i4"), "f": ("|u1", "<f4")}
_DTYPES = ("|b1", "|u1", "<i2", "<i4", "<i8", "<u8", "<f4", "<f8")
_get_field_types = cache(get_type_hints)


@use_default_floating_point_mode()
def serialize_record(record: object) -> bytes:
    """Return the content of a file that holds `record`, an Ensemble."""
    try:
        body = msgspec.msgpack.encode(_to_document(record, {}))
    except (OverflowError, TypeError, UnicodeError) as error:
        raise ModelError(
            f"a name, class or category cannot be saved ({error}); use valid text or 64-bit numbers"
        ) from error
    return _HEADER.pack(MAGIC, VERSION, len(body), zlib.crc32(body)) + body


def deserialize_record[T](content: bytes, record_type: type[T]) -> T:
    """Read a file of any released format version. Each record validates itself when built."""
    check_model(len(content) >= _HEADER.size, f"the file is truncated at {len(content)} bytes")
    magic, version, length, checksum = _HEADER.unpack_from(content)
    check_model(magic == MAGIC, "the file was copied as text, which changed its line ends")
    if not 1 <= version <= VERSION:
        raise ModelError(
            f"the file has format version {version}, and this treesmith reads 1 to {VERSION}; "
            "upgrade it"
        )
    body = memoryview(content)[_HEADER.size :]
    check_model(len(body) >= length, f"the body is truncated at {len(body)} of {length} bytes")
    check_model(len(body) == length and zlib.crc32(body) == checksum, "its checksum does not match")
    try:
        return _from_document(migrate(version, msgspec.msgpack.decode(body)), record_type, [])
    except ModelError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(
            f"the model is damaged: it does not follow format {version} ({error!r:.200}); "
            "save it again from its source"
        ) from error


def _to_document(value: object, transforms: dict[Transform, int]) -> object:
    """`transforms` numbers those already stored. One that occurs again is stored as its number."""
    if isinstance(value, Transform):
        if value in transforms:
            return transforms[value]
        transforms[value] = len(transforms)
    if isinstance(value, np.ndarray):
        array = _narrow_array(value)
        return {"dtype": array.dtype.str, "shape": array.shape, "data": array.tobytes()}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple | list):
        return [_to_document(item, transforms) for item in value]
    if is_dataclass(value):
        name = type(value).__name__
        fields = {key: _to_document(getattr(value, key), transforms) for key in SCHEMA[name]}
        return {"type": name} | fields
    return value


@np.errstate(all="ignore")
def _narrow_array(array: Array) -> Array:
    """Cast `array` to the smallest type from which the same bits can be restored."""
    for dtype in _NARROWER_DTYPES.get(array.dtype.kind, ()):
        narrowed = array.astype(dtype)
        if narrowed.astype(array.dtype).tobytes() == array.tobytes():
            return narrowed
    return array.astype(array.dtype.newbyteorder("<"))


def _from_document(stored: Any, annotation: Any, transforms: list[Transform]) -> Any:
    """Build a value of the annotated type. `transforms` collects those read so far."""
    choices = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    if stored is None and NoneType in choices:
        return None
    if Array in choices:
        check_model(stored["dtype"] in _DTYPES, f"an array has the type {stored['dtype']!r}")
        return np.frombuffer(stored["data"], stored["dtype"]).reshape(stored["shape"])
    if Transform in choices and type(stored) is int:
        return transforms[stored]
    if is_dataclass(choices[0]):
        name = stored["type"]
        record_type = {choice.__name__: choice for choice in choices}[name]
        mismatched = stored.keys() ^ {"type", *SCHEMA[name]}
        check_model(not mismatched, f"{name} has the missing or unknown fields {mismatched}")
        types = _get_field_types(record_type)
        fields = {key: _from_document(stored[key], types[key], transforms) for key in SCHEMA[name]}
        record = record_type(**fields)
        if isinstance(record, Transform):
            transforms.append(record)
        return record
    if get_origin(annotation) is tuple:
        return tuple(_from_document(item, get_args(annotation)[0], transforms) for item in stored)
    return msgspec.convert(stored, annotation)
