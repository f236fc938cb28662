"""Splits the top-level fields of an inference request in protobuf's wire format.

The fields other than the raw tensors and the id form the request header, which a client repeats in
every call, so its parsed and validated form can be cached.
"""

from collections.abc import Sequence

from google.protobuf.message import DecodeError, Message

from treesmith.serve.protocol.errors import InvalidRequestError, RequestError
from treesmith.serve.protocol.messages import InferEnvelope, InferRequest

Payload = bytes | bytearray
Contents = Sequence[bytes | memoryview]

MAX_FIELDS = 100_000
MAX_COPIED_BYTES = 1 << 14
"""Up to this size, copying the raw tensors in C is faster than creating views in Python."""

# A tag is the field number, followed by three bits for the wire type.
_LENGTH_DELIMITED = 2
_ID = 3 << 3 | _LENGTH_DELIMITED
_RAW_INPUT = 7 << 3 | _LENGTH_DELIMITED
RAW_OUTPUT = 6 << 3 | _LENGTH_DELIMITED
STREAMED_RESPONSE = 2 << 3 | _LENGTH_DELIMITED


def parse_message(message_class: type[Message], message: Payload) -> Message:
    try:
        return message_class.FromString(message)
    except DecodeError:
        raise _build_decode_error(message_class) from None


def split_request(message: Payload) -> tuple[bytes, str, Contents]:
    """Return the serialized header, the id, and the raw tensors."""
    if len(message) > MAX_COPIED_BYTES:
        return _split_into_views(message)
    try:
        envelope = InferEnvelope.FromString(message)
    except DecodeError:
        raise _build_decode_error(InferRequest) from None
    request_id, contents = envelope.id, envelope.raw_input_contents[:]
    envelope.ClearField("raw_input_contents")
    if request_id:
        envelope.ClearField("id")
    return envelope.SerializeToString(), request_id, contents


def _split_into_views(message: Payload) -> tuple[bytes, str, Contents]:
    view, end = memoryview(message), 0
    header_fields, request_id, contents = [], "", []
    try:
        for _ in range(MAX_FIELDS):
            if end >= len(message):
                break
            start = end
            tag, size = message[start], message[start + 1]
            if tag & 0x87 != _LENGTH_DELIMITED:
                return split_request(_discard_unknown_fields(message))
            payload_start, size = (
                (start + 2, size) if size < 0x80 else _read_varint(message, start + 1)
            )
            end = payload_start + size
            if tag == _RAW_INPUT:
                contents.append(view[payload_start:end])
            elif tag == _ID:
                request_id = str(view[payload_start:end], "utf-8")
            else:
                header_fields.append(view[start:end])
        else:
            raise InvalidRequestError(
                f"the request has more than {MAX_FIELDS:,} fields; send one matrix"
            )
    except IndexError, UnicodeDecodeError:
        raise _build_decode_error(InferRequest) from None
    if end != len(message):
        raise _build_decode_error(InferRequest)
    return b"".join(header_fields), request_id, contents


def encode_id(request_id: str) -> bytes:
    """Encode the id field, which has the same number in a request and in a response."""
    text = request_id.encode()
    return encode_field_header(_ID, len(text)) + text


def encode_field_header(tag: int, size: int) -> bytes:
    """Encode the tag and length that precede a payload of `size` bytes."""
    if size < 0x80:
        return b"%c%c" % (tag, size)
    header = [tag]
    while size >= 0x80:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


def _read_varint(message: Payload, start: int) -> tuple[int, int]:
    """Return the end offset and the value of the varint at `start`."""
    value = 0
    for index in range(5):
        byte = message[start + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return start + index + 1, value
    raise _build_decode_error(InferRequest)


def _discard_unknown_fields(message: Payload) -> bytes:
    request = parse_message(InferRequest, message)
    request.DiscardUnknownFields()
    return request.SerializeToString()


def _build_decode_error(message_class: type[Message]) -> RequestError:
    return InvalidRequestError(f"the message is not a valid {message_class.DESCRIPTOR.name}")
