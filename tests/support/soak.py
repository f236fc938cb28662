"""Verifies every response of a server that runs a canary, a shadow, the prediction log and traces.

Meanwhile the canary is overwritten in place, a worker is killed, malformed requests arrive and
streams idle. The run ends with SIGTERM, while calls are in flight.
"""

import hashlib
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import polars as pl
import psutil
from prometheus_client.parser import text_string_to_metric_families

import treesmith as ts
from tests.support.http2_client import UNAVAILABLE, Http2Client
from tests.support.otlp import TraceReceiver
from tests.support.server import RunningServer, serialize_infer_request
from treesmith.serve.inference.routing import TrafficSplitter
from treesmith.serve.protocol.messages import InferRequest, InferResponse, get_message_class

SOURCE = Path(__file__).parents[2] / "examples" / "diabetes" / "model.txt"
STABLE, CANARY, SHADOW = "123"
SETTINGS = 'traffic = {"1" = 0.5, "2" = 0.5}\nshadow_version = 3'
WORKER_COUNT = 2
CONCURRENT_CALLS = 100
IDLE_STREAMS = 20
ROUNDS_PER_CONNECTION = 50
LOG_MAX_MB = 4
SAMPLED, UNSAMPLED = (
    (b"traceparent", b"00-" + b"1" * 32 + b"-" + b"2" * 16 + flags) for flags in (b"-01", b"-00")
)
StreamResponse = get_message_class("ModelStreamInferResponse")


@dataclass
class Outcome:
    requests: int = 0
    wrong: int = 0
    """Replies with other bits than a live build's, or from another version than the id selects."""
    failed: int = 0
    """Calls without a reply, except those of the next two fields."""
    lost_with_killed_worker: int = 0
    refused_at_sigterm: int = 0
    """Calls that ended with UNAVAILABLE, which is safe to retry."""
    malformed: int = 0
    malformed_accepted: int = 0
    swaps: int = 0
    half_copies: int = 0
    libraries_loaded: int = 0
    """The most libraries mapped in a worker at the end; Linux only."""
    spans: int = 0
    shadow_rows: dict[str, int] = field(default_factory=dict)
    log_rows_lost: dict[str, int] = field(default_factory=dict)
    log_bytes: int = 0
    log_rows_replayed: int = 0
    log_rows_wrong: int = 0
    is_log_flushed: bool = False
    exit_status: int | None = None
    megabytes: list[tuple[int, int]] = field(default_factory=list)
    """The resident MiB of the supervisor and of the worker that is never killed, after each tenth
    of the swaps."""

    @property
    def is_correct(self) -> bool:
        faults = self.wrong, self.failed, self.malformed_accepted, self.log_rows_wrong
        has_telemetry = self.spans and self.shadow_rows["compared"] and self.is_log_flushed
        is_bounded = self.libraries_loaded <= 3 and self.log_bytes <= LOG_MAX_MB << 20
        return bool(has_telemetry) and is_bounded and not any(faults) and self.exit_status == 0


@dataclass
class _Connection:
    """The client's connection to one worker."""

    client: Http2Client
    worker: psutil.Process
    swap: int
    """The latest swap that this worker is known to serve."""


class SoakTest:
    """The canary cycles through two built libraries and a model file."""

    def __init__(self, directory: Path) -> None:
        random = np.random.default_rng(0)
        sizes = [1] * (CONCURRENT_CALLS - 2) + [30, 4000]
        batches = [random.uniform(0, 200, (rows, 10)).astype(np.float32) for rows in sizes]
        request_ids = ["" if index % 4 == 0 else f"user-{index}" for index in range(len(batches))]
        self.requests = [
            serialize_infer_request("model", x) + InferRequest(id=request_id).SerializeToString()
            for x, request_id in zip(batches, request_ids, strict=True)
        ]
        splitter = TrafficSplitter("model", [(STABLE, 0.5), (CANARY, 0.5)])
        self.versions = [
            {splitter.select_target(request_id)} if request_id else {STABLE, CANARY}
            for request_id in request_ids
        ]
        self.malformed = [
            serialize_infer_request("model", batches[0])[:-3],
            serialize_infer_request("model", batches[0][:, :9]),
            serialize_infer_request("other", batches[0]),
            random.bytes(50),
        ]
        self.predictors = [ts.compile(SOURCE, rounds=rounds) for rounds in (10, 20, None, 30, 40)]
        libraries = [bytes(predictor.library.content) for predictor in self.predictors]
        expected = [[item.predict(x).tobytes() for x in batches] for item in self.predictors]
        self.canary_files = [*libraries[:2], SOURCE.read_bytes()]
        self.canary_expected, self.stable_expected = expected[:3], expected[3]
        self.models, self.log = directory / "model", directory / "log"
        for version, index in (STABLE, 3), (CANARY, 0), (SHADOW, 4):
            (self.models / version).mkdir(parents=True)
            (self.models / version / "model.so").write_bytes(libraries[index])
        (self.models / "settings.toml").write_text(SETTINGS)
        self.outcome = Outcome()
        self._connections: list[_Connection] = []
        self._written_swap = 0

    def run(self, server: RunningServer, requests: int, swaps: int) -> Outcome:
        survivor, victim = server.get_workers()
        swapping = self._swap_models(server, survivor, requests, swaps)
        self._connect_to_workers(server)
        for number in count(1):
            streams = self._start_round(number)
            should_kill = victim.is_running() and self.outcome.swaps >= swaps // 2
            if should_kill:
                victim.kill()
            self._finish_round(streams, killed_worker=victim if should_kill else None)
            if should_kill:
                self._run_until_restart(server, victim)
            if should_kill or number % ROUNDS_PER_CONNECTION == 0:
                self._connect_to_workers(server)
            if next(swapping, True) and self.outcome.requests >= requests:
                break
        self._inspect_server(server)
        last_round_time = time.time()
        self._finish_round(self._start_round(0))
        streams = self._start_round(0)
        server.process.terminate()
        self._finish_round(streams, is_draining=True)
        self._close_connections()
        self.outcome.exit_status = server.process.wait()
        self._replay_log(last_round_time)
        return self.outcome

    def _connect_to_workers(self, server: RunningServer) -> None:
        """Replace the connections with one to each worker. The kernel picks the worker."""
        self._close_connections()
        workers = server.get_workers()
        while workers:
            client = Http2Client(server.grpc)
            client.read_results([client.send_messages(client.open_stream("ServerLive"), [b""])])
            port = client.socket.getsockname()[1]
            for worker in workers:
                if any(item.raddr and item.raddr.port == port for item in worker.net_connections()):
                    for _ in range(IDLE_STREAMS):
                        client.open_stream("ModelStreamInfer", UNSAMPLED)
                    self._connections.append(_Connection(client, worker, self.outcome.swaps))
                    workers.remove(worker)
                    break
            else:
                client.socket.close()

    def _close_connections(self) -> None:
        while self._connections:
            self._connections.pop().client.socket.close()

    def _run_until_restart(self, server: RunningServer, victim: psutil.Process) -> None:
        """Keep the other worker busy; none of its calls may fail."""
        (connection,) = [item for item in self._connections if item.worker == victim]
        self._connections.remove(connection)
        connection.client.socket.close()
        deadline = time.monotonic() + 60
        while not server.find_events("worker restarted"):
            if time.monotonic() > deadline:
                raise TimeoutError("the worker did not restart")
            self._finish_round(self._start_round(0))

    def _swap_models(
        self, server: RunningServer, worker: psutil.Process, requests: int, swaps: int
    ) -> Iterator[bool]:
        """Overwrite the canary `swaps` times, yielding to the request loop while waiting."""
        outcome, path = self.outcome, self.models / CANARY / "model.so"
        for swap in range(1, swaps + 1):
            # Each swap starts a whole interval early, so that the last ends with the requests.
            while outcome.requests < requests * (swap - 1) // swaps:
                yield False
            content = self.canary_files[swap % len(self.canary_files)]
            if swap % 2:
                failure_count = len(server.find_events("model failed to load"))
                path.write_bytes(content[: len(content) // 2])
                while len(server.find_events("model failed to load")) == failure_count:
                    yield False
                outcome.half_copies += 1
            path.write_bytes(content)
            self._written_swap, deadline = swap, time.monotonic() + 60
            while min(connection.swap for connection in self._connections) < swap:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"swap {swap} did not go live")
                yield False
            outcome.swaps = swap
            if swap * 10 // swaps > (swap - 1) * 10 // swaps:
                supervisor_bytes = psutil.Process(server.process.pid).memory_info().rss
                outcome.megabytes.append((supervisor_bytes >> 20, worker.memory_info().rss >> 20))

    def _start_round(self, number: int) -> list[list[int]]:
        """Send every request to each worker: streamed in odd rounds, and traced in one of 25."""
        sent, streams = self.requests + self.malformed, []
        traceparent = SAMPLED if number % 25 == 1 else UNSAMPLED
        method, calls = (
            ("ModelStreamInfer", [sent]) if number % 2 else ("ModelInfer", [[m] for m in sent])
        )
        for client in (connection.client for connection in self._connections):
            streams.append(
                [client.send_messages(client.open_stream(method, traceparent), m) for m in calls]
            )
            client.flush()
        return streams

    def _finish_round(
        self,
        streams: list[list[int]],
        killed_worker: psutil.Process | None = None,
        is_draining: bool = False,
    ) -> None:
        outcome, request_count = self.outcome, len(self.requests)
        for connection, connection_streams in zip(self._connections, streams, strict=True):
            results = connection.client.read_results(connection_streams)
            if len(connection_streams) == 1:
                wrapped = map(StreamResponse.FromString, results[0][1])
                responses = [
                    None if item.error_message else item.infer_response for item in wrapped
                ]
                responses += [None] * (request_count - len(responses))
            else:
                responses = [None if code else InferResponse.FromString(*m) for code, m in results]
            for index, response in enumerate(responses[:request_count]):
                if response is not None:
                    outcome.wrong += not self._check_response(connection, index, response)
                elif connection.worker == killed_worker:
                    outcome.lost_with_killed_worker += 1
                elif is_draining and results[index][0] == UNAVAILABLE:
                    outcome.refused_at_sigterm += 1
                else:
                    outcome.failed += 1
            outcome.requests += request_count
            outcome.malformed += len(self.malformed)
            outcome.malformed_accepted += sum(r is not None for r in responses[request_count:])

    def _check_response(self, connection: _Connection, index: int, response: InferResponse) -> bool:
        actual = response.raw_output_contents[0]
        if response.model_version not in self.versions[index]:
            return False
        if response.model_version == STABLE:
            return actual == self.stable_expected[index]
        # Only the canary that was live before this round, or one written since, may answer.
        old, new = (
            self.canary_expected[swap % len(self.canary_files)][index]
            for swap in (self.outcome.swaps, self._written_swap)
        )
        if actual == new:
            connection.swap = self._written_swap
        return actual in (old, new)

    def _inspect_server(self, server: RunningServer) -> None:
        outcome = self.outcome
        with urlopen(f"http://{server.http}/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        samples = {family.name: family.samples for family in families}
        for name, label, totals in [
            ("treesmith_shadow_rows", "result", outcome.shadow_rows),
            ("treesmith_prediction_log_lost_rows", "cause", outcome.log_rows_lost),
        ]:
            for sample in samples[name]:
                key = sample.labels[label]
                totals[key] = totals.get(key, 0) + int(sample.value)
        # The queues hold the last replaced canary until their next pass.
        for _ in range(100 if psutil.LINUX else 0):
            outcome.libraries_loaded = max(map(_count_libraries, server.get_workers()))
            if outcome.libraries_loaded <= 3:
                break
            time.sleep(0.1)

    def _replay_log(self, last_round_time: float) -> None:
        outcome = self.outcome
        predictors = {
            hashlib.sha256(predictor.library.content).hexdigest()[:12]: predictor
            for predictor in self.predictors
        }
        for path in self.log.rglob("*.parquet"):
            log = pl.read_parquet(path)
            is_wrong = (
                predictors[path.parent.name].predict(log) != log["served_prediction"].to_numpy()
            )
            outcome.log_bytes += path.stat().st_size
            outcome.log_rows_replayed += log.height
            outcome.log_rows_wrong += int(is_wrong.sum())
            outcome.is_log_flushed |= log["request_time"].max().timestamp() > last_round_time


def _count_libraries(worker: psutil.Process) -> int:
    maps = Path(f"/proc/{worker.pid}/maps").read_text().splitlines()
    return len({line.split()[4] for line in maps if "memfd:treesmith " in line})


def run_soak_test(engine: str, requests: int, swaps: int) -> Outcome:
    with tempfile.TemporaryDirectory() as directory, TraceReceiver("http/protobuf") as receiver:
        job = SoakTest(Path(directory))
        options = [
            *("--engine", engine, "--workers", WORKER_COUNT, "--poll-seconds", 0.05),
            *("--prediction-log", job.log, "--prediction-log-sample", 0.01),
            *("--prediction-log-max-mb", LOG_MAX_MB, "--prediction-log-seconds", 2),
        ]
        with RunningServer(job.models, *options, environment=receiver.environment) as server:
            outcome = job.run(server, requests, swaps)
        outcome.spans = len(receiver.spans)
        return outcome
