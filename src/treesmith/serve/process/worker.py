"""The entry point of a worker process, which the supervisor starts.

Standard input carries pickled control messages: a WorkerConfig, then a RegistryUpdate for each
model change. It reaches EOF if the supervisor dies. The worker writes one line to standard output
when it is listening.
"""

import asyncio
import gc
import logging
import os
import pickle
import signal
import socket
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, BinaryIO, Protocol

import uvloop

from treesmith.errors import TreesmithError
from treesmith.serve.inference.registry import ModelRegistry, RegistryUpdate
from treesmith.serve.inference.service import Service
from treesmith.serve.observation.log_files import LogFiles
from treesmith.serve.observation.observer import Observer
from treesmith.serve.process.worker_config import WorkerConfig
from treesmith.serve.telemetry import logs
from treesmith.serve.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from treesmith.serve.observation.prediction_log import PredictionLog
    from treesmith.serve.telemetry.tracing import Tracer

logger = logging.getLogger("treesmith.serve.process.worker")  # __name__ is "__main__".

SWITCH_SECONDS = 0.0005
"""How long the event loop may wait for the GIL while a thread converts a large request."""
GC_THRESHOLD = 10_000
"""Queued answers would otherwise trigger a collection, which frees nothing, every 500 calls."""
RETRY_SECONDS = 1.0
"""The delay before another attempt at a model that this worker could not load."""
SPAN_FLUSH_SECONDS = 2.0
"""How long the exit waits for a collector that does not respond."""


class _Server(Protocol):
    async def start(self) -> None: ...
    async def stop(self, timeout_seconds: float) -> None: ...


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The supervisor handles Ctrl-C.
    sys.setswitchinterval(SWITCH_SECONDS)
    control_stream = sys.stdin.buffer
    try:
        config = pickle.load(control_stream)
        logs.configure_logging(config.settings.json_logs)
        uvloop.run(_run_servers(config, control_stream))
    except EOFError:
        pass
    except Exception as error:
        is_unexpected = not isinstance(error, TreesmithError)
        logger.error("worker failed", exc_info=is_unexpected or None, extra={"error": error})
        os._exit(1)


async def _run_servers(config: WorkerConfig, control_stream: BinaryIO) -> None:
    settings = config.settings
    metrics = Metrics(config.metrics_file, config.number)
    loader = _ModelLoader(control_stream, metrics)
    observer = Observer(metrics, _create_prediction_log(config, metrics))
    tracer = _create_tracer(config, metrics)
    service = Service(settings, metrics, loader.load_next_registry(), observer, tracer)
    if observer.prediction_log:
        observer.prediction_log.count_abandoned(service.registry.metrics_slots)
    servers = _create_servers(service, config)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, service.draining.set)
    for server in servers:
        await server.start()
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    loader.start(service)
    observer.start()
    print("listening", flush=True)

    trim_task = asyncio.create_task(service.memory_monitor.trim_periodically())
    await service.draining.wait()
    trim_task.cancel()
    await asyncio.gather(*(server.stop(settings.drain_seconds) for server in servers))
    observer.close()
    if tracer:
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(tracer.close), SPAN_FLUSH_SECONDS)
    os._exit(0)  # Do not join threads that still run cancelled requests.


def _create_prediction_log(config: WorkerConfig, metrics: Metrics) -> PredictionLog | None:
    if (settings := config.settings.prediction_log) is None:
        return None
    from treesmith.serve.observation.prediction_log import PredictionLog

    files = LogFiles(settings.directory, settings.max_bytes, config.number, config.settings.workers)
    return PredictionLog(settings, files, metrics)


def _create_tracer(config: WorkerConfig, metrics: Metrics) -> Tracer | None:
    if not config.settings.trace_exporters:
        return None
    try:
        from treesmith.serve.telemetry.tracing import Tracer

        tracer = Tracer(config.settings.trace_exporters, metrics)
    except Exception as error:  # An invalid OTEL_* variable must not stop scoring.
        logger.warning("traces are not exported", extra={"error": error})
        return None
    tracer.queue.start()
    return tracer


def _create_servers(service: Service, config: WorkerConfig) -> list[_Server]:
    servers: list[_Server] = []
    grpc_listeners = [socket.socket(fileno=descriptor) for descriptor in config.grpc_sockets]
    http_listeners = [socket.socket(fileno=descriptor) for descriptor in config.http_sockets]
    if config.settings.engine == "grpcio":
        from treesmith.serve.transports.grpc import grpcio

        servers.append(grpcio.Engine(service, config.number, *grpc_listeners))
    else:
        from treesmith.serve.transports.grpc import lean

        servers.append(lean.Engine(service, grpc_listeners))
    if http_listeners:
        from treesmith.serve.transports.rest.server import HttpServer

        servers.append(HttpServer(service, http_listeners))
    return servers


class _ModelLoader:
    """Loads models in a thread, so that the event loop only replaces a reference."""

    def __init__(self, control_stream: BinaryIO, metrics: Metrics) -> None:
        self._stream, self._metrics = control_stream, metrics
        self._loop = asyncio.get_running_loop()
        self._registry = ModelRegistry()
        self._updates: SimpleQueue[RegistryUpdate] = SimpleQueue()
        self._updates.put(pickle.load(control_stream))

    def start(self, service: Service) -> None:
        for target in (self._read_updates, self._apply_updates):
            threading.Thread(target=target, args=[service], daemon=True).start()

    def load_next_registry(self) -> ModelRegistry:
        """Apply the next update. While a model is pending, repeat the last after RETRY_SECONDS."""
        try:
            update = self._updates.get(timeout=RETRY_SECONDS if self._registry.pending else None)
        except Empty:
            update = self._retry_update
        self._registry = self._registry.apply_update(update)
        self._retry_update: RegistryUpdate = replace(update, builds=dict.fromkeys(update.builds))
        for _ in self._registry.pending:
            self._metrics.count_event("load_failed")
        return self._registry

    def _read_updates(self, service: Service) -> None:
        with suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._updates.put(pickle.load(self._stream))
        self._loop.call_soon_threadsafe(service.draining.set)

    def _apply_updates(self, service: Service) -> None:
        while True:
            self._loop.call_soon_threadsafe(service.set_registry, self.load_next_registry())


if __name__ == "__main__":
    main()
