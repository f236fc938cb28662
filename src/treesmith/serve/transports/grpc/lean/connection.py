"""One HTTP/2 connection, which dispatches libnghttp2's events to its calls."""

import asyncio
from typing import Any, cast

import ngh2

from treesmith.serve.inference.admission import INLINE_MAX_BYTES
from treesmith.serve.inference.service import Service
from treesmith.serve.protocol.errors import RequestError, ShuttingDownError
from treesmith.serve.transports.grpc import LINGER_SECONDS, MAX_STREAMS
from treesmith.serve.transports.grpc.infer import Reply
from treesmith.serve.transports.grpc.lean.call import (
    HEADERS,
    OK_TRAILERS,
    PREFIX,
    PREFIX_BYTES,
    Call,
)
from treesmith.serve.transports.grpc.methods import Method, build_method_error

FRAME_BYTES = 1 << 18
STREAM_WINDOW = 1 << 20
CONNECTION_WINDOW = 1 << 30
"""The sum of all stream windows, so that a blocked stream never blocks another."""
MAX_ACCEPTED_HEADERS = 4

_HeaderList = tuple[tuple[bytes, bytes], ...]
_CONFIGURATION = ngh2.Configuration(
    auto_window_update=False,
    max_inbound_header_list_size=1 << 14,
    # A busy client with tight deadlines cancels many more calls than libnghttp2 expects.
    stream_reset_rate_limit=(100_000, 20_000),
)
_SETTINGS = {
    ngh2.Setting.MAX_CONCURRENT_STREAMS: MAX_STREAMS,
    ngh2.Setting.INITIAL_WINDOW_SIZE: STREAM_WINDOW,
    ngh2.Setting.MAX_FRAME_SIZE: FRAME_BYTES,
}
_CONTENT_TYPES = (b"application/grpc", b"application/grpc+proto")
_NO_METHOD = Method(lambda *_: b"")
_DRAIN_PING = b"draining"


class Connection(asyncio.Protocol):
    def __init__(
        self, service: Service, methods: dict[bytes, Method], connections: set[Connection]
    ) -> None:
        self.service = service
        self.http = ngh2.Connection(ngh2.Role.SERVER, _CONFIGURATION)
        self.backlogged: set[Call] = set()
        """Calls with more than INLINE_MAX_BYTES of unsent responses."""
        self.pending_resets: list[Call] = []
        """Calls that finished while the client was still sending."""
        self._methods, self._connections = methods, connections
        self._security = service.settings.security
        self._calls: dict[int, Call] = {}
        self._new_calls: list[Call] = []
        self._accepted_headers: dict[_HeaderList, Method] = {}
        """The header lists of recent unary calls that passed every check."""
        self._paused = self._closed = False
        self._drain_step = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._connections.add(self)
        self.http.initiate_connection(_SETTINGS)
        self.http.set_local_window_size(CONNECTION_WINDOW)
        self.flush()

    def connection_lost(self, error: Exception | None) -> None:
        self._connections.discard(self)
        self._close_connection()

    def pause_writing(self) -> None:
        self._paused = True
        self._transport.pause_reading()

    def resume_writing(self) -> None:
        self._paused = False
        self._transport.resume_reading()
        asyncio.get_running_loop().call_soon(self.flush)

    def data_received(self, data: bytes) -> None:
        if self._closed:
            return
        try:
            self.http.receive_data(data)
            self._dispatch_events(self._answer_complete_calls(self.http.events()))
        except ngh2.NGH2Error:
            self._close_connection()
        self.flush()
        while self._new_calls:
            if not (call := self._new_calls.pop()).is_finished:
                call.set_deadline()

    def flush(self) -> None:
        http = self.http
        try:
            while not (self._paused or self._closed):
                if data := http.data_to_send():
                    self._transport.write(data)
                if events := http.events():
                    self._dispatch_events(events)
                if not (data and (self.backlogged or self.pending_resets)):
                    break
                self._resume_calls()
        except ngh2.NGH2Error:
            self._close_connection()

    def advance_shutdown(self) -> None:
        """Advance the graceful shutdown. Called periodically until the connection closes."""
        if self._closed:
            return
        self._drain_step += 1
        if self._drain_step == 1:
            # Calls in flight arrive before the ping's acknowledgement, and are still served.
            self.http.send_shutdown_notice()
            self.http.ping(_DRAIN_PING)
        elif self._drain_step == 3:
            self.http.send_goaway()  # An idle client may not be reading at all.
        for call in list(self._calls.values()):
            if call.is_finished or call.task:
                continue
            if call.method.final_message is not None:
                call.send_message(call.method.final_message)
                call.send_trailers()
            elif call.method.is_streaming and call.is_idle and not call.buffer:
                call.send_error(ShuttingDownError())
            call.is_idle = True
        self.flush()

    def reset_stalled_calls(self) -> None:
        for call in self._calls.values():
            if call.reserved_bytes and call.is_idle and not call.task:
                call.release_resources()
                self.http.reset_stream(call.stream_id)
            call.is_idle = True
        self.flush()

    def _answer_complete_calls(self, events: list[Any]) -> list[Any]:
        """Answer the leading unary calls without a Call object, and return the other events.

        It applies to a call whose headers were accepted before, and whose one uncompressed
        message follows them.
        """
        http, index = self.http, 0
        while index + 1 < len(events):
            request, body = events[index], events[index + 1]
            if type(request) is not ngh2.RequestReceived or type(body) is not ngh2.DataReceived:
                break
            stream_id, data = request.stream_id, body.data
            method = self._accepted_headers.get(request.headers)
            if method is None or body.stream_id != stream_id or not body.end_stream:
                break
            if len(data) < PREFIX_BYTES or PREFIX.unpack_from(data) != (
                0,
                len(data) - PREFIX_BYTES,
            ):
                break
            index += 2
            reply: Reply | Exception
            try:
                reply = method.handle(data[PREFIX_BYTES:], "")
            except Exception as error:
                reply = error
            try:
                if type(reply) is bytes and len(reply) <= INLINE_MAX_BYTES:
                    http.send_response(stream_id, HEADERS)
                    http.send_data(stream_id, PREFIX.pack(0, len(reply)) + reply)
                    http.send_trailers(stream_id, OK_TRAILERS)
                else:
                    self._add_call(stream_id, method, dict(request.headers)).adopt_reply(reply)
            except ngh2.StreamProtocolError:
                pass  # The client reset the stream later in the same read; that event follows.
            del reply  # Break the cycle through an error's traceback.
            http.acknowledge_received_data(len(data), stream_id)
        return events[index:]

    def _dispatch_events(self, events: list[Any]) -> None:
        calls = self._calls
        for event in events:
            kind = type(event)
            try:
                if kind is ngh2.DataReceived:
                    calls[event.stream_id].receive_data(event.data, event.end_stream)
                elif kind is ngh2.RequestReceived:
                    self._start_call(event.stream_id, event.headers, event.end_stream)
                elif kind is ngh2.StreamClosed:
                    if call := calls.pop(event.stream_id, None):
                        call.release_resources()
                        call.acknowledge_data()
                else:
                    self._handle_control_event(event)
            except ngh2.StreamProtocolError:
                pass  # The client reset the stream later in the same read; that event follows.

    def _handle_control_event(self, event: object) -> None:
        match event:
            case ngh2.TrailersReceived(stream_id) if stream_id in self._calls:
                self._calls[stream_id].receive_data(b"", end_stream=True)
            case ngh2.WindowUpdated(stream_id) if stream_id in self._calls:
                self._calls[stream_id].is_idle = False
            case ngh2.PingAcknowledged(data) if data == _DRAIN_PING:
                self.http.send_goaway()
            case ngh2.ConnectionClosed():
                self._close_connection()

    def _add_call(self, stream_id: int, method: Method, headers: dict[bytes, bytes]) -> Call:
        call = self._calls[stream_id] = Call(self, stream_id, method, headers)
        if b"grpc-timeout" in headers:
            self._new_calls.append(call)
        return call

    def _start_call(self, stream_id: int, header_list: _HeaderList, end_stream: bool) -> None:
        headers = dict(header_list)
        path = headers.get(b":path", b"")
        method = self._methods.get(path, _NO_METHOD)
        call = self._add_call(stream_id, method, headers)
        try:
            if headers.get(b":method") != b"POST":
                call.send_http_error((b":status", b"405"), (b"allow", b"POST"))
            elif headers.get(b"content-type", b"").partition(b";")[0] not in _CONTENT_TYPES:
                call.send_http_error((b":status", b"415"))
            elif method is _NO_METHOD:
                raise build_method_error(path.decode(errors="replace"))
            elif self._security.token and not method.is_public:
                self._security.check_token(headers.get(b"authorization", b""))
        except RequestError as request_error:
            call.send_error(request_error)
        if method.is_unary and not (call.is_finished or call.traceparent):
            if len(self._accepted_headers) >= MAX_ACCEPTED_HEADERS:
                self._accepted_headers.clear()
            self._accepted_headers[header_list] = method
        if end_stream:
            call.receive_data(b"", end_stream)

    def _resume_calls(self) -> None:
        """Send the pending resets and resume the backlogged calls, after a write."""
        pending_resets, self.pending_resets = self.pending_resets, []
        for call in pending_resets:
            # An earlier reset would discard the queued status.
            if call.stream_id in self._calls and not self.http.queued_body_size(call.stream_id):
                self.http.reset_stream(call.stream_id, ngh2.ErrorCode.NO_ERROR)
        backlogged, self.backlogged = self.backlogged, set()
        for call in backlogged:
            if call.stream_id in self._calls:
                call.process_buffer()

    def _close_connection(self) -> None:
        self._closed = True
        for call in self._calls.values():
            call.release_resources()
        self._calls.clear()
        self.backlogged.clear()
        linger = LINGER_SECONDS if self._drain_step else 0
        asyncio.get_running_loop().call_later(linger, self._transport.close)
