"""Directories that real MLflow saved, against the predictions of its pyfunc models."""

import importlib
import json
import shutil
import subprocess
import sys

import catboost
import lightgbm
import mlflow
import numpy as np
import pytest
import xgboost
import yaml
from mlflow.models import infer_signature

import treesmith as ts
from tests.importers.archives.estimators import (
    CATBOOST_PARAMETERS,
    FACTORIES,
    FRAME,
    TARGETS,
    fit_estimator,
)
from treesmith.errors import ModelError

TEXT_FRAME = FRAME.assign(home=np.where(FRAME["debt"] > 0, "own", "rent"))


def save_model(flavor, model, path, frame=FRAME, **options):
    if flavor == "sklearn" and "serialization_format" not in options:
        options["skops_trusted_types"] = ["sklearn.tree._tree.Tree"]
    options.setdefault("signature", infer_signature(frame))
    getattr(mlflow, flavor).save_model(model, str(path), pip_requirements=[], **options)
    return path


def edit_metadata(path, edit):
    metadata = yaml.safe_load((path / "MLmodel").read_text())
    edit(metadata)
    (path / "MLmodel").write_text(yaml.safe_dump(metadata))


def fit_stopped_xgboost():
    model = xgboost.XGBClassifier(learning_rate=1, early_stopping_rounds=3)
    return model.fit(FRAME[:99], TARGETS[:99], eval_set=[(FRAME[99:], TARGETS[99:])], verbose=False)


def fit_catboost(model_class, loss):
    model = model_class({"loss_function": loss, **CATBOOST_PARAMETERS})
    return model.fit(FRAME, TARGETS)


CASES = {
    "forest": ("sklearn", lambda: fit_estimator("forest"), "predict_label"),
    "unnamed": ("sklearn", lambda: FACTORIES["boosting"]().fit(FRAME.values, TARGETS), "predict"),
    "xgboost_estimator": ("xgboost", fit_stopped_xgboost, "predict_label"),
    "xgboost_booster": ("xgboost", lambda: fit_stopped_xgboost().get_booster(), "predict"),
    "lightgbm_estimator": (
        "lightgbm",
        lambda: FACTORIES["lightgbm"]().fit(FRAME, np.array(["stay", "leave"])[TARGETS]),
        "predict_label",
    ),
    "lightgbm_booster": (
        "lightgbm",
        lambda: lightgbm.train({"verbose": -1}, lightgbm.Dataset(FRAME, TARGETS), 3),
        "predict",
    ),
    "catboost_classifier": ("catboost", lambda: fit_estimator("catboost"), "predict_label"),
    "catboost_raw": ("catboost", lambda: fit_catboost(catboost.CatBoost, "Logloss"), "predict"),
    "catboost_poisson": (
        "catboost",
        lambda: fit_catboost(lambda options: catboost.CatBoostRegressor(**options), "Poisson"),
        "predict",
    ),
}


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    return save_model("xgboost", fit_stopped_xgboost(), tmp_path_factory.mktemp("mlflow") / "model")


@pytest.fixture
def directory(saved_directory, tmp_path):
    return shutil.copytree(saved_directory, tmp_path / "model")


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("case", CASES)
def test_predictions_equal_pyfunc(tmp_path, case):
    flavor, fit_model, method = CASES[case]
    path = save_model(flavor, fit_model(), tmp_path / "model")
    reordered = FRAME[FRAME.columns[::-1]]
    expected = mlflow.pyfunc.load_model(str(path)).predict(reordered)
    actual = getattr(ts.compile(path), method)(reordered)
    if case == "catboost_poisson":  # CatBoost has an exponential function of its own.
        np.testing.assert_allclose(actual, expected, 1e-12)
    else:
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("model_class", ["xgboost.core.Booster", "xgboost.sklearn.XGBClassifier"])
def test_model_class_selects_the_rounds(directory, model_class):
    edit_metadata(
        directory, lambda data: data["flavors"]["xgboost"].update(model_class=model_class)
    )
    model = mlflow.pyfunc.load_model(str(directory))
    is_booster = model_class.endswith("Booster")
    expected = model.predict(FRAME) if is_booster else model.get_raw_model().predict_proba(FRAME)
    actual = ts.compile(directory).predict(FRAME)
    np.testing.assert_array_equal(actual, expected if is_booster else expected[:, 1])
    assert ts.load(directory, rounds=2).origin.rounds == 2


@pytest.mark.parametrize(
    ("training_frame", "signature_frame"),
    [(TEXT_FRAME, TEXT_FRAME), (FRAME, FRAME[FRAME.columns[::-1]]), (FRAME.values, FRAME)],
    ids=["text", "reordered", "unnamed"],
)
def test_catboost_signatures(tmp_path, training_frame, signature_frame):
    categories = ["home"] if training_frame is TEXT_FRAME else []
    model = catboost.CatBoostRegressor(cat_features=categories, **CATBOOST_PARAMETERS)
    model.fit(training_frame, TARGETS)
    path = save_model("catboost", model, tmp_path / "model", signature_frame)
    expected = mlflow.pyfunc.load_model(str(path)).predict(signature_frame)
    np.testing.assert_array_equal(ts.compile(path).predict(signature_frame), expected)


def test_predict_functions(tmp_path):
    model = fit_estimator("forest")
    path = save_model("sklearn", model, tmp_path / "a", pyfunc_predict_fn="predict_proba")
    expected = mlflow.pyfunc.load_model(str(path)).predict(FRAME)
    np.testing.assert_array_equal(ts.compile(path).predict(FRAME), expected[:, 1])
    path = save_model("sklearn", model, tmp_path / "b", pyfunc_predict_fn="predict_log_proba")
    with pytest.raises(ModelError, match="predict_log_proba"):
        ts.load(path)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (FRAME.values, None),
        (FRAME.set_axis(range(3), axis=1), None),
        (FRAME.astype({"debt": int}), None),
        (FRAME.values[:, :2], "shape"),
        (FRAME[FRAME.columns[::-1]], "'debt' at index 0"),
        (TEXT_FRAME, "4 columns"),
        (FRAME.astype({"debt": str}), "'debt' the type 'string'"),
    ],
)
def test_signatures_are_checked(directory, example, message):
    edit_metadata(directory, lambda data: data.update(signature=infer_signature(example).to_dict()))
    if message:
        with pytest.raises(ModelError, match=message):
            ts.load(directory)
    else:
        assert [feature.name for feature in ts.load(directory).inputs.features] == list(FRAME)


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("xgboost", "data", "../outside.ubj", "outside the model's directory"),
        ("xgboost", "data", "link.ubj", "outside the model's directory"),
        ("xgboost", "data", "absent.ubj", "missing"),
        ("xgboost", "data", None, "names no model file"),
        ("xgboost", "data", ["model.ubj"], "malformed"),
        ("xgboost", "model_class", "custom.Model", "custom.Model"),
        ("python_function", "loader_module", "custom_loader", "custom_loader"),
        ("python_function", "code", "code", "trust_pickle"),
        ("signature", "params", json.dumps([{"name": "output_margin"}]), "output_margin"),
        ("signature", "inputs", "[{", "signature"),
    ],
)
def test_metadata_is_checked(directory, section, key, value, message):
    shutil.copy(directory / "model.ubj", directory.parent / "outside.ubj")
    (directory / "link.ubj").symlink_to(directory.parent / "outside.ubj")
    edit_metadata(directory, lambda data: (data | data["flavors"])[section].update({key: value}))
    with pytest.raises(ModelError, match=message):
        ts.load(directory)


@pytest.mark.parametrize("text", ["", "[", "flavors: 2026-13-01", "a: !!python/name:os.getcwd"])
def test_malformed_yaml(directory, text):
    (directory / "MLmodel").write_text(text)
    with pytest.raises(ModelError, match="malformed"):
        ts.load(directory)


def test_pickled_flavors_and_code_need_trust(tmp_path, monkeypatch):
    source = tmp_path / "logged_estimators.py"
    source.write_text("from sklearn.tree import DecisionTreeRegressor as T\nclass Tree(T): pass\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        model = importlib.import_module(source.stem).Tree(max_depth=2).fit(FRAME, TARGETS)
        options = {"serialization_format": "cloudpickle", "code_paths": [str(source)]}
        with_code = save_model("sklearn", model, tmp_path / "a", **options)
    del sys.modules[source.stem]
    pickled = save_model(
        "sklearn", fit_estimator("forest"), tmp_path / "b", serialization_format="pickle"
    )
    search_path = list(sys.path)
    for path, tree_count in ((with_code, 1), (pickled, 3)):
        with pytest.raises(ModelError, match="trust_pickle"):
            ts.load(path)
        assert len(ts.load(path, trust_pickle=True).trees) == tree_count
    assert sys.path == search_path


def test_the_cache_follows_the_directory(directory):
    assert ts.compile(directory).signature.origin.estimator == "classifier"
    edit_metadata(directory, lambda data: data["flavors"]["xgboost"].pop("model_class"))
    assert ts.compile(directory).signature.origin.estimator == ""


def test_loading_imports_neither_mlflow_nor_xgboost(directory):
    script = (
        "import sys, treesmith; treesmith.load(sys.argv[1]); "
        "assert not {'mlflow', 'xgboost'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script, directory], check=True)


def test_commands_take_a_directory(directory, saved_directory, tmp_path, run_command):
    rows, labeled_rows = tmp_path / "rows.csv", tmp_path / "labeled.csv"
    FRAME.to_csv(rows, index=False)
    FRAME.assign(y=TARGETS).to_csv(labeled_rows, index=False)
    for arguments, expected in [
        (["inspect"], "net income"),
        (["verify"], "against XGBoost"),
        (["predict", rows], "prediction"),
        (["explain", rows], "net income"),
        (["importance", labeled_rows, "--target", "y"], "net income"),
        (["compare", saved_directory, labeled_rows, "--target", "y"], "rows"),
        (["export", "--to", "onnx", "-o", tmp_path / "model.onnx"], "model.onnx"),
        (["compile", "-o", tmp_path / "model.so"], "model.so"),
    ]:
        status, output = run_command(arguments[0], directory, *arguments[1:])
        assert status == 0 and expected in output, output
