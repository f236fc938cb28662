import gzip
import json
import re
import sys
from pathlib import Path

import httpx
import numpy as np
import pytest
import tritonclient.http as tritonhttp

import treesmith as ts
from tests.serve.support import (
    DIABETES,
    MESSAGE_LIMIT,
    assert_same,
    bind_infer,
    build_request,
    read_metric,
)
from tests.support.server import RunningServer


@pytest.fixture
def http(server):
    with httpx.Client(base_url=f"http://{server.http}", verify=False) as client:
        yield client


@pytest.fixture
def triton_http(server):
    with tritonhttp.InferenceServerClient(server.http) as client:
        yield client


def build_body(data=(1, 2, 3, 4), shape=(1, 4), datatype="FP32", **fields):
    return {"inputs": [{"name": "x", "datatype": datatype, "shape": shape, "data": data, **fields}]}


def test_health_and_metadata(triton_http, sample_models):
    client = triton_http
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready(sample_models.special_name)
    assert not client.is_model_ready("diabetes", "3")
    assert client.get_server_metadata()["name"] == "treesmith"
    metadata = client.get_model_metadata("diabetes", "2")
    assert metadata["versions"] == ["2", "10"]
    assert metadata["inputs"] == [{"name": "input", "datatype": "FP64", "shape": [-1, 10]}]
    assert client.get_model_config("churn")["output"][0]["data_type"] == "TYPE_FP32"
    assert {"name": "rent", "version": "1", "state": "READY"} in client.get_model_repository_index()


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(("rows", "compression"), [(1, None), (400, "gzip"), (20_000, "deflate")])
def test_tritonclient(triton_http, sample_models, binary, rows, compression):
    x = np.resize(sample_models.x, (rows, 4))
    tensor = tritonhttp.InferInput("input", x.shape, "FP32").set_data_from_numpy(x, binary)
    outputs = [tritonhttp.InferRequestedOutput(name, binary) for name in ("prediction", "label")]
    result = triton_http.infer(
        "species",
        [tensor],
        outputs=outputs,
        request_id="1",
        request_compression_algorithm=compression,
    )
    assert result.get_response()["id"] == "1"
    assert_same(result.as_numpy("prediction"), sample_models.species.predict(x))
    labels = [value.decode() if binary else value for value in result.as_numpy("label")]
    assert labels == sample_models.species.predict_label(x).tolist()


def test_binary_and_json_tensors_side_by_side(triton_http, sample_models):
    tensors = [
        tritonhttp.InferInput(name, [400], datatype).set_data_from_numpy(
            sample_models.frame[name].to_numpy(dtype), binary_data=name != "offset"
        )
        for name, datatype, dtype in [
            ("city", "BYTES", object),
            ("offset", "INT64", np.int64),
            ("size", "FP64", np.float64),
        ]
    ]
    result = triton_http.infer("rent", tensors)
    assert_same(result.as_numpy("prediction"), sample_models.rent.predict(sample_models.frame))


def test_nested_data_with_null_for_missing(http, sample_models):
    x = np.resize(sample_models.x, (5000, 4))
    rows = np.where(np.isnan(x), None, x.astype(object)).tolist()
    reply = http.post("/v2/models/churn/versions/1/infer", json=build_body(rows, x.shape)).json()
    assert_same(np.array(reply["outputs"][0]["data"], np.float32), sample_models.churn.predict(x))


def test_bad_requests_report_their_cause(http):
    bad_requests = {
        "not an inference request": b"{",
        "missing required field `inputs`": b"{}",
        "limit of 64 levels": b"[" * 100_000,
        "needs `data`": build_body(None),
        "has 3 values in data": build_body([1, 2, 3]),
        "a row of another length": build_body([[1, 2, 3, 4], [1, 2, 3]], (2, 4)),
        "not FP32": build_body([1, 2, 3, "4"]),
        "not INT32": build_body([1, 2, 3, 4.5], datatype="INT32"),
        "not UINT8": build_body([1, 2, 3, 400], datatype="UINT8"),
        "not FP64": build_body([1, 2, 3, 10**400], datatype="FP64"),
        "shape[0]": build_body(shape=(-2, 4)),
        "has 4 values": build_body(shape=(10**15, 4)),
        "binary_data_size": build_body(None, parameters={"binary_data_size": 16}),
        "shared_memory_region": build_body(parameters={"shared_memory_region": "/etc"}),
        "'\\ud800'": build_body(datatype="\ud800"),
    }
    for cause, request_body in bad_requests.items():
        content = request_body if isinstance(request_body, bytes) else json.dumps(request_body)
        reply = http.post("/v2/models/churn/infer", content=content)
        assert (reply.status_code, cause in reply.json()["error"]) == (400, True), reply.text


@pytest.mark.parametrize(
    ("headers", "cause"),
    [
        ({"Content-Encoding": "gzip"}, "not gzip"),
        ({"Content-Encoding": "br"}, "gzip or deflate"),
        ({"Inference-Header-Content-Length": "9999"}, "JSON's length"),
    ],
)
def test_bad_headers(http, headers, cause):
    reply = http.post("/v2/models/churn/infer", json=build_body(), headers=headers)
    assert (reply.status_code, cause in reply.json()["error"]) == (400, True)


def test_unknown_routes_and_models(http):
    for path in ("/v2/models/nope/infer", "/v2/repository/models/churn/load", "/"):
        reply = http.post(path, json=build_body())
        assert (reply.status_code, list(reply.json())) == (404, ["error"])


def test_the_message_limit(http):
    large = b" " * (MESSAGE_LIMIT + 1)
    for content, headers in [
        (large, {}),
        (iter([large]), {}),
        (gzip.compress(large), {"Content-Encoding": "gzip"}),
    ]:
        reply = http.post("/v2/models/churn/infer", content=content, headers=headers)
        assert reply.status_code == 413


def test_an_infinite_result_is_not_null(http):
    request = build_body([1] * 10, (1, 10))
    request["inputs"] += [{"name": "offset", "datatype": "FP64", "shape": [], "data": [-np.inf]}]
    reply = http.post("/v2/models/diabetes/infer", content=json.dumps(request))
    assert reply.json()["outputs"][0]["data"] == ["-Infinity"]


@pytest.mark.parametrize("padding", [0, 200_000])
def test_the_nesting_limit(http, padding):
    def post_nested(path, depth):
        nested = "[" * (depth - 2) + "]" * (depth - 2)
        text = json.dumps(build_body() | {"id": "[" * 100, "parameters": {"note": "NESTED"}})
        return http.post(path, content=text.replace('"NESTED"', nested) + " " * padding)

    assert post_nested("/v2/models/churn/infer", 64).status_code == 200
    for depth in (65, 50_000):
        assert "limit of 64 levels" in post_nested("/v2/models/churn/infer", depth).json()["error"]
        assert post_nested("/v2/repository/index", depth).status_code == 400


def test_json_that_decodes_past_the_limit_is_rejected(http):
    zeros = build_body([0] * 1_200_000, (300_000, 4), "FP64")
    reply = http.post("/v2/models/churn/infer", content=json.dumps(zeros))
    assert (reply.status_code, "decoded request" in reply.text) == (413, True)
    for request_body in (
        build_body(parameters={"note": [[]] * 1_200_000}),
        build_body([[0] * 1_600_000]),
    ):
        reply = http.post("/v2/models/churn/infer", content=json.dumps(request_body))
        assert (reply.status_code, "4194304 bytes" in reply.text) == (400, True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_large_json_body_stays_within_the_memory_budget():
    def read_peak_bytes(worker):
        status = Path(f"/proc/{worker.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10

    row_count = 1_525_000
    text = json.dumps(build_body("DATA", (row_count, 10), "FP64")).encode()
    text = text.replace(b'"DATA"', b"[%b0.5]" % (b"0.5," * (10 * row_count - 1)))
    with RunningServer(DIABETES) as server:
        (worker,) = server.get_workers()
        before = read_peak_bytes(worker)
        reply = httpx.post(f"http://{server.http}/v2/models/model/infer", content=text, timeout=120)
        growth = read_peak_bytes(worker) - before
    assert growth < 256 << 20
    predictions = reply.json()["outputs"][0]["data"]
    assert predictions == ts.compile(DIABETES).predict([0.5] * 10).tolist() * row_count


def test_metrics_count_both_ports(server, http, channel, sample_models):
    def read_counts():
        return np.array(
            [
                read_metric(server, "requests_total", model=sample_models.special_name, code="OK"),
                read_metric(
                    server,
                    "requests_total",
                    model=sample_models.special_name,
                    code="INVALID_ARGUMENT",
                ),
                read_metric(server, "request_seconds_count", model=sample_models.special_name),
                read_metric(server, "rows_total", model=sample_models.special_name),
                read_metric(server, "requests_total", model="", code="NOT_FOUND"),
            ]
        )

    before = read_counts()
    bind_infer(channel)(build_request(sample_models.special_name, np.zeros((7, 10))))
    path = "/v2/models/na%C3%AFve%20%22100%25%22/infer"
    http.post(path, json=build_body([0] * 10, (1, 10)))
    http.post(path, json=build_body())
    http.post("/v2/models/invented/infer", json=build_body())
    assert (read_counts() - before).tolist() == [2, 1, 2, 8, 1]
    assert (
        0 < read_metric(server, "model_seconds_total") < read_metric(server, "request_seconds_sum")
    )
    assert read_metric(server, "model_ready", model="diabetes") == 2
    assert read_metric(server, "events_total", event="load_failed") == 1
    assert "invented" not in http.get("/metrics").text
