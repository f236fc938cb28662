"""Decompresses requests, within the message size limit."""

import zlib
from functools import partial

from grpc import StatusCode

from treesmith.serve.inference.admission import INLINE_MAX_BYTES, LONG_JOB_BYTES
from treesmith.serve.inference.service import Service
from treesmith.serve.protocol.errors import MessageTooLargeError, RequestError
from treesmith.serve.protocol.wire import Payload

ENCODINGS = ("gzip", "deflate")
_AUTO_DETECT_HEADER = zlib.MAX_WBITS | 32


async def decompress_request(service: Service, data: Payload, error_code: StatusCode) -> bytes:
    """Decompress inline if the result is small. `error_code` is the status for corrupt data."""
    decompress = partial(_decompress_bounded, data, error_code)
    content = decompress(INLINE_MAX_BYTES) if len(data) < INLINE_MAX_BYTES else None
    max_bytes, size = service.settings.max_message_bytes, len(data) + LONG_JOB_BYTES
    if content is None:
        content = await service.admission.run_job(lambda _: decompress(max_bytes), size)
    if content is None:
        raise MessageTooLargeError("decompressed request", max_bytes)
    return content


def _decompress_bounded(data: Payload, error_code: StatusCode, max_bytes: int) -> bytes | None:
    """Return None if the output would exceed `max_bytes`."""
    decompressor = zlib.decompressobj(_AUTO_DETECT_HEADER)
    try:
        content = decompressor.decompress(data, max_bytes + 1)
    except zlib.error:
        raise RequestError(error_code, "the compressed request is not gzip or deflate") from None
    if len(content) > max_bytes:
        return None
    if not decompressor.eof or decompressor.unused_data:
        raise RequestError(error_code, "the compressed request is truncated or has trailing bytes")
    return content
