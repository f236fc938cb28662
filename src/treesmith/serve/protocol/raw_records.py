"""Decodes the raw tensors of a one-row request to a dict, without creating an array for each."""

import struct
import sys
from collections.abc import Callable, Sequence

from treesmith.runtime.inputs.columns import MAX_EXACT_INTEGER
from treesmith.serve.protocol.content_types import ELEMENT_DECODERS
from treesmith.serve.protocol.tensors import MISSING_TEXT, Tensor

RecordDecoder = Callable[[Sequence[bytes | memoryview]], dict[str, object] | None]
"""Returns None for malformed contents or an inexact integer; `Tensor.from_raw` handles those."""

_FORMATS = {"INT64": "q", "UINT64": "Q"}
"""NumPy's character codes for these types depend on the platform."""


def create_record_decoder(tensors: Sequence[Tensor]) -> RecordDecoder | None:
    """Each of `tensors` must have one element. Returns None if any has an element encoding."""
    if any(tensor.content_type in ELEMENT_DECODERS for tensor in tensors):
        return None
    # Copying a dict is faster than building one, and Predictor is fastest with interned keys.
    template: dict[str, object] = dict.fromkeys(sys.intern(tensor.name) for tensor in tensors)
    numbers, texts = [], []
    for index, (name, tensor) in enumerate(zip(template, tensors, strict=True)):
        if tensor.datatype == "BYTES":
            texts.append((name, index))
        else:
            code = _FORMATS.get(tensor.datatype, tensor.dtype.char)
            numbers.append((name, index, struct.Struct(f"<{code}").unpack))
    wide_names = [tensor.name for tensor in tensors if tensor.datatype in _FORMATS]
    unpack_length = struct.Struct("<I").unpack_from

    def decode_record(contents: Sequence[bytes | memoryview]) -> dict[str, object] | None:
        record = template.copy()
        try:
            for name, index, unpack in numbers:
                (record[name],) = unpack(contents[index])
            for name, index in texts:
                element = (raw := contents[index])[4:]
                if unpack_length(raw)[0] != len(element):
                    return None
                if element != MISSING_TEXT:
                    record[name] = str(element, "utf-8")
        except struct.error, UnicodeDecodeError:
            return None
        for name in wide_names:
            if not -MAX_EXACT_INTEGER < record[name] < MAX_EXACT_INTEGER:  # type: ignore[operator]
                return None
        return record

    return decode_record
