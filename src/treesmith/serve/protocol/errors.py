"""Request failures, each with its gRPC status code."""

from grpc import StatusCode

MAX_MESSAGE_BYTES = 1500
"""After percent-encoding, a message must fit the 8 KiB of trailers that gRPC clients accept."""


class RequestError(Exception):
    """A failure whose message is sent to the client. Unexpected exceptions are only logged."""

    def __init__(self, code: StatusCode, message: str) -> None:
        self.code = code
        self.message = message.encode(errors="replace")[:MAX_MESSAGE_BYTES].decode(errors="ignore")
        super().__init__(self.message)


class MessageTooLargeError(RequestError):
    def __init__(self, subject: str, max_bytes: int) -> None:
        super().__init__(
            StatusCode.RESOURCE_EXHAUSTED,
            f"the {subject} is larger than this server's limit of {max_bytes} bytes; "
            "send fewer rows per request, or raise --max-message-mb",
        )


class InvalidRequestError(RequestError):
    def __init__(self, message: str) -> None:
        super().__init__(StatusCode.INVALID_ARGUMENT, message)


class NotFoundError(RequestError):
    def __init__(self, message: str) -> None:
        super().__init__(StatusCode.NOT_FOUND, message)


class OverloadedError(RequestError):
    def __init__(self) -> None:
        super().__init__(StatusCode.RESOURCE_EXHAUSTED, "the server is overloaded; retry later")


class ShuttingDownError(RequestError):
    def __init__(self) -> None:
        super().__init__(StatusCode.UNAVAILABLE, "the server is shutting down; reconnect")


class ClientDisconnectedError(RequestError):
    def __init__(self) -> None:
        super().__init__(StatusCode.CANCELLED, "the client disconnected")
