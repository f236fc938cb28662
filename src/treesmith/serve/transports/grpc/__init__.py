"""The gRPC methods and the two engines that serve them: `grpcio`, and `lean` on libnghttp2."""

from grpc import StatusCode

from treesmith.serve.protocol.errors import RequestError

MAX_STREAMS = 1024
"""The maximum number of concurrent calls per connection. Clients queue further calls."""

WATCH_SECONDS = 0.5
"""The polling interval of a health Watch. A reply is sent only if the status changed."""

IDLE_SECONDS = 0.5
"""While the server drains, a stream is closed after this long without traffic."""

LINGER_SECONDS = 0.5
"""The delay before a drained connection closes, since closing can discard unread replies."""


def build_cardinality_error(received: str) -> RequestError:
    """gRPC's status code table assigns UNIMPLEMENTED to a wrong number of request messages."""
    return RequestError(
        StatusCode.UNIMPLEMENTED,
        f"this method takes exactly one message, but the call sent {received}",
    )
