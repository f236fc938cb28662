"""Reads an HTTP request's path and body, within the server's size and time limits."""

import asyncio

from grpc import StatusCode
from starlette.requests import ClientDisconnect, Request

from treesmith.serve.inference.admission import INLINE_MAX_BYTES, STALL_TIMEOUT_SECONDS
from treesmith.serve.inference.service import Deferred, Service
from treesmith.serve.protocol.errors import (
    ClientDisconnectedError,
    InvalidRequestError,
    MessageTooLargeError,
    RequestError,
)
from treesmith.serve.transports.compression import ENCODINGS, decompress_request


def get_model_key(request: Request) -> tuple[str, str]:
    """Return the model name and version in the path; each is empty if the path has none."""
    return request.path_params.get("name", ""), request.path_params.get("version", "")


async def wait_while_connected[T](request: Request, deferred: Deferred[T]) -> T:
    """Await `deferred`, or cancel it on a disconnect, the only ASGI event after the body."""
    task, disconnect = asyncio.ensure_future(deferred), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([task, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not task.done():
            raise ClientDisconnectedError()
        return task.result()
    finally:
        task.cancel()
        disconnect.cancel()
        del task  # Break the cycle through an error's traceback, which retains the request.


async def read_body(service: Service, request: Request) -> bytes | bytearray:
    max_bytes = service.settings.max_message_bytes
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", *ENCODINGS):
        raise InvalidRequestError("compress the body with gzip or deflate, or not at all")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise MessageTooLargeError("request", max_bytes)
    content, reserved_bytes = bytearray(), 0
    try:
        async with asyncio.timeout(STALL_TIMEOUT_SECONDS) as timeout:
            async for chunk in request.stream():
                content += chunk
                if len(content) > max_bytes:
                    raise MessageTooLargeError("request", max_bytes)
                if len(content) > INLINE_MAX_BYTES:
                    service.admission.reserve_bytes(len(content) - reserved_bytes, reserved_bytes)
                    reserved_bytes = len(content)
                    timeout.reschedule(asyncio.get_running_loop().time() + STALL_TIMEOUT_SECONDS)
    except TimeoutError:
        raise RequestError(StatusCode.DEADLINE_EXCEEDED, "the upload timed out") from None
    except ClientDisconnect:
        raise ClientDisconnectedError() from None
    finally:
        service.admission.release_bytes(reserved_bytes)
    if encoding == "identity":
        return content
    return await decompress_request(service, content, StatusCode.INVALID_ARGUMENT)
