import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import treesmith as ts
from tests.serve.support import DIABETES, ENGINES, MESSAGE_LIMIT
from tests.support.server import RunningServer

SPECIAL_NAME = 'naïve "100%"'
SPECIES = ["ash", "élm", "oak"]


@pytest.fixture(scope="session", params=ENGINES)
def engine(request):
    if request.param == "lean":
        pytest.importorskip("ngh2", reason="the lean engine needs the extra [lean]")
    return request.param


@pytest.fixture(scope="session")
def sample_models(tmp_path_factory):
    """A repository with one model of each kind, their Predictors, and rows for them."""
    import catboost
    import lightgbm
    import xgboost

    directory = tmp_path_factory.mktemp("models")
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 4)).astype(np.float32)
    x[::7, 1] = np.nan
    frame = pd.DataFrame(
        {
            "city": pd.Categorical(random.choice(["Oslo", "Köln", "", "007"], len(x))),
            "size": x[:, 0].astype(float),
            "offset": random.integers(0, 9, len(x)),
        }
    )
    target = frame["size"] + (frame["city"] == "Köln") + (frame["city"] == "") + frame["offset"] / 9
    parameters = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5}

    classifier = xgboost.XGBClassifier(n_estimators=20, max_depth=3, n_jobs=1)
    classifier.fit(x, x[:, 0] + x[:, 2] > 0).save_model(directory / "churn.json")
    dataset = lightgbm.Dataset(x, np.digitize(x[:, 3], [-0.5, 0.5]))
    booster = lightgbm.train({"objective": "multiclass", "num_class": 3, **parameters}, dataset, 5)
    booster.save_model(directory / "species.txt")
    (directory / "species.toml").write_text(
        'classes = ["ash", "élm", "oak"]\nexplain = true', encoding="utf-8"
    )
    lightgbm.train(parameters, lightgbm.Dataset(frame, target), 10).save_model(
        directory / "rent.txt"
    )
    hashed = catboost.CatBoostRegressor(
        10, verbose=False, allow_writing_files=False, thread_count=1, cat_features=["city"]
    )
    hashed.fit(frame, target).save_model(directory / "hashed.cbm")
    for version, rounds in ((2, 10), (10, 40)):
        version_directory = directory / "diabetes" / str(version)
        version_directory.mkdir(parents=True)
        shutil.copy(DIABETES, version_directory)
        (version_directory / "settings.toml").write_text(f"rounds = {rounds}")
    shutil.copy(DIABETES, directory / f"{SPECIAL_NAME}.txt")
    (directory / "broken.json").write_text('{"learner": ')
    (directory / "README.md").write_text("Not a model.")
    return SimpleNamespace(
        directory=directory,
        x=x,
        frame=frame,
        special_name=SPECIAL_NAME,
        classifier=classifier,
        booster=booster,
        churn=ts.compile(directory / "churn.json"),
        species=ts.compile(directory / "species.txt", classes=SPECIES, explain=True),
        rent=ts.compile(directory / "rent.txt"),
        hashed=ts.compile(directory / "hashed.cbm"),
    )


@pytest.fixture(scope="session")
def server(engine, sample_models):
    limit = ["--max-message-mb", MESSAGE_LIMIT >> 20]
    with RunningServer(sample_models.directory, "--engine", engine, *limit) as running_server:
        yield running_server
    errors = [entry for entry in running_server.log if entry["level"] == "error"]
    assert [entry.get("model") for entry in errors] == ["broken"], errors


@pytest.fixture
def triton(server):
    import tritonclient.grpc

    with tritonclient.grpc.InferenceServerClient(server.grpc) as client:
        yield client


@pytest.fixture
def channel(server):
    import grpc

    with grpc.insecure_channel(server.grpc, [("grpc.max_receive_message_length", -1)]) as channel:
        yield channel
