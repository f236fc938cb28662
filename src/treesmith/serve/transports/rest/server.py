"""Runs Uvicorn on the worker's event loop."""

import asyncio
import socket
from contextlib import AbstractContextManager, nullcontext
from typing import override

import uvicorn

from treesmith.serve.inference.service import Service
from treesmith.serve.transports.rest.routes import create_application

KEEP_ALIVE_SECONDS = 650
"""Exceeds load balancers' idle timeouts, so that none reuses a connection while it closes."""


class _Uvicorn(uvicorn.Server):
    @override
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()  # The worker handles signals for both ports.


class HttpServer:
    def __init__(self, service: Service, listeners: list[socket.socket]) -> None:
        self._listeners = listeners
        config = uvicorn.Config(
            create_application(service),
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        config.load()
        config.ssl = service.settings.security.create_tls_context("http/1.1")
        self._server = _Uvicorn(config)

    async def start(self) -> None:
        self._task = asyncio.create_task(self._server.serve(self._listeners))

    async def stop(self, timeout_seconds: float) -> None:
        self._server.should_exit = True
        await asyncio.wait([self._task], timeout=timeout_seconds)
