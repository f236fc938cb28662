"""Our own client, KServe's and grpcurl."""

import asyncio
import json
import os
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import treesmith as ts
from tests.serve.support import assert_same
from tests.support.server import RunningServer, wait_until
from treesmith.errors import DataError, TreesmithError
from treesmith.serve import AsyncClient, Client, ServiceError


def test_the_client_has_predictors_methods(server, sample_models):
    x = sample_models.x
    with Client(server.grpc, "species") as client:
        assert_same(client.predict(x), sample_models.species.predict(x))
        assert_same(client.predict(x[1].tolist()), sample_models.species.predict(x[1].tolist()))
        assert_same(
            client.predict_raw(x, offset=x[:, [0, 2, 3]]),
            sample_models.species.predict_raw(x, offset=x[:, [0, 2, 3]]),
        )
        assert_same(client.predict_leaves(x), sample_models.species.predict_leaves(x))
        assert client.predict_label(x).tolist() == sample_models.species.predict_label(x).tolist()
        assert_same(client.explain(x), sample_models.species.explain(x))
        assert list(client.infer(x)) == ["prediction", "label"]
        assert client.models()["diabetes"] == ["2", "10"]


@pytest.mark.parametrize(
    "convert",
    [pd.DataFrame, pl.from_pandas, pa.table, lambda frame: frame.to_dict("list")],
    ids=["pandas", "polars", "arrow", "dict"],
)
def test_the_client_sends_frames_by_name(server, sample_models, convert):
    frame = sample_models.frame.iloc[:, ::-1].assign(seen=pd.Timestamp("2020-01-01"))
    frame.loc[::5, ["city", "size"]] = None
    with Client(server.grpc, "rent") as client:
        assert_same(
            client.predict(convert(frame), offset=2), sample_models.rent.predict(frame, offset=2)
        )


def test_the_client_sends_one_record(server, sample_models):
    record = {"city": "Köln", "size": None, "offset": 3}
    with Client(server.grpc, "hashed") as client:
        assert_same(client.predict(record), sample_models.hashed.predict(record))


NAMED_INPUTS = {
    "records": lambda frame: frame.to_dict("records"),
    "namedtuples": lambda frame: list(frame.iloc[:, ::-1].itertuples(index=False)),
    "series": lambda frame: frame.iloc[3, ::-1],
    "list of series": lambda frame: [row for _, row in frame.iloc[:, ::-1].iterrows()],
    "structured array": lambda frame: frame.astype({"city": object}).to_records(index=False),
    "rows with text": lambda frame: frame.to_numpy().tolist(),
    "object matrix": lambda frame: frame.to_numpy(),
    "decimals": lambda frame: frame.assign(offset=frame["offset"].map(Decimal)),
    "booleans": lambda frame: frame.assign(offset=(frame["offset"] > 4).astype(object)),
    "no rows": lambda frame: [],
}


@pytest.mark.parametrize("model_name", ["rent", "hashed"])
def test_the_client_takes_predictors_named_inputs(server, sample_models, model_name):
    with Client(server.grpc, model_name) as client:
        for kind, convert in NAMED_INPUTS.items():
            x = convert(sample_models.frame.head(20))
            expected = getattr(sample_models, model_name).predict(x)
            np.testing.assert_array_equal(client.predict(x), expected, kind, strict=True)


@pytest.mark.parametrize("model_name", ["churn", "species"])
def test_the_client_takes_predictors_matrices(server, sample_models, model_name):
    x = np.where(np.abs(sample_models.x[:30]) > 0.5, sample_models.x[:30], 0)
    integers = (x * 3).astype(np.int32)
    matrices = [
        scipy.sparse.csr_array(x),
        scipy.sparse.coo_matrix(integers),
        scipy.sparse.dok_array(x),
        np.ma.masked_equal(x, 0),
        np.ma.masked_equal(integers, 0),
        x.astype(">f8"),
        np.asfortranarray(x),
        [[0.1, None, 2, True]],
        pd.Series(x[1]),
        pl.Series(x[1]),
    ]
    with Client(server.grpc, model_name) as client:
        for matrix in matrices:
            assert_same(client.predict(matrix), getattr(sample_models, model_name).predict(matrix))


@pytest.mark.parametrize(
    ("row_count", "offset"), [(5, 0.5), (300_000, 0.5), (1, [1, 2, 3]), (2, [[1, 2, 3], [4, 5, 6]])]
)
def test_the_client_takes_predictors_offsets(server, sample_models, row_count, offset):
    x = np.resize(sample_models.x, (row_count, 4))
    with Client(server.grpc, "species") as client:
        assert_same(
            client.predict_raw(x, offset=offset),
            sample_models.species.predict_raw(x, offset=offset),
        )


def test_the_clients_errors(server, sample_models):
    with Client(server.grpc, "hashed") as client:
        with pytest.raises(ServiceError, match=r"INVALID_ARGUMENT.*cannot be missing"):
            client.predict({"city": None, "size": 1, "offset": 3})
        with pytest.raises(DataError, match="no column 'size'"):
            client.predict(sample_models.frame.drop(columns="size"))
        with pytest.raises(DataError, match="'offset' is categorical"):
            client.predict(sample_models.frame.astype({"offset": "category"}))
        with pytest.raises(DataError, match="neither a number nor text"):
            client.predict([["Oslo", 1, pd.Timestamp(0)]])
    with Client(server.grpc) as client, pytest.raises(TreesmithError, match="name one"):
        client.predict(sample_models.x)
    with Client(server.grpc, "churn", version=2) as client, pytest.raises(ServiceError) as caught:
        client.predict(sample_models.x)
    assert caught.value.code == "NOT_FOUND"


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on the PATH")
def test_grpcurl(server, sample_models):
    def run_grpcurl(*arguments, data="{}"):
        command = ["grpcurl", "-plaintext", "-d", data, server.grpc, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    service = "inference.GRPCInferenceService"
    assert service in run_grpcurl("list").split()
    assert "stream" in run_grpcurl("describe", f"{service}.ModelStreamInfer")
    assert json.loads(run_grpcurl("grpc.health.v1.Health/Check")) == {"status": "SERVING"}
    tensor = {"name": "input", "datatype": "FP32", "shape": [1, 4]}
    tensor["contents"] = {"fp32_contents": sample_models.x[1].tolist()}
    request = json.dumps({"model_name": "churn", "inputs": [tensor]})
    reply = json.loads(run_grpcurl(f"{service}/ModelInfer", data=request))
    prediction = reply["outputs"][0]["contents"]["fp32Contents"]
    assert_same(np.array(prediction, np.float32), sample_models.churn.predict(sample_models.x[1]))


@pytest.mark.skipif(
    "TREESMITH_TEST_KSERVE_PYTHON" not in os.environ,
    reason="TREESMITH_TEST_KSERVE_PYTHON names no Python that has the package kserve",
)
def test_kserves_client(server, sample_models):
    x = sample_models.x[1:7]
    script = Path(__file__).with_name("kserve_calls.py")
    command = [os.environ["TREESMITH_TEST_KSERVE_PYTHON"], script, server.grpc]
    printed = subprocess.check_output([*command, f"http://{server.http}", json.dumps(x.tolist())])
    assert json.loads(printed) == {
        "ready": [True] * 6,
        "predictions": [sample_models.churn.predict(x).tolist()] * 4,
    }


def test_a_call_takes_one_round_trip_and_follows_a_change_of_inputs(sample_models, tmp_path):
    shutil.copy(sample_models.directory / "rent.txt", tmp_path)
    calls = []

    class RecordingClient(Client):
        def _run_call(self, call):
            return super()._run_call(record_calls(call))

    def record_calls(call):
        response = None
        try:
            while True:
                calls.append(call.send(response))
                response = yield calls[-1]
        except StopIteration as stop:
            return stop.value

    def list_methods(x, predictor):
        calls.clear()
        assert_same(client.predict(x), predictor.predict(x))
        return [method for method, _ in calls]

    frame = sample_models.frame.head(5).assign(area=1.0)
    (tmp_path / "rent.toml").write_text('accept_inputs = "any"')
    with (
        RunningServer(tmp_path, "--poll-seconds", 0.05) as server,
        RecordingClient(server.grpc, "rent") as client,
        Client(server.grpc, "rent") as observer,
    ):
        assert list_methods(frame, sample_models.rent) == ["ModelConfig", "ModelInfer"]
        assert list_methods(frame, sample_models.rent) == ["ModelInfer"]
        assert calls[0][1].model_version == ""

        model = (tmp_path / "rent.txt").read_text()
        for name, x, methods in [
            ("area", frame, ["ModelInfer", "ModelConfig", "ModelInfer"]),
            ("size", frame.drop(columns="area"), ["ModelConfig", "ModelInfer"]),
        ]:
            source = model.replace("feature_names=city size", f"feature_names=city {name}")
            (tmp_path / "rent.txt").write_text(source)
            wait_until(lambda name=name: name in observer.features())
            assert list_methods(x, ts.compile(tmp_path / "rent.txt")) == methods


def test_the_async_client_matches_the_client(server, sample_models):
    x = sample_models.x[:5]

    async def call_methods():
        async with AsyncClient(server.grpc, "species") as client:
            results = await asyncio.gather(*(getattr(client, name)(x) for name in names))
            with pytest.raises(ServiceError, match="INVALID_ARGUMENT"):
                await client.predict(x[:, :2])
            return results, await client.reasons(x), await client.features(), await client.models()

    names = "predict", "predict_raw", "predict_label", "predict_leaves", "explain"
    results, *others = asyncio.run(call_methods())
    with Client(server.grpc, "species") as client:
        for name, result in zip(names, results, strict=True):
            assert_same(result, getattr(client, name)(x))
        assert others == [client.reasons(x), client.features(), client.models()]
