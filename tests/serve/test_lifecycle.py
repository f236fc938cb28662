"""Long requests, overload, workers and shutdown, on both engines."""

import queue
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import httpx
import numpy as np
import psutil
import pytest
import tritonclient.grpc as tritongrpc
import tritonclient.http as tritonhttp
from grpc_health.v1 import health_pb2, health_pb2_grpc

import treesmith as ts
from tests.serve.support import (
    DIABETES,
    PATIENTS,
    assert_same,
    bind_infer,
    bind_stream_infer,
    build_request,
    get_rpc_error,
    get_startup_error,
    get_tensor,
    read_metric,
)
from tests.support.random_models import generate_ensemble
from tests.support.server import RunningServer, wait_until

UNSHARED_CONNECTION = [
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.max_receive_message_length", -1),
]


@pytest.fixture(scope="session")
def slow_model(tmp_path_factory):
    """A model whose rows are one byte each, so that a long request is still a small one."""
    path = tmp_path_factory.mktemp("slow") / "slow.so"
    predictor = ts.compile(generate_ensemble(trees=300, leaves=16, features=1), path)
    return SimpleNamespace(
        path=path,
        request=lambda rows: build_request("slow", np.ones((rows, 1), np.int8)),
        expected=predictor.predict([[1]])[0],
    )


def start_slow_server(slow_model, engine, *options):
    environment = {"TREESMITH_VARIANT": "portable", "TREESMITH_THREADS": "1"}
    return RunningServer(slow_model.path, "--engine", engine, *options, environment=environment)


@pytest.fixture(scope="module")
def busy_server(engine, slow_model):
    with start_slow_server(slow_model, engine, "--max-pending-mb", 128) as running_server:
        yield running_server


def open_channel(server):
    return grpc.insecure_channel(server.grpc, UNSHARED_CONNECTION)


@contextmanager
def wait_for_cpu_use(server):
    """On exit, wait until the worker has used 50 ms of CPU on the block's requests."""
    (worker,) = server.get_workers()
    before = worker.cpu_times().user
    yield
    wait_until(lambda: worker.cpu_times().user > before + 0.05)


def test_long_requests_do_not_block_others_and_stop_when_cancelled(busy_server, slow_model):
    cancelled = read_metric(busy_server, "requests_total", code="CANCELLED")
    with open_channel(busy_server) as channel:
        with wait_for_cpu_use(busy_server):
            calls = [bind_infer(channel).future(slow_model.request(6_000_000)) for _ in range(2)]
            calls.append(bind_stream_infer(channel)(iter([slow_model.request(6_000_000)])))
        for rows in (1, 1, 20_000):
            assert (
                get_tensor(bind_infer(channel)(slow_model.request(rows))) == slow_model.expected
            ).all()
        assert (
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        )
        assert httpx.get(f"http://{busy_server.http}/v2/health/ready").is_success
        assert all(call.cancel() for call in calls)
    wait_until(
        lambda: read_metric(busy_server, "requests_total", code="CANCELLED") == cancelled + 3
    )


def test_a_deadline_stops_the_work(busy_server, slow_model):
    cancelled = read_metric(busy_server, "requests_total", code="CANCELLED")
    with open_channel(busy_server) as channel:
        code, _ = get_rpc_error(bind_infer(channel), slow_model.request(10_000_000), timeout=0.5)
        assert code == "DEADLINE_EXCEEDED"
    wait_until(
        lambda: read_metric(busy_server, "requests_total", code="CANCELLED") == cancelled + 1
    )


def test_the_server_enforces_the_deadline(busy_server, slow_model):
    pytest.importorskip("ngh2", reason="this client needs the extra [lean]")
    from tests.support.http2_client import Http2Client

    client = Http2Client(busy_server.grpc)
    with client.socket:
        call = client.open_stream("ModelInfer", (b"grpc-timeout", b"100m"))
        client.send_messages(call, [slow_model.request(10_000_000).SerializeToString()])
        ((status, replies),) = client.read_results([call])
    assert (status in (4, -1), replies) == (True, [])  # DEADLINE_EXCEEDED, or a reset.


def test_overload_is_shed_and_its_memory_is_released(busy_server, slow_model):
    with open_channel(busy_server) as channel:
        request = slow_model.request(4_000_000).SerializeToString()
        calls = [bind_infer(channel).future(request) for _ in range(30)]
        wait_until(lambda: sum(call.done() and call.code().name != "OK" for call in calls) >= 15)
        assert get_tensor(bind_infer(channel)(slow_model.request(1))) == slow_model.expected
        for call in calls:
            call.cancel()
        assert {call.code().name for call in calls} <= {"OK", "RESOURCE_EXHAUSTED", "CANCELLED"}
        # A request larger than the budget is admitted only when no memory is reserved.
        oversized_request = slow_model.request(26_000_000).SerializeToString()
        shed = "RESOURCE_EXHAUSTED"
        wait_until(
            lambda: get_rpc_error(bind_infer(channel), oversized_request, timeout=0.4)[0] != shed
        )


def post_rows(server, rows):
    tensor = tritonhttp.InferInput("x", [rows, 1], "INT8")
    tensor.set_data_from_numpy(np.ones((rows, 1), np.int8))
    with tritonhttp.InferenceServerClient(server.http) as client:
        return client.infer("slow", [tensor]).as_numpy("prediction")


def test_sigterm_drains(engine, slow_model):
    with start_slow_server(slow_model, engine) as server:
        (worker,) = server.get_workers()
        with (
            open_channel(server) as channel,
            open_channel(server) as unused,
            ThreadPoolExecutor() as pool,
        ):
            bind_infer(unused)(slow_model.request(1))
            watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
            assert next(watch).status == 1
            request_queue = queue.Queue()
            idle = bind_stream_infer(channel)(iter(request_queue.get, None))
            with wait_for_cpu_use(server):
                posted = pool.submit(post_rows, server, 2_000_000)
            with wait_for_cpu_use(server):
                call = bind_infer(channel).future(slow_model.request(2_000_000))
            queued = [bind_infer(channel).future(slow_model.request(1)) for _ in range(300)]
            queued[0].result()
            server.process.send_signal(signal.SIGTERM)

            assert (get_tensor(call.result()) == slow_model.expected).all()
            assert (posted.result() == slow_model.expected).all()
            assert {call.code().name for call in queued} <= {"OK", "UNAVAILABLE"}
            assert [update.status for update in watch] == [2]
            assert get_rpc_error(next, idle)[0] == "UNAVAILABLE"
            request_queue.put(None)
            assert server.process.wait(15) == 0
    assert not worker.is_running()
    assert {entry["level"] for entry in server.log} == {"info"}


def test_sigterm_under_load_cancels_no_call(engine):
    request = build_request("model", PATIENTS[:1]).SerializeToString()

    def call_until_failure(server):
        with open_channel(server) as channel:
            for _ in range(20_000):
                calls = [bind_infer(channel).future(request, timeout=30) for _ in range(16)]
                if failures := {call.code().name for call in calls} - {"OK"}:
                    return failures
        return set()

    with RunningServer(DIABETES, "--engine", engine) as server, ThreadPoolExecutor(4) as pool:
        results = pool.map(call_until_failure, [server] * 4)
        wait_until(lambda: read_metric(server, "requests_total", code="OK") > 500)
        server.process.terminate()
        assert list(results) == [{"UNAVAILABLE"}] * 4
        assert server.process.wait(15) == 0


def test_a_health_watch_reports_the_first_model(engine, tmp_path):
    with RunningServer(tmp_path, "--engine", engine) as server, open_channel(server) as channel:
        request = health_pb2.HealthCheckRequest()
        watch = health_pb2_grpc.HealthStub(channel).Watch(request, timeout=60)
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        (tmp_path / "model.txt").write_bytes(DIABETES.read_bytes())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING


def test_workers_share_the_ports_and_are_restarted(engine, tmp_path):
    path = tmp_path / "model.txt"
    path.write_bytes(DIABETES.read_bytes())
    expected = ts.compile(DIABETES).predict(PATIENTS)

    def score_on_new_connections(count):
        for _ in range(count):
            with open_channel(server) as channel:
                assert_same(
                    get_tensor(bind_infer(channel)(build_request("model", PATIENTS))), expected
                )

    with RunningServer(path, "--engine", engine, "--workers", 2, "--poll-seconds", 0.02) as server:
        conflicting_options = [
            "--port",
            server.grpc.split(":")[1],
            "--engine",
            engine,
            "--workers",
            2,
        ]
        assert "already in use" in get_startup_error(path, *conflicting_options)
        score_on_new_connections(10)
        path.write_text("broken")
        wait_until(lambda: server.find_events("model failed to load"))

        for number, worker in enumerate(server.get_workers()):
            worker.kill()
            wait_until(lambda n=number: len(server.find_events("worker died; restarting it")) > n)
            score_on_new_connections(10)
            wait_until(lambda n=number: len(server.find_events("worker restarted")) > n)
        score_on_new_connections(10)
        assert read_metric(server, "requests_total", code="OK") == 40
        assert read_metric(server, "events_total", event="worker_restarted") == 2

        workers = server.get_workers()
        server.process.kill()
        wait_until(lambda: all(map(has_ended, workers)))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_port_bound_with_reuseport_is_in_use():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as owner:
        port = owner.getsockname()[1]
        assert "already in use" in get_startup_error(DIABETES, "--http-port", port, "--workers", 2)


def test_a_public_model_gives_lightgbms_numbers(public_models):
    import lightgbm

    path = public_models / "lgb_v3_airline_binary_categorical.txt"
    booster = lightgbm.Booster(model_file=path)
    x = np.random.default_rng(0).integers(0, 300, (500, booster.num_feature())).astype(float)
    x[::2, :3] %= 8
    tensor = tritongrpc.InferInput("input", x.shape, "FP64").set_data_from_numpy(x)
    with RunningServer(path) as server, tritongrpc.InferenceServerClient(server.grpc) as client:
        assert_same(client.infer(path.stem, [tensor]).as_numpy("prediction"), booster.predict(x))
