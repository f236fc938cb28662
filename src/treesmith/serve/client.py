"""gRPC clients with Predictor's methods and input types."""

import os
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import ClassVar, Self
from urllib.parse import quote

import grpc
from google.protobuf.message import Message

from treesmith.errors import TreesmithError
from treesmith.files import StrPath, read_bytes
from treesmith.model.arrays import Array
from treesmith.model.reasons import Direction, Reason
from treesmith.model.signature import Value
from treesmith.serve.client_calls import METHODS, ClientCalls
from treesmith.serve.protocol import messages


class ServiceError(TreesmithError):
    """A call failed. `code` is the name of its gRPC status, such as "NOT_FOUND"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = code, message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class _BaseClient:
    _is_async: ClassVar[bool]

    def __init__(
        self,
        address: StrPath = "127.0.0.1:8001",
        model: str | None = None,
        *,
        version: str | int = "",
        timeout: float | None = 60,
        token: str | None = None,
        tls: bool = False,
        tls_ca: StrPath | None = None,
        tls_cert: StrPath | None = None,
        tls_key: StrPath | None = None,
    ) -> None:
        if (tls_cert is None) != (tls_key is None):
            raise TreesmithError("a client certificate needs both tls_cert and tls_key")
        api, target = grpc.aio if self._is_async else grpc, _resolve_target(address)
        options: list[tuple[str, object]] = [("grpc.max_receive_message_length", -1)]
        if target.startswith("unix:"):  # The name that the server's certificate must have.
            options.append(("grpc.default_authority", "localhost"))
        if tls or tls_ca or tls_cert:
            pems = [path and read_bytes(path) for path in (tls_ca, tls_key, tls_cert)]
            channel = api.secure_channel(target, grpc.ssl_channel_credentials(*pems), options)
        else:
            channel = api.insecure_channel(target, options)
        self._channel = channel
        self._methods = {
            name: channel.unary_unary(
                f"/{messages.SERVICE}/{name}",
                messages.get_message_class(f"{name}Request").SerializeToString,
                messages.get_message_class(f"{name}Response").FromString,
            )
            for name in METHODS
        }
        self._calls, self._timeout = ClientCalls(model, str(version)), timeout
        self._headers = (("authorization", f"Bearer {token.strip()}"),) if token else None


class Client(_BaseClient):
    """A thread-safe client for one served model.

    `address` is `HOST:PORT`, or a Unix socket's path. `model` is optional if the server has only
    one. Any `tls` argument enables TLS: `tls=True` trusts the default certificate authorities,
    `tls_ca` only those in a PEM file, and `tls_cert` with `tls_key` is the client's certificate.
    """

    _is_async = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._channel.close()

    def predict(self, x: object, *, offset: object = None) -> Array:
        return self.infer(x, ["prediction"], offset=offset)["prediction"]

    def predict_raw(self, x: object, *, offset: object = None) -> Array:
        return self.infer(x, ["raw"], offset=offset)["raw"]

    def predict_label(self, x: object, *, offset: object = None) -> Array:
        return self.infer(x, ["label"], offset=offset)["label"]

    def predict_leaves(self, x: object) -> Array:
        return self.infer(x, ["leaves"])["leaves"]

    def explain(self, x: object) -> Array:
        return self.infer(x, ["contributions"])["contributions"]

    def infer(
        self, x: object, outputs: Sequence[str] = (), *, offset: object = None
    ) -> dict[str, Array]:
        """Return several outputs from one call; by default, those in the model's metadata."""
        return self._run_call(self._calls.infer(x, outputs, offset))

    def reasons(self, x: object, top: int = 3, direction: Direction = "any") -> list[list[Reason]]:
        """Return each row's `top` largest contributions, optionally only those `up` or `down`."""
        return self._run_call(self._calls.list_reasons(x, top, direction))

    def models(self) -> dict[str, list[str]]:
        """Return the served versions of each model."""
        return self._run_call(self._calls.list_models())

    def features(self) -> list[str]:
        return self._run_call(self._calls.list_features())

    def categories(self) -> dict[str, list[Value]]:
        """Return the category values of each feature for which the model stores them."""
        return self._run_call(self._calls.list_categories())

    @property
    def model(self) -> str:
        return self._run_call(self._calls.resolve_model())

    def _run_call[T](self, call: Generator[tuple[str, Message], Message, T]) -> T:
        try:
            method, request = next(call)
            while True:
                response = self._methods[method](request, self._timeout, self._headers)
                method, request = call.send(response)
        except StopIteration as stop:
            result: T = stop.value
            return result
        except grpc.RpcError as error:
            raise ServiceError(error.code().name, error.details()) from None


class AsyncClient(_BaseClient):
    """`Client` for asyncio, with the same arguments. Create it in the event loop that uses it."""

    _is_async = True

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._channel.close()

    async def predict(self, x: object, *, offset: object = None) -> Array:
        return (await self.infer(x, ["prediction"], offset=offset))["prediction"]

    async def predict_raw(self, x: object, *, offset: object = None) -> Array:
        return (await self.infer(x, ["raw"], offset=offset))["raw"]

    async def predict_label(self, x: object, *, offset: object = None) -> Array:
        return (await self.infer(x, ["label"], offset=offset))["label"]

    async def predict_leaves(self, x: object) -> Array:
        return (await self.infer(x, ["leaves"]))["leaves"]

    async def explain(self, x: object) -> Array:
        return (await self.infer(x, ["contributions"]))["contributions"]

    async def infer(
        self, x: object, outputs: Sequence[str] = (), *, offset: object = None
    ) -> dict[str, Array]:
        return await self._run_call(self._calls.infer(x, outputs, offset))

    async def reasons(
        self, x: object, top: int = 3, direction: Direction = "any"
    ) -> list[list[Reason]]:
        return await self._run_call(self._calls.list_reasons(x, top, direction))

    async def models(self) -> dict[str, list[str]]:
        return await self._run_call(self._calls.list_models())

    async def features(self) -> list[str]:
        return await self._run_call(self._calls.list_features())

    async def categories(self) -> dict[str, list[Value]]:
        return await self._run_call(self._calls.list_categories())

    async def _run_call[T](self, call: Generator[tuple[str, Message], Message, T]) -> T:
        try:
            method, request = next(call)
            while True:
                send_request = self._methods[method]
                response = await send_request(
                    request, timeout=self._timeout, metadata=self._headers
                )
                method, request = call.send(response)
        except StopIteration as stop:
            result: T = stop.value
            return result
        except grpc.RpcError as error:
            raise ServiceError(error.code().name, error.details()) from None


def _resolve_target(address: StrPath) -> str:
    """Convert a socket's path to gRPC's `unix:` URI. Any other string is already a target."""
    if isinstance(address, str) and not address.startswith(("/", "./", "../")):
        return address
    return f"unix:{quote(os.fsencode(Path(address)))}"
