"""The lean engine: gRPC directly on libnghttp2, which implements HTTP/2."""

import asyncio
import socket

from treesmith.serve.inference.admission import STALL_TIMEOUT_SECONDS
from treesmith.serve.inference.service import Service
from treesmith.serve.transports.grpc import IDLE_SECONDS
from treesmith.serve.transports.grpc.lean.connection import Connection
from treesmith.serve.transports.grpc.methods import build_methods
from treesmith.serve.transports.ports import BACKLOG

TICK_SECONDS = 0.02


class Engine:
    def __init__(self, service: Service, listeners: list[socket.socket]) -> None:
        self._service, self._listeners = service, listeners
        self._connections: set[Connection] = set()

    async def start(self) -> None:
        methods = {path.encode(): method for path, method in build_methods(self._service).items()}
        self._servers = [
            await asyncio.get_running_loop().create_server(
                lambda: Connection(self._service, methods, self._connections),
                sock=listener,
                backlog=BACKLOG,
                ssl=self._service.settings.security.create_tls_context("h2"),
            )
            for listener in self._listeners
        ]
        self._monitor_task = asyncio.create_task(self._poll_calls())

    async def stop(self, timeout_seconds: float) -> None:
        for server in self._servers:
            server.close()
        self._monitor_task.cancel()
        loop = asyncio.get_running_loop()
        deadline, next_drain_time = loop.time() + timeout_seconds, loop.time()
        while self._connections and loop.time() < deadline:
            if loop.time() >= next_drain_time:
                next_drain_time = loop.time() + IDLE_SECONDS
                for connection in list(self._connections):
                    connection.advance_shutdown()
            await asyncio.sleep(TICK_SECONDS)

    async def _poll_calls(self) -> None:
        while True:
            await asyncio.sleep(STALL_TIMEOUT_SECONDS)
            for connection in list(self._connections):
                connection.reset_stalled_calls()
