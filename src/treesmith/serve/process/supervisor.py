"""The server's main process, which builds the models and restarts workers.

It handles no requests, so a build never delays one. It keeps the last successful build of each
model, so a restarted worker serves the same models as the others, regardless of the files on disk.
"""

import asyncio
import ipaddress
import logging
import os
import pickle
import signal
import sys
import time
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import replace

from treesmith.errors import TreesmithError
from treesmith.extras import require_extra
from treesmith.serve.inference.model_key import ModelKey
from treesmith.serve.inference.registry import ModelBuild, RegistryUpdate
from treesmith.serve.observation.log_files import prepare_log_directory
from treesmith.serve.process.listeners import check_addresses, describe_addresses, open_listeners
from treesmith.serve.process.worker_config import WorkerConfig
from treesmith.serve.repository.builder import Repository
from treesmith.serve.settings import Settings
from treesmith.serve.telemetry import logs, metrics
from treesmith.serve.telemetry.trace_settings import select_trace_exporters
from treesmith.serve.transports import ports

logger = logging.getLogger(__name__)

EXIT_SECONDS = 5.0
"""The time that a worker gets after its drain timeout to flush its log and spans."""
RETRY_SECONDS = 1.0
_WORKER_ENVIRONMENT = {
    "GRPC_VERBOSITY": "NONE",
    "OPENBLAS_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
}


def serve(settings: Settings) -> None:
    """Serve until SIGTERM or SIGINT."""
    if settings.engine == "lean":
        require_extra("lean", "ngh2")
    logs.configure_logging(settings.json_logs)
    if settings.prediction_log:
        prepare_log_directory(settings.prediction_log.directory, settings.sources)
    settings = replace(settings, trace_exporters=select_trace_exporters(os.environ))
    settings = replace(settings, host=ports.resolve_host(settings.host))
    check_addresses(settings)  # Fail before the slow builds.
    metrics_file = metrics.create_shared_memory(shard_count=settings.workers + 1)
    counters = metrics.Metrics(metrics_file, shard_index=0)
    repository = Repository(settings.sources, settings.load_options, counters)
    repository.load()
    settings = check_addresses(settings)
    with open_listeners(settings, metrics_file) as configs:
        asyncio.run(_Supervisor(settings, repository, configs).run())


class _Worker:
    """One worker slot. Its sockets outlive each process, so connections queue during a restart."""

    def __init__(self, config: WorkerConfig) -> None:
        self.config = config
        self.process: Process | None = None
        self._sent_builds: dict[ModelKey, ModelBuild | None] = {}

    async def spawn_process(self) -> Process:
        self._sent_builds = {}
        self.process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "treesmith.serve.process.worker"),
            stdin=PIPE,
            stdout=PIPE,
            pass_fds=[self.config.metrics_file, *self.config.sockets],
            env=_WORKER_ENVIRONMENT | os.environ,
        )
        self._send_message(self.config)
        return self.process

    def send_update(self, update: RegistryUpdate) -> None:
        """Send `update` without the builds that the process already has."""
        builds = update.builds
        previous, self._sent_builds = self._sent_builds, builds
        changes = {key: None if previous.get(key) is new else new for key, new in builds.items()}
        self._send_message(replace(update, builds=changes))

    def _send_message(self, message: WorkerConfig | RegistryUpdate) -> None:
        if self.process and self.process.stdin and not self.process.stdin.is_closing():
            self.process.stdin.write(pickle.dumps(message))


class _Supervisor:
    def __init__(
        self, settings: Settings, repository: Repository, configs: list[WorkerConfig]
    ) -> None:
        self._settings, self._repository = settings, repository
        self._workers = list(map(_Worker, configs))
        self._publish_builds()

    async def run(self) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        tasks = [asyncio.create_task(job) for job in (stop.wait(), self._run_workers())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._drain_workers()

    async def _run_workers(self) -> None:
        if not all(await asyncio.gather(*map(self._start_worker, self._workers))):
            raise TreesmithError("a worker could not start; the log above says why")
        self._log_startup()
        await asyncio.gather(self._watch_models(), *map(self._restart_on_exit, self._workers))

    async def _start_worker(self, worker: _Worker) -> bool:
        process = await worker.spawn_process()
        worker.send_update(self._update)
        assert process.stdout
        return bool(await process.stdout.readline())

    async def _restart_on_exit(self, worker: _Worker) -> None:
        number = worker.config.number
        while worker.process:
            status = await worker.process.wait()
            logger.error("worker died; restarting it", extra={"worker": number, "status": status})
            self._repository.metrics.count_event("worker_restarted")
            with suppress(OSError):  # Temporarily out of memory or processes.
                if await self._start_worker(worker):
                    log_fields = {"worker": number, "pid": worker.process.pid}
                    logger.info("worker restarted", extra=log_fields)
                    continue
            await asyncio.sleep(RETRY_SECONDS)

    async def _watch_models(self) -> None:
        while self._settings.poll_seconds:
            await asyncio.sleep(self._settings.poll_seconds)
            if await asyncio.to_thread(self._repository.apply_changes):
                self._publish_builds()

    def _publish_builds(self) -> None:
        """Send a snapshot to the workers; another thread modifies the repository."""
        self._update = self._repository.create_update()
        for worker in self._workers:
            worker.send_update(self._update)

    def _log_startup(self) -> None:
        settings, security = self._settings, self._settings.security
        log_fields = describe_addresses(settings) | {
            "engine": settings.engine,
            "tls": security.certificate is not None,
            "models": sorted({key.name for key in self._update.builds}),
            "workers": [worker.process.pid for worker in self._workers if worker.process],
        }
        logger.info("serving", extra=log_fields)
        if ipaddress.ip_address(settings.host).is_loopback:
            return
        if not (security.token or security.client_ca):
            logger.warning("anyone who can connect may score; see --token-file, --tls-client-ca")
        elif not security.certificate:
            logger.warning("the token travels unencrypted; see --tls-cert")

    async def _drain_workers(self) -> None:
        logger.info("draining")
        start_time = time.perf_counter()
        for worker in self._workers:
            for descriptor in worker.config.sockets:
                os.close(descriptor)
        processes = [worker.process for worker in self._workers if worker.process]
        timeout_seconds = self._settings.drain_seconds + EXIT_SECONDS
        await asyncio.gather(*(_stop_process(process, timeout_seconds) for process in processes))
        logger.info("stopped", extra={"seconds": round(time.perf_counter() - start_time, 3)})


async def _stop_process(process: Process, timeout_seconds: float) -> None:
    with suppress(ProcessLookupError):
        process.terminate()
        try:
            await asyncio.wait_for(process.wait(), timeout_seconds)
        except TimeoutError:
            process.kill()
            await process.wait()
