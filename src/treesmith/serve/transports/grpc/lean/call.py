"""One gRPC call on an HTTP/2 stream: its messages, deadline and status."""

import asyncio
import re
import struct
from typing import Protocol
from urllib.parse import quote

import ngh2
from grpc import StatusCode

from treesmith.serve.inference.admission import INLINE_MAX_BYTES
from treesmith.serve.inference.service import Deferred, Service
from treesmith.serve.protocol.errors import MessageTooLargeError, RequestError
from treesmith.serve.transports.compression import ENCODINGS, decompress_request
from treesmith.serve.transports.grpc import WATCH_SECONDS, build_cardinality_error
from treesmith.serve.transports.grpc.infer import Reply
from treesmith.serve.transports.grpc.methods import Method

PREFIX = struct.Struct(">BI")
"""The message prefix: a compressed flag and the length."""
PREFIX_BYTES = PREFIX.size

HEADERS = ((b":status", b"200"), (b"content-type", b"application/grpc"))
OK_TRAILERS = ((b"grpc-status", b"0"),)
_ACCEPT_ENCODING = (b"grpc-accept-encoding", ",".join(("identity", *ENCODINGS)).encode())
_UNESCAPED = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_UNIT_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}


class CallOwner(Protocol):
    """The part of a connection that its calls use."""

    service: Service
    http: ngh2.Connection
    backlogged: set[Call]
    pending_resets: list[Call]

    def flush(self) -> None: ...


class Call:
    """Handles a call's messages in order.

    While a message is in a thread pool or the client is not reading responses, received bytes are
    not acknowledged, so HTTP/2 flow control applies backpressure.
    """

    # Class-level defaults keep construction cheap; most calls never set these.
    buffer: bytearray | None = None
    unacknowledged_bytes = 0
    reserved_bytes = 0
    """Bytes reserved in the admission controller."""
    task: asyncio.Task[bytes] | None = None
    timer: asyncio.TimerHandle | None = None
    traceparent = ""
    is_half_closed = False
    has_replied = False
    is_finished = False
    is_idle = False
    """Whether the call has had no traffic since the connection's last check."""

    def __init__(
        self, connection: CallOwner, stream_id: int, method: Method, headers: dict[bytes, bytes]
    ) -> None:
        self.connection, self.stream_id = connection, stream_id
        self.method, self.headers = method, headers
        if b"traceparent" in headers:
            self.traceparent = headers[b"traceparent"].decode("latin-1")

    def receive_data(self, data: bytes, end_stream: bool) -> None:
        self.is_half_closed, self.is_idle = end_stream, False
        self.unacknowledged_bytes += len(data)
        is_complete = end_stream and not self.buffer and len(data) >= PREFIX_BYTES
        is_first = not (self.has_replied or self.task or self.is_finished)
        if is_complete and is_first and self.method.is_unary:
            compressed, length = PREFIX.unpack_from(data)
            if not compressed and length == len(data) - PREFIX_BYTES:
                self._handle_message(data[PREFIX_BYTES:])
                self.acknowledge_data()
                return
        if is_first or (self.method.is_streaming and not self.is_finished):
            if self.buffer is None:
                self.buffer = bytearray()
            self.buffer += data
        self.process_buffer()

    def adopt_reply(self, reply: Reply | Exception) -> None:
        """Continue a unary call whose message the connection has already handled."""
        self.is_half_closed = True
        if isinstance(reply, Exception):
            self.send_error(reply)
        elif isinstance(reply, bytes):
            self.send_message(reply)
        else:
            self._start_task(reply)

    def process_buffer(self) -> None:
        """Handle the complete buffered messages, until the send queue is full."""
        try:
            while self._can_handle_message() and (message := self._pop_message()):
                self._handle_message(*message)
            self._update_reservation()
            if self.is_half_closed and self._can_handle_message():
                if self.buffer:
                    raise RequestError(StatusCode.INTERNAL, "the last message is truncated")
                if not self.method.is_streaming:
                    raise build_cardinality_error("none")
                self.send_trailers()
        except RequestError as request_error:
            self.send_error(request_error)
        if self.is_finished or not self.method.is_streaming or self._can_handle_message():
            self.acknowledge_data()

    def set_deadline(self) -> None:
        """Start the `grpc-timeout` timer, for a call that did not finish within its first read."""
        if match := re.fullmatch(rb"(\d{1,8})([HMSmun])", self.headers.get(b"grpc-timeout", b"")):
            self.timer = asyncio.get_running_loop().call_later(
                int(match[1]) * _UNIT_SECONDS[match[2]], self._on_deadline
            )

    def send_message(self, reply: bytes) -> None:
        http = self.connection.http
        if not self.has_replied:
            self.has_replied = True
            http.send_response(self.stream_id, HEADERS)
        http.send_data(self.stream_id, PREFIX.pack(0, len(reply)) + reply)
        if self.method.is_unary:
            self.is_finished = True
            http.send_trailers(self.stream_id, OK_TRAILERS)
        if len(reply) > INLINE_MAX_BYTES:
            self.connection.backlogged.add(self)

    def send_trailers(self, trailers: tuple[tuple[bytes, bytes], ...] = OK_TRAILERS) -> None:
        self.release_resources()
        if self.has_replied:
            self.connection.http.send_trailers(self.stream_id, trailers)
        else:
            self.connection.http.send_response(self.stream_id, HEADERS + trailers, end_stream=True)
        if not self.is_half_closed:
            self.connection.pending_resets.append(self)

    def send_http_error(self, *headers: tuple[bytes, bytes]) -> None:
        """Send an HTTP error for a non-gRPC request, so that no client interprets it as OK."""
        self.release_resources()
        self.connection.http.send_response(self.stream_id, headers, end_stream=True)

    def send_error(self, error: Exception) -> None:
        request_error = self.connection.service.report_error(error, self.traceparent)
        message = quote(request_error.message.strip(), _UNESCAPED).encode()
        if not self.is_finished:
            status = (b"grpc-status", b"%d" % request_error.code.value[0])
            self.send_trailers((status, (b"grpc-message", message), _ACCEPT_ENCODING))

    def release_resources(self) -> None:
        """Release the buffer, task, timer and memory reservation."""
        self.is_finished = True
        self.buffer = None
        if self.task:
            self.task.cancel()
        if self.timer:
            self.timer.cancel()
        if self.reserved_bytes:
            self.connection.service.admission.release_bytes(self.reserved_bytes)
            self.reserved_bytes = 0

    def _can_handle_message(self) -> bool:
        if self.is_finished or self.task:
            return False
        if self.has_replied and not self.method.is_streaming:
            return False
        if self.connection.http.queued_body_size(self.stream_id) <= INLINE_MAX_BYTES:
            return True
        self.connection.backlogged.add(self)
        return False

    def _pop_message(self) -> tuple[bytearray, int] | None:
        buffer = self.buffer
        if buffer is None or len(buffer) < PREFIX_BYTES:
            return None
        compressed, length = PREFIX.unpack_from(buffer)
        if length > (limit := self.connection.service.settings.max_message_bytes):
            raise MessageTooLargeError("request", limit)
        if compressed:
            self._check_compression(compressed)
        end = PREFIX_BYTES + length
        if len(buffer) < end:
            return None
        if not self.method.is_streaming:
            if len(buffer) > end:
                raise build_cardinality_error("more")
            if not self.is_half_closed:  # A second message may still follow.
                return None
        if length < INLINE_MAX_BYTES:
            message = buffer[PREFIX_BYTES:end]
            del buffer[:end]
        else:  # Avoid copying a large message: copy the remainder instead.
            message, self.buffer = buffer, buffer[end:]
            del message[end:], message[:PREFIX_BYTES]
        return message, compressed

    def _check_compression(self, flag: int) -> None:
        encoding = self.headers.get(b"grpc-encoding", b"identity").decode("latin-1")
        if flag != 1:
            raise RequestError(StatusCode.INTERNAL, f"Compressed-Flag is {flag}; send 0 or 1")
        if encoding == "identity":
            raise RequestError(StatusCode.INTERNAL, "Compressed-Flag is set without grpc-encoding")
        if encoding not in ENCODINGS:
            raise RequestError(
                StatusCode.UNIMPLEMENTED,
                f"grpc-encoding {encoding[:60]!r} is not supported; use gzip, deflate or identity",
            )

    def _handle_message(self, message: bytes | bytearray, compressed: int = 0) -> None:
        try:
            reply = (
                self._handle_compressed(message)
                if compressed
                else self.method.handle(message, self.traceparent)
            )
        except Exception as error:
            self.send_error(error)
            return
        if isinstance(reply, bytes):
            self.send_message(reply)
            if self.method.final_message is not None:
                self._schedule_watch(message, reply)
        else:
            self._start_task(reply)

    def _start_task(self, reply: Deferred[bytes]) -> None:
        self.task = asyncio.create_task(reply)
        self.task.add_done_callback(self._on_task_done)

    def _schedule_watch(self, message: bytes | bytearray, sent_reply: bytes) -> None:
        asyncio.get_running_loop().call_later(WATCH_SECONDS, self._send_change, message, sent_reply)

    def _send_change(self, message: bytes | bytearray, sent_reply: bytes) -> None:
        if self.is_finished or self.connection.service.draining.is_set():
            return
        reply = self.method.handle(message, self.traceparent)
        assert isinstance(reply, bytes)
        if reply != sent_reply:
            self.send_message(reply)
            self.connection.flush()
        self._schedule_watch(message, reply)

    async def _handle_compressed(self, compressed: bytes | bytearray) -> bytes:
        message = await decompress_request(self.connection.service, compressed, StatusCode.INTERNAL)
        reply = self.method.handle(message, self.traceparent)
        return reply if isinstance(reply, bytes) else await reply

    def _on_task_done(self, task: asyncio.Task[bytes]) -> None:
        self.task, self.is_idle = None, False
        if task.cancelled():
            return
        if isinstance(error := task.exception(), Exception):
            self.send_error(error)
        elif not self.is_finished:
            self.send_message(task.result())
            self.process_buffer()
        self.connection.flush()

    def _on_deadline(self) -> None:
        if not self.is_finished:
            self.send_error(RequestError(StatusCode.DEADLINE_EXCEEDED, "the deadline has passed"))
            self.connection.flush()

    def _update_reservation(self) -> None:
        """Reserve memory for a partial request, which may be shed, and for unsent responses."""
        admission = self.connection.service.admission
        incoming = len(self.buffer or b"")
        outgoing = self.connection.http.queued_body_size(self.stream_id)
        size = incoming + outgoing if incoming + outgoing > INLINE_MAX_BYTES else 0
        if size > self.reserved_bytes and outgoing <= INLINE_MAX_BYTES:
            admission.reserve_bytes(size - self.reserved_bytes, self.reserved_bytes)
        else:
            admission.release_bytes(self.reserved_bytes - size)
        self.reserved_bytes = size

    def acknowledge_data(self) -> None:
        if self.unacknowledged_bytes:
            byte_count, self.unacknowledged_bytes = self.unacknowledged_bytes, 0
            self.connection.http.acknowledge_received_data(byte_count, self.stream_id)
