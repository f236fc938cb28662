"""Rollouts, traces and the prediction log, through a real server's sockets."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import grpc
import numpy as np
import polars as pl
import pytest

import treesmith as ts
from tests.serve.repository_support import write_files
from tests.serve.support import (
    DIABETES,
    PATIENTS,
    assert_same,
    bind_infer,
    bind_stream_infer,
    build_request,
    get_rpc_error,
    get_tensor,
    read_metric,
)
from tests.support.server import RunningServer, wait_until
from treesmith.serve import Client
from treesmith.serve.inference.routing import TrafficSplitter
from treesmith.serve.telemetry.trace_settings import select_trace_exporters

ROWS = np.tile(PATIENTS, (40, 1))
ROOT = Path(__file__).parents[2]
PARENT_ID = "b7ad6b7169203331"
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}


def format_traceparent(trace_number, flags="01"):
    return f"00-{trace_number:032x}-{PARENT_ID}-{flags}"


def post_row(server, request_id, traceparent, shape=(1, 10)):
    tensor = {"name": "input", "datatype": "FP64", "shape": shape, "data": ROWS[0].tolist()}
    body = json.dumps({"id": request_id, "inputs": [tensor]}).encode()
    url = f"http://{server.http}/v2/models/m/infer"
    with urlopen(Request(url, body, {"traceparent": traceparent})) as response:
        return json.load(response)


def test_a_canary_is_traced_and_logged_across_a_worker_restart(engine, tmp_path):
    pytest.importorskip("opentelemetry.exporter.otlp", reason="traces need the extra [otel]")
    from tests.support.otlp import TraceReceiver, read_attributes

    versions = {"1": ts.compile(DIABETES, rounds=10), "2": ts.compile(DIABETES, rounds=20)}
    files = {f"m/{key}/model.so": bytes(item.library.content) for key, item in versions.items()}
    write_files(tmp_path / "models", files | {"m.toml": 'traffic = {"1" = 0.5, "2" = 0.5}'})
    splitter = TrafficSplitter("m", [("1", 0.5), ("2", 0.5)])
    requests = [build_request("m", ROWS[n : n + 1], id=f"user-{n}") for n in range(20)]

    def check_routing(infer):
        for request, row in zip(requests, ROWS, strict=False):
            metadata = [("traceparent", format_traceparent(99, flags="00"))]
            response = infer(request, metadata=metadata, wait_for_ready=True)
            assert response.model_version == splitter.select_target(request.id)
            assert_same(get_tensor(response), versions[response.model_version].predict(row))

    options = ["--prediction-log", tmp_path / "log", "--prediction-log-seconds", 600]
    with TraceReceiver("grpc" if engine == "lean" else "http/protobuf") as receiver:
        environment = receiver.environment | {"OTEL_SERVICE_NAME": "scoring"}
        server = RunningServer(
            tmp_path / "models", "--engine", engine, *options, environment=environment
        )
        with server:
            with grpc.insecure_channel(server.grpc) as channel:
                check_routing(bind_infer(channel))
            server.get_workers()[0].kill()
            wait_until(lambda: server.find_events("worker restarted"))
            assert read_metric(server, "prediction_log_lost_rows_total") == 20
            with grpc.insecure_channel(server.grpc) as channel:
                check_routing(infer := bind_infer(channel))
                metadata = [[("traceparent", format_traceparent(n))] for n in range(5)]
                infer(requests[0], metadata=metadata[1])
                list(bind_stream_infer(channel)(iter(requests[:2]), metadata=metadata[2]))
                infer(build_request("m", np.tile(ROWS, (9, 1)), id="large"), metadata=metadata[3])
                get_rpc_error(infer, build_request("m", ROWS[:, :9]), metadata=metadata[4])
            reply = post_row(server, "user-1", format_traceparent(5))
            assert reply["model_version"] == splitter.select_target("user-1")
            with pytest.raises(HTTPError):
                post_row(server, "", format_traceparent(6), shape=(2, 5))
            post_row(server, "root\ud800", "not a traceparent")
            for version in versions:
                assert read_metric(server, "requests_total", version=version, code="OK") > 10
            assert not list((tmp_path / "log").rglob("*.parquet"))

    *spans, root = receiver.spans
    assert [int.from_bytes(span.trace_id) for span in spans] == [1, 2, 2, 3, 4, 5, 6]
    assert {(span.name, span.parent_span_id.hex()) for span in spans} == {("infer m", PARENT_ID)}
    assert root.parent_span_id == b"" and receiver.resources[0]["service.name"] == "scoring"
    assert read_attributes(root)["treesmith.request.id"] == "root\\ud800"
    assert read_attributes(spans[3]).items() >= {
        ("treesmith.model.version", splitter.select_target("large")),
        ("treesmith.request.rows", 9 * len(ROWS)),
    }
    errors = [read_attributes(span)["error.type"] for span in spans if span.status.code]
    assert errors == ["INVALID_ARGUMENT"] * 2
    assert 0 < spans[0].end_time_unix_nano - spans[0].start_time_unix_nano < 60e9

    row_count = 0
    for version, predictor in versions.items():  # SIGTERM has flushed the log.
        log = pl.read_parquet(tmp_path / "log/m" / version / "*/*.parquet")
        assert set(map(splitter.select_target, log["request_id"])) == {version}
        assert_same(log["served_prediction"].to_numpy(), predictor.predict(log))
        row_count += log.height
    assert row_count == 25 + 9 * len(ROWS)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"OTEL_SERVICE_NAME": "scoring"}, ()),
        (ENDPOINT, ("http/protobuf",)),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, ()),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, ()),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": "grpc"}, ("grpc",)),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:4317/"}, ("grpc",)),
        ({"OTEL_TRACES_EXPORTER": "console, zipkin"}, ("console",)),
    ],
)
def test_standard_variables_select_the_exporters(environment, expected):
    pytest.importorskip("opentelemetry.exporter.otlp", reason="traces need the extra [otel]")
    assert select_trace_exporters(environment) == expected


def read_walkthrough():
    """Return each command of the section, and the output that the page shows for it."""
    page = (ROOT / "docs/serving.md").read_text()
    section = page.split("## Rolling out a version")[1].split("\n## ")[0]
    return re.findall(r"^\$ (.*(?:\n    .*)*)\n((?:[^$`].*\n)*)", section, re.MULTILINE)


@pytest.mark.skipif(not shutil.which("curl"), reason="the walk-through needs curl")
def test_the_canary_walkthrough_runs_as_written(tmp_path, monkeypatch):
    """Only the port differs from the page. A command that reads is repeated until it matches."""
    shutil.copytree(DIABETES.parent, tmp_path / "examples/diabetes")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    address = ""
    with ExitStack() as stack:
        for command, expected in read_walkthrough():
            if command.startswith("treesmith serve"):
                arguments = command.replace("8000", "0").split()[2:-1]
                server = stack.enter_context(RunningServer(*arguments))
                address = server.http
                continue
            for _ in range(1 if " -d " in command or not expected else 60):
                script = command.replace("localhost:8000", address)
                result = subprocess.run(script, shell=True, capture_output=True, text=True)
                if not expected or result.stdout.strip() == expected.strip():
                    break
                time.sleep(3 if command.startswith("treesmith") else 0.5)
            assert result.returncode == 0, (command, result.stderr)
            assert not expected or result.stdout.strip() == expected.strip(), command
    assert [entry["version"] for entry in server.find_events("model loaded")] == ["1", "2"]
    assert server.find_events("rollout changed")[-1]["traffic"] == {}


def test_mlflow_directories_take_part_in_a_rollout(tmp_path):
    from tests.importers.archives.estimators import FRAME, fit_estimator
    from tests.importers.archives.test_mlflow import save_model

    estimator = fit_estimator("boosting")
    candidate = type(estimator)(n_estimators=2).fit(FRAME, FRAME["debt"])
    for version, model in ("1", estimator), ("2", candidate):
        save_model("sklearn", model, tmp_path / "m" / version)
    write_files(tmp_path, {"m/settings.toml": "default_version = 1\nshadow_version = 2"})
    with RunningServer(tmp_path) as server:
        for version, model in ("", estimator), ("2", candidate):
            with Client(server.grpc, "m", version=version) as client:
                assert_same(client.predict(FRAME), model.predict(FRAME))
        wait_until(lambda: read_metric(server, "shadow_difference_count") == len(FRAME))
