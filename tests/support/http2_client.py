"""A gRPC client that is several times faster than grpcio's, so it saturates the server."""

import socket
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import ngh2
from grpc import StatusCode

from treesmith.serve.protocol.messages import SERVICE

PREFIX = struct.Struct(">BI")
UNAVAILABLE = StatusCode.UNAVAILABLE.value[0]
LOST = -1
"""The status of a call whose stream was reset, or whose connection closed."""


class Http2Client:
    def __init__(self, address: str) -> None:
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)), timeout=60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._http = ngh2.Connection(ngh2.Role.CLIENT)
        self._http.initiate_connection()

    def open_stream(self, method: str, *headers: tuple[bytes, bytes]) -> int:
        path = f"/{SERVICE}/{method}".encode()
        first = [(b":method", b"POST"), (b":scheme", b"http"), (b":authority", b"soak")]
        grpc = [(b":path", path), (b"content-type", b"application/grpc"), (b"te", b"trailers")]
        return self._http.send_request([*first, *grpc, *headers])

    def send_messages(self, stream: int, messages: list[bytes]) -> int:
        body = b"".join(PREFIX.pack(0, len(message)) + message for message in messages)
        self._http.send_data(stream, body, end_stream=True)
        return stream

    def flush(self) -> None:
        """Send what flow control allows. If the server has closed, the next read says so."""
        with suppress(ConnectionError):
            self.socket.sendall(self._http.data_to_send())

    def read_results(self, streams: list[int]) -> list[tuple[int, list[bytes]]]:
        """Return each call's status code and responses. As in gRPC, a refusal is UNAVAILABLE."""
        bodies: dict[int, bytes] = defaultdict(bytes)
        statuses: dict[int, int] = {}
        with suppress(ConnectionError):
            while not statuses.keys() >= set(streams):
                self.flush()
                if not (data := self.socket.recv(1 << 18)):
                    break
                self._http.receive_data(data)
                for event in self._http.events():
                    if isinstance(event, ngh2.DataReceived):
                        bodies[event.stream_id] += event.data
                    elif isinstance(event, ngh2.ResponseReceived | ngh2.TrailersReceived):
                        if status := dict(event.headers).get(b"grpc-status"):
                            statuses[event.stream_id] = int(status)
                    elif isinstance(event, ngh2.StreamReset):
                        is_refused = event.error_code == ngh2.ErrorCode.REFUSED_STREAM
                        statuses.setdefault(event.stream_id, UNAVAILABLE if is_refused else LOST)
                    elif isinstance(event, ngh2.GoAwayReceived):
                        refused = [stream for stream in streams if stream > event.last_stream_id]
                        statuses = dict.fromkeys(refused, UNAVAILABLE) | statuses
        return [
            (statuses.get(stream, LOST), list(_split_messages(bodies[stream])))
            for stream in streams
        ]


def _split_messages(body: bytes) -> Iterator[bytes]:
    """Yield the complete messages."""
    end = 0
    while (start := end + PREFIX.size) <= len(body):
        end = start + PREFIX.unpack_from(body, end)[1]
        if end <= len(body):
            yield body[start:end]
