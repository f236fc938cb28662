"""Encodes response values as JSON, which has no NaN and no infinities."""

import json
from collections.abc import Iterable

import msgspec

from treesmith.serve.protocol.errors import MessageTooLargeError
from treesmith.serve.protocol.tensors import INFINITIES


def append_array(body: bytearray, chunks: Iterable[list[object]], max_bytes: int) -> None:
    """Append one array with the elements of all `chunks`. NaN becomes null.

    The body is one growing buffer, since a large reply must not be held twice.
    """
    body += b"["
    for index, chunk in enumerate(chunks):
        text = msgspec.json.encode(chunk)
        if b"null" in text:  # msgspec writes null for an infinity too.
            text = msgspec.json.encode(_replace_infinities(chunk))
        body += b"," * bool(index) + text[1:-1]
        if len(body) > max_bytes:
            raise MessageTooLargeError("reply", max_bytes)
    body += b"]"


def start_response(model_name: str, model_version: str, request_id: str | None) -> bytearray:
    """Return the first members of a response object, without its closing brace."""
    header: dict[str, object] = {"model_name": model_name, "model_version": model_version}
    if request_id is not None:
        header["id"] = msgspec.Raw(json.dumps(request_id))  # It may hold a lone surrogate.
    return bytearray(msgspec.json.encode(header)[:-1])


def _replace_infinities(value: object) -> object:
    if type(value) is list:
        return list(map(_replace_infinities, value))
    if type(value) is dict:
        return {key: _replace_infinities(member) for key, member in value.items()}
    return INFINITIES.get(value, value) if type(value) is float else value
