"""`/invocations` replies as MLflow's own scoring server does for the same model directory."""

import json
import os

import httpx
import numpy as np
import pytest
from starlette.testclient import TestClient

from tests.serve.support import DIABETES, PATIENTS
from tests.support.loan_pipelines import LOANS, RISK, fit_pipeline
from tests.support.server import RunningServer

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

FRAME = LOANS.drop(columns="note").fillna({"channel": "web"})
NUMBERS = LOANS[["income", "rate", "term"]].astype(float)
GRADES = np.array(["low", "medium", "high"])[np.digitize(RISK, [3, 5])]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    import catboost
    import lightgbm
    import mlflow
    import skops.io
    import xgboost
    from sklearn.base import clone

    directory = tmp_path_factory.mktemp("mlflow")

    def save_model(flavor, name, model, x, **options):
        if flavor is mlflow.sklearn or isinstance(model, lightgbm.LGBMModel):
            trusted = skops.io.get_untrusted_types(data=skops.io.dumps(model))
            options |= {"serialization_format": "skops", "skops_trusted_types": trusted}
        signature = mlflow.models.infer_signature(x)
        flavor.save_model(
            model, directory / name, signature=signature, pip_requirements=[], **options
        )

    pipeline = clone(fit_pipeline("calibrated").estimator).fit(FRAME, RISK > 4)
    save_model(mlflow.sklearn, "labels", pipeline, FRAME)
    save_model(mlflow.sklearn, "probabilities", pipeline, FRAME, pyfunc_predict_fn="predict_proba")
    classifier = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(NUMBERS, RISK > 4)
    save_model(mlflow.xgboost, "xgboost", classifier, NUMBERS)
    save_model(mlflow.xgboost, "xgboost-booster", classifier.get_booster(), NUMBERS)
    classifier = lightgbm.LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(NUMBERS, GRADES)
    save_model(mlflow.lightgbm, "lightgbm", classifier, NUMBERS)
    save_model(mlflow.lightgbm, "lightgbm-booster", classifier.booster_, NUMBERS)
    classifier = catboost.CatBoostClassifier(
        5, verbose=False, allow_writing_files=False, thread_count=1
    )
    save_model(mlflow.catboost, "catboost", classifier.fit(NUMBERS, GRADES), NUMBERS)
    return directory


@pytest.fixture(scope="module")
def http(model_directory):
    with (
        RunningServer(model_directory) as server,
        httpx.Client(base_url=f"http://{server.http}", timeout=60) as client,
    ):
        assert not [entry for entry in server.log if entry["level"] == "error"]
        yield client


def generate_bodies(frame):
    """Yield the content type and content of each format."""
    records = json.loads(frame.to_json(orient="records"))
    sparse_records = [
        {key: value for key, value in record.items() if value is not None} for record in records
    ]
    for document in (
        {"dataframe_split": json.loads(frame.to_json(orient="split"))},
        {"dataframe_split": frame.to_dict("split", index=False), "params": {}},
        {"dataframe_records": records},
        {"dataframe_records": sparse_records},
        {"instances": frame.dropna().to_dict("records")},
        {"inputs": frame.dropna().to_dict("records")},
        {"inputs": frame.dropna().to_dict("list")},
        {"inputs": frame.dropna().to_dict("records")[0]},
    ):
        yield "application/json", json.dumps(document)
    yield "text/csv", frame.to_csv(index=False)
    yield "text/csv; charset=utf-8", frame.to_csv(lineterminator="\r\n")


@pytest.mark.parametrize(
    "name",
    [
        "labels",
        "probabilities",
        "xgboost",
        "xgboost-booster",
        "lightgbm",
        "lightgbm-booster",
        "catboost",
    ],
)
def test_replies_equal_mlflows(http, model_directory, name):
    import mlflow.pyfunc.scoring_server

    model = mlflow.pyfunc.load_model(str(model_directory / name))
    reference = TestClient(mlflow.pyfunc.scoring_server.init(model))
    frame = FRAME if name in ("labels", "probabilities") else NUMBERS
    # The longer body is parsed in segments.
    frames = [
        frame.head(40),
        *([frame.sample(2500, replace=True, random_state=0)] * (name == "probabilities")),
    ]
    for content_type, content in (body for rows in frames for body in generate_bodies(rows)):
        options = {"content": content, "headers": {"content-type": content_type}}
        expected = reference.post("/invocations", **options)
        assert expected.status_code == 200, expected.text[:1000]
        actual = http.post(f"/v2/models/{name}/invocations", **options)
        assert actual.json() == expected.json(), content[:100]


def test_bad_bodies_report_their_cause(http):
    bodies = {
        "it has 0 of them": {},
        "it has 2 of them": {"inputs": [], "instances": []},
        "unknown field `records`": {"records": []},
        "`params` has ['top']": {"inputs": [], "params": {"top": 1}},
        "inputs[0] is not a row": {"inputs": [1, 2, 3]},
        "instances[1] is not a row": {"instances": [[1, 2, 3], [1]]},
        "the lengths [1, 2]": {"inputs": {"income": [1], "rate": [1, 2], "term": 1}},
        "one distinct name": {"dataframe_split": {"columns": ["rate"] * 3, "data": [[1, 2, 3]]}},
        "no column 'term'": {"dataframe_records": [{"income": 1, "rate": 2}]},
        "takes 3 features": {"inputs": [[1, 2]]},
    }
    for cause, body in bodies.items():
        reply = http.post("/v2/models/xgboost/invocations", json=body)
        assert (reply.status_code, cause in reply.json()["error"]) == (400, True), reply.text
    for cause, content in {
        "'rate': 'x'": b"income,rate,term\n1,x,3",
        "the body": b"\xff\xfe",
    }.items():
        reply = http.post(
            "/v2/models/xgboost/invocations", content=content, headers={"content-type": "text/csv"}
        )
        assert (reply.status_code, cause in reply.json()["error"]) == (400, True), reply.text
    assert "name one" in http.post("/invocations", json={"inputs": []}).json()["error"]


def test_the_only_model_is_at_mlflows_paths():
    import lightgbm

    expected = {"predictions": lightgbm.Booster(model_file=DIABETES).predict(PATIENTS).tolist()}
    with (
        RunningServer(DIABETES, environment={"TREESMITH_TOKEN": "secret"}) as server,
        httpx.Client(base_url=f"http://{server.http}") as http,
    ):
        assert [http.get(path).status_code for path in ("/ping", "/health")] == [200, 200]
        for path in "/invocations", "/v2/models/model/records":
            assert http.post(path, json={}).status_code == 401
        assert http.get("/openapi.json").status_code == 401
        http.headers["authorization"] = "Bearer secret"
        for body in {"inputs": PATIENTS.tolist()}, {"dataframe_split": {"data": PATIENTS.tolist()}}:
            assert http.post("/invocations", json=body).json() == expected
