"""The service takes a pipeline's raw columns, and returns the Predictor's bits."""

import json
from dataclasses import replace
from functools import cache
from urllib.request import urlopen

import grpc
import numpy as np
import polars as pl
import pytest
import skops.io
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

import treesmith as ts
from tests.serve.repository_support import write_files
from tests.serve.support import assert_same, bind_infer, build_request, get_rpc_error
from tests.support.loan_pipelines import LOANS, RECORDS, compile_pipeline, fit_pipeline
from tests.support.server import RunningServer
from treesmith.errors import TreesmithError
from treesmith.serve import Client
from treesmith.serve.repository.input_changes import InputsChangedError, check_inputs


@cache
def compile_logarithm():
    pipeline = make_pipeline(FunctionTransformer(np.log1p), DecisionTreeRegressor(max_depth=3))
    return ts.compile(pipeline.fit(LOANS[["term", "rate"]], LOANS["term"]))


@pytest.fixture(scope="module")
def pipeline_server(engine, tmp_path_factory):
    files = {
        "error.skops": skops.io.dumps(fit_pipeline("error")),
        "logarithm.so": bytes(compile_logarithm().library.content),
        "vectorizer.skops": skops.io.dumps(fit_pipeline("vectorizer")),
        "calibrated/MLmodel": "flavors: {sklearn: {pickled_model: model.skops}}",
        "calibrated/model.skops": skops.io.dumps(fit_pipeline("calibrated")),
    }
    write_files(directory := tmp_path_factory.mktemp("pipelines"), files)
    with RunningServer(directory, "--engine", engine) as server:
        assert not [entry for entry in server.log if entry["level"] == "error"]
        yield server


def test_the_client_matches_the_predictor(pipeline_server):
    frame = LOANS.copy()
    frame.loc[::5, "home"] = None
    narrow = frame.astype({"income": "float32", "rate": "float32"})
    forms = [frame, narrow, narrow.astype({"rate": float}), pl.from_pandas(narrow)]
    forms += [frame.drop(columns="note"), frame.to_dict("records"), frame.to_numpy()]
    with Client(pipeline_server.grpc, "calibrated") as client:
        for x in forms:
            assert_same(client.predict(x), compile_pipeline("calibrated").predict(x))
        with pytest.raises(TreesmithError, match="composite"):
            client.predict(frame, offset=0)
    with Client(pipeline_server.grpc, "vectorizer") as client:
        for x in RECORDS, [{"rate": 1.0}]:
            assert_same(client.predict(x), fit_pipeline("vectorizer").predict(x))
    with (
        Client(pipeline_server.grpc, "error") as client,
        pytest.raises(TreesmithError, match=r"row 0 .*'term': 24.0 is a category"),
    ):
        client.predict(LOANS.assign(term=24))


def test_a_refused_integer_type_is_refused_in_a_single_row(pipeline_server):
    columns = {"term": np.int8([36]), "rate": np.int8([1])}
    with (
        Client(pipeline_server.grpc, "logarithm") as client,
        pytest.raises(TreesmithError, match="in the type int8"),
    ):
        client.predict(columns)
    with grpc.insecure_channel(pipeline_server.grpc) as channel:
        _, message = get_rpc_error(bind_infer(channel), build_request("logarithm", columns))
    assert "in the type int8" in message


def test_a_pipelines_metadata_lists_its_columns(pipeline_server):
    with urlopen(f"http://{pipeline_server.http}/v2/models/error") as response:
        inputs = json.load(response)["inputs"]
    assert [tensor["name"] for tensor in inputs] == ["income", "rate", "home", "channel", "term"]
    assert inputs[2] == {"name": "home", "datatype": "BYTES", "shape": [-1, 1]}


def test_rest_takes_named_tensors(pipeline_server):
    cells = {"income": None, "rate": 1.3, "home": None, "channel": "web", "term": 36}
    datatypes = {"home": "BYTES", "channel": "BYTES"}
    inputs = [
        {"name": name, "datatype": datatypes.get(name, "FP64"), "shape": [1], "data": [cell]}
        for name, cell in cells.items()
    ]
    url = f"http://{pipeline_server.http}/v2/models/error/infer"
    with urlopen(url, json.dumps({"inputs": inputs}).encode()) as response:
        prediction = np.float32(json.load(response)["outputs"][0]["data"])
    assert_same(prediction, compile_pipeline("error").predict(cells))


def test_a_feature_that_becomes_used_is_a_change_of_inputs():
    old = compile_pipeline("error").signature.inputs
    new = replace(old, features=tuple(replace(feature, is_used=True) for feature in old.features))
    check_inputs(new, old, {})
    with pytest.raises(InputsChangedError, match="'note' is now used"):
        check_inputs(old, new, {})
