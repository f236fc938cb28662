"""Repositories written for MLServer."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import httpx
import lightgbm
import numpy as np
import pytest
import xgboost

import treesmith as ts
from tests.serve.repository_support import (
    MODEL,
    get_output,
    get_registry,
    load_repository,
    poll_twice,
    write_files,
)
from tests.serve.support import DIABETES, PATIENTS, assert_same
from tests.support.server import RunningServer, wait_until
from treesmith.errors import TreesmithError

MLSERVER_PYTHON = os.environ.get("TREESMITH_TEST_MLSERVER_PYTHON")
XGBOOST, LIGHTGBM = "mlserver_xgboost.XGBoostModel", "mlserver_lightgbm.LightGBMModel"
X = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
NOISY = X[:, 0] + 3 * np.random.default_rng(1).normal(size=len(X))


def write_settings(directory, implementation=LIGHTGBM, name="m", **parameters):
    settings = {"name": name, "implementation": implementation, "parameters": parameters}
    write_files(directory, {"model-settings.json": json.dumps(settings)})


def train_early_stopped_booster():
    train, valid = xgboost.DMatrix(X[:150], NOISY[:150]), xgboost.DMatrix(X[150:], NOISY[150:])
    options = {"evals": [(valid, "valid")], "early_stopping_rounds": 4, "verbose_eval": False}
    return xgboost.train({"nthread": 1}, train, 30, **options)


def test_a_booster_stops_at_its_best_round_and_labels_are_int64(tmp_path, sample_models):
    booster = train_early_stopped_booster()
    for name, model in {"booster": booster, "classifier": sample_models.classifier}.items():
        write_settings(tmp_path / name, XGBOOST, name)
        model.save_model(tmp_path / name / "model.json")
    repository = load_repository(tmp_path)
    expected = booster.inplace_predict(X, iteration_range=(0, booster.best_iteration + 1))
    assert_same(get_output(repository, "booster", "predict", X), expected[:, None])
    labels = sample_models.classifier.predict(sample_models.x).astype(np.int64)
    assert_same(get_output(repository, "classifier", "predict", sample_models.x), labels[:, None])


def test_one_name_in_nested_directories_has_several_versions(tmp_path):
    write_files(tmp_path, {"artifacts/m.txt": MODEL, "team/new/settings.toml": "rounds = 10"})
    write_settings(tmp_path / "old", version="v0.1.0", uri="../artifacts/m.txt")
    write_settings(tmp_path / "team" / "new", version="v0.2.0", uri=f"file://{tmp_path}/artifacts")
    repository = load_repository(tmp_path)
    assert list(repository.builds) == [("m", "v0.1.0"), ("m", "v0.2.0")]
    assert_same(get_output(repository, "m"), ts.compile(DIABETES, rounds=10).predict(PATIENTS))
    assert get_registry(repository).get_model("m", "v0.1.0").default_outputs == [
        "predict",
        "prediction",
    ]


def test_broken_settings_do_not_unload_the_model(tmp_path):
    write_settings(tmp_path / "directory", version="v1")
    write_files(tmp_path, {"directory/model.bst": MODEL})
    repository = load_repository(tmp_path)
    write_files(tmp_path, {"directory/model-settings.json": '{"name": '})
    poll_twice(repository)
    assert list(repository.builds) == list(repository.failures) == [("m", "v1")]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"implementation": "models.Custom"}, "models.Custom"),
        ({"paramters": {}}, "paramters"),
        ({"parameters": {"url": "model.bst"}}, "url"),
        ({"parameters": {"content_type": "base64"}}, "base64"),
        ({"parameters": {"uri": "absent.bst"}}, "does not exist"),
        ({"parameters": {"uri": "../../outside.txt"}}, "outside the repository"),
        ({"parameters": {"uri": "link"}}, "outside the repository"),
        ({"parameters": {"uri": "s3://bucket/model.bst"}}, "outside the repository"),
        (
            {
                "implementation": "mlserver_sklearn.SKLearnModel",
                "parameters": {"extra": {"predict_fn": "transform"}},
            },
            "transform",
        ),
    ],
)
def test_unsupported_settings_are_rejected_by_name(tmp_path, settings, cause):
    directory = tmp_path / "models" / "m"
    write_files(directory, {"model.bst": MODEL, "model-settings.json": json.dumps(settings)})
    write_files(tmp_path, {"outside.txt": MODEL})
    (directory / "link").symlink_to(tmp_path / "outside.txt")
    with pytest.raises(TreesmithError, match=cause):
        load_repository(directory.parent)


@contextmanager
def start_mlserver(directory):
    """Yields a REST client for an MLServer on loopback, without metrics or tracing."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = [listener.getsockname()[1] for listener in sockets]
    settings = dict(zip(("http_port", "grpc_port", "metrics_port"), ports, strict=True))
    settings |= {"host": "127.0.0.1", "metrics_endpoint": None, "tracing_server": None}
    settings |= {"parallel_workers": 0, "debug": False}
    write_files(directory, {"settings.json": json.dumps(settings)})
    command = [MLSERVER_PYTHON, "-c", "from mlserver.cli import main; main()", "start", "."]
    with (
        subprocess.Popen(command, cwd=directory) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{ports[0]}", trust_env=False) as client,
    ):

        def is_ready():
            assert process.poll() is None
            with suppress(httpx.TransportError):
                index = client.post("/v2/repository/index", json={}).json()
                return all(entry["state"] == "READY" for entry in index)
            return False

        try:
            wait_until(is_ready, 180)
            yield client
        finally:
            process.kill()


@pytest.mark.skipif(not MLSERVER_PYTHON, reason="TREESMITH_TEST_MLSERVER_PYTHON is not set")
def test_replies_equal_those_of_a_real_mlserver(tmp_path, subtests):
    binary, classes = NOISY > 0, np.digitize(NOISY, [-1, 1])

    def fit_classifier(labels, **options):
        return xgboost.XGBClassifier(n_estimators=3, n_jobs=1, **options).fit(X, labels)

    def train_booster(labels, **parameters):
        return xgboost.train({"nthread": 1, **parameters}, xgboost.DMatrix(X, labels), 3)

    def train_lightgbm(labels, **parameters):
        parameters |= {"verbose": -1, "num_threads": 1}
        return lightgbm.train(parameters, lightgbm.Dataset(X, labels), 3)

    models = {
        "stopped": train_early_stopped_booster(),
        "binary": fit_classifier(binary),
        "multiclass": fit_classifier(classes),
        "softmax": fit_classifier(classes, objective="multi:softmax"),
        "multilabel": fit_classifier(X[:, :2] > 0),
        "binary_booster": train_booster(binary, objective="binary:logistic"),
        "softmax_booster": train_booster(classes, objective="multi:softmax", num_class=3),
        "softprob_booster": train_booster(classes, objective="multi:softprob", num_class=3),
    }
    for name, model in models.items():
        write_settings(tmp_path / name, XGBOOST, name)
        model.save_model(tmp_path / name / "model.json")
    versions = {"a": ("m", "9"), "b/c": ("m", "10"), "d": ("n", "5"), "e": ("n", None)}
    for index, (path, (name, version)) in enumerate(versions.items()):
        write_settings(tmp_path / path, name=name, version=version, uri="./new/model.txt")
        text = train_lightgbm(X[:, 0] > index / 4, objective="binary").model_to_string()
        write_files(tmp_path / path, {"new/model.txt": text, "model.bst": MODEL})

    requests = [(name, "predict") for name in (*models, "m", "m/versions/9", "n", "n/versions/5")]
    requests += [("binary", "predict_proba"), ("multiclass", "predict_proba")]
    tensor = {"name": "x", "datatype": "FP32", "shape": X.shape, "data": X.ravel().tolist()}
    with (
        RunningServer(tmp_path) as server,
        httpx.Client(base_url=f"http://{server.http}", trust_env=False) as client,
        start_mlserver(tmp_path) as reference,
    ):
        for path, output in requests:
            body = {"inputs": [tensor], "outputs": [{"name": output}]}
            actual, expected = (
                http.post(f"/v2/models/{path}/infer", json=body)
                .raise_for_status()
                .json()["outputs"][0]
                for http in (client, reference)
            )
            with subtests.test(path=path, output=output):
                for field in ("name", "datatype", "shape"):
                    assert actual[field] == expected[field]
                dtype = np.float32 if expected["datatype"] == "FP32" else np.float64
                assert_same(np.array(actual["data"], dtype), np.array(expected["data"], dtype))
