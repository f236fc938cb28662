"""The default engine, on grpc.aio."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, override
from urllib.parse import quote

import grpc
from grpc.aio import EOF, ServicerContext

from treesmith.errors import TreesmithError
from treesmith.files import read_bytes
from treesmith.serve.inference.service import Service
from treesmith.serve.protocol.errors import OverloadedError, RequestError, ShuttingDownError
from treesmith.serve.transports.grpc import (
    IDLE_SECONDS,
    LINGER_SECONDS,
    MAX_STREAMS,
    WATCH_SECONDS,
    build_cardinality_error,
)
from treesmith.serve.transports.grpc.methods import Method, build_method_error, build_methods
from treesmith.serve.transports.grpc.relay import start_relay
from treesmith.serve.transports.ports import format_address
from treesmith.serve.transports.unix_sockets import get_worker_socket_path

TICK_SECONDS = 0.05
MIN_RETAINED_CALLS = 2
STREAM_BUDGET_FACTOR = 4
"""Streams are mostly idle, so they are shed only above this multiple of the memory budget."""

_Task = asyncio.Task[object]


def _create_eager_task(loop: Any, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    """Replace asyncio's eager factory, which rejects the `eager_start` that uvloop passes."""
    options["eager_start"] = True
    return asyncio.Task(coroutine, loop=loop, **options)


class Engine(grpc.GenericRpcHandler):
    def __init__(
        self, service: Service, worker_number: int, shared_listener: socket.socket | None = None
    ) -> None:
        """`shared_listener` is a Unix socket on which every worker accepts."""
        self._service, self._shared_listener = service, shared_listener
        self._socket_path = path = service.settings.unix_socket
        if path and shared_listener:
            self._socket_path = get_worker_socket_path(path, worker_number)
        methods = build_methods(service)
        self._handlers = {path: self._build_handler(method) for path, method in methods.items()}
        self._public_paths = {path for path, method in methods.items() if method.is_public}
        self._tick_count = 0
        self._rejects_calls = False
        # The calls that await a message, oldest first, with the tick at which the read began.
        self._uploads: dict[_Task, int] = {}
        self._streams: dict[_Task, int] = {}
        self._long_calls: set[_Task] = set()
        """Streams and thread pool calls, until their last byte is written."""
        self._interrupted: dict[_Task, RequestError] = {}

    async def start(self) -> None:
        # Handlers log their own errors; grpcio only adds a traceback when a client disconnects.
        logging.getLogger("grpc._cython.cygrpc").setLevel(logging.CRITICAL)
        # grpcio starts two tasks per call; eager tasks save an event loop iteration each.
        asyncio.get_running_loop().set_task_factory(_create_eager_task)
        settings = self._service.settings
        options = {
            "grpc.so_reuseport": int(settings.workers > 1),
            "grpc.max_receive_message_length": settings.max_message_bytes,
            "grpc.max_concurrent_streams": MAX_STREAMS,
            # Otherwise finished calls count towards that limit until freed, and new calls fail.
            "grpc.http.overload_protection": 0,
            # Calls queued for the event loop. By default grpcio rejects some beyond 1,000.
            "grpc.server.max_pending_requests": 16 * MAX_STREAMS,
            "grpc.server.max_pending_requests_hard_limit": 16 * MAX_STREAMS,
            "grpc.http2.min_ping_interval_without_data_ms": 1000,
            "grpc.keepalive_permit_without_calls": 1,
        }
        self._server = grpc.aio.server(handlers=[self], options=list(options.items()))
        if settings.port is not None:
            self._add_port(format_address(settings.host, settings.port), "--port")
        if self._socket_path:
            # grpcio creates the file and listens at once, so a later chmod would leave a gap.
            umask = os.umask(0o777 & ~settings.socket_mode)
            try:
                self._add_port(f"unix:{quote(os.fsencode(self._socket_path))}", "--unix-socket")
            finally:
                os.umask(umask)
        await self._server.start()
        if self._shared_listener and self._socket_path:
            self._relay = await start_relay(self._shared_listener, self._socket_path)
        self._monitor_task = asyncio.create_task(self._poll_calls())

    def _add_port(self, address: str, option: str) -> None:
        try:
            if (credentials := self._load_credentials()) is None:
                self._server.add_insecure_port(address)
            else:
                self._server.add_secure_port(address, credentials)
        except RuntimeError as error:
            raise TreesmithError(f"cannot listen on {address}; choose another {option}") from error

    async def stop(self, timeout_seconds: float) -> None:
        """Drain the calls. The caller must then exit the process, which closes the connections.

        `grpc.aio.Server.stop` is never called: it ends the calls that grpcio has received but not
        yet dispatched with CANCELLED, which clients do not retry. A call on a connection that
        closes ends with UNAVAILABLE.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                await self._wait_for_active_calls()  # New calls are still answered meanwhile.
                self._rejects_calls = True
                await self._wait_for_active_calls()
                await asyncio.sleep(LINGER_SECONDS)

    async def _wait_for_active_calls(self) -> None:
        if tasks := {*self._uploads, *self._long_calls}:
            await asyncio.wait(tasks)

    @override
    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        """Return the handler for a call."""
        if self._rejects_calls and details.method not in self._public_paths:
            return self._build_rejecting_handler(ShuttingDownError())
        handler = self._handlers.get(details.method)
        return handler or self._build_rejecting_handler(build_method_error(details.method))

    def _build_rejecting_handler(self, request_error: RequestError) -> grpc.RpcMethodHandler:
        async def reject_call(_: object, context: ServicerContext) -> None:
            self._set_error_status(context, request_error)

        return grpc.stream_stream_rpc_method_handler(reject_call)

    def _load_credentials(self) -> grpc.ServerCredentials | None:
        security = self._service.settings.security
        if security.certificate is None or security.key is None:
            return None
        client_ca = read_bytes(security.client_ca) if security.client_ca else None
        pair = read_bytes(security.key), read_bytes(security.certificate)
        return grpc.ssl_server_credentials([pair], client_ca, client_ca is not None)

    def _build_handler(self, method: Method) -> grpc.RpcMethodHandler:
        """Read even unary calls as streams, so that a call can be rejected before it is read."""
        service, handle = self._service, method.handle
        requires_token = service.settings.security.token is not None and not method.is_public

        async def handle_unary(_: object, context: ServicerContext) -> bytes:
            try:
                if requires_token:
                    self._check_token(context)
                message = await self._read_message(context, self._uploads)
                if message is EOF:
                    raise build_cardinality_error("none")
                reply = handle(message, self._get_traceparent(context))
                del message
                if isinstance(reply, bytes):
                    return reply
                self._register_long_call()
                return await reply
            except Exception as error:
                self._set_error_status(context, error)
                return b""

        async def handle_stream(_: object, context: ServicerContext) -> None:
            self._register_long_call()
            traceparent = self._get_traceparent(context)
            try:
                if requires_token:
                    self._check_token(context)
                while (message := await self._read_message(context, self._streams)) is not EOF:
                    if method.final_message is not None:
                        await self._send_changes(context, partial(handle, message, traceparent))
                        await context.write(method.final_message)
                        break
                    reply = handle(message, traceparent)
                    del message
                    await context.write(reply if isinstance(reply, bytes) else await reply)
                    del reply
            except grpc.aio.BaseError:
                pass  # A write failed because the client disconnected.
            except Exception as error:
                self._set_error_status(context, error)

        if method.is_unary:
            return grpc.stream_unary_rpc_method_handler(handle_unary)
        return grpc.stream_stream_rpc_method_handler(handle_stream)

    async def _send_changes(self, context: ServicerContext, handle: Callable[[], object]) -> None:
        """Send `handle()` immediately and whenever it changes, until the server drains."""
        draining, previous_reply = self._service.draining, None
        while not draining.is_set():
            if (reply := handle()) != previous_reply:
                await context.write(reply)
                previous_reply = reply
            with suppress(TimeoutError):
                await asyncio.wait_for(draining.wait(), WATCH_SECONDS)

    def _register_long_call(self) -> None:
        task: Any = asyncio.current_task()
        self._long_calls.add(task)
        task.add_done_callback(self._long_calls.discard)

    def _check_token(self, context: ServicerContext) -> None:
        authorization = dict(context.invocation_metadata()).get("authorization", "")
        self._service.settings.security.check_token(authorization.encode(errors="replace"))

    def _get_traceparent(self, context: ServicerContext) -> str:
        if not self._service.is_tracing:
            return ""
        return str(dict(context.invocation_metadata()).get("traceparent", ""))

    def _set_error_status(self, context: ServicerContext, error: Exception) -> None:
        """Set the status. `context.abort` would retain the request until garbage collection."""
        request_error = self._service.report_error(error, self._get_traceparent(context))
        context.set_code(request_error.code)
        context.set_details(request_error.message)

    async def _read_message(
        self, context: ServicerContext, pending_reads: dict[_Task, int]
    ) -> bytes:
        task: Any = asyncio.current_task()
        pending_reads[task] = self._tick_count
        try:
            return await context.read()
        except asyncio.CancelledError:
            if task in self._interrupted:
                raise self._interrupted.pop(task) from None
            raise
        finally:
            del pending_reads[task]

    def _cancel_read(self, task: _Task, request_error: RequestError) -> None:
        if not task.cancelling():
            self._interrupted[task] = request_error
            task.cancel()

    def _find_stalled_reads(self, pending_reads: dict[_Task, int], ticks: float) -> list[_Task]:
        cutoff = self._tick_count - ticks
        return [task for task, start_tick in pending_reads.items() if start_tick <= cutoff]

    async def _poll_calls(self) -> None:
        """Shed uploads while memory exceeds the budget, and close idle streams while draining.

        grpcio reports a message's size only after buffering all of it, so resident memory is the
        only measure of partially received messages.
        """
        budget_bytes = self._service.admission.budget_bytes
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._tick_count += 1
            if self._service.draining.is_set():
                for task in self._find_stalled_reads(self._streams, IDLE_SECONDS / TICK_SECONDS):
                    self._cancel_read(task, ShuttingDownError())
            self._shed_reads(self._uploads, budget_bytes)
            self._shed_reads(self._streams, STREAM_BUDGET_FACTOR * budget_bytes)

    def _shed_reads(self, pending_reads: dict[_Task, int], max_bytes: int) -> None:
        """Cancel the newer half of the stalled reads, if memory use exceeds `max_bytes`."""
        monitor = self._service.memory_monitor
        if len(pending_reads) > MIN_RETAINED_CALLS and monitor.get_excess_bytes() > max_bytes:
            stalled = self._find_stalled_reads(pending_reads, 2)[MIN_RETAINED_CALLS:]
            for task in stalled[len(stalled) // 2 :]:
                self._cancel_read(task, OverloadedError())
