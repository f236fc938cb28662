"""Lists of models, CVBooster, and the option `threshold`."""

import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import pytest
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingRegressor, IsolationForest, VotingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import treesmith as ts
from tests.support.composites import (
    FRAME,
    TARGETS,
    create_members,
    create_model,
    generate_rows,
    load_saved,
    predict_labels,
)
from treesmith.errors import DataError, ModelError
from treesmith.model import reference

pytestmark = pytest.mark.filterwarnings("ignore")

LIBRARIES = ("xgboost", "lightgbm", "catboost", "forest", "histogram")
ROWS = FRAME.to_numpy()


def fit_model(library, target, frame=FRAME, **parameters):
    model = create_model(library, target != "number", **parameters)
    return model.fit(frame, TARGETS[target])


def assert_is_mean(models, weights=None):
    imported = load_saved(models, weights=weights)
    rows = generate_rows(imported)
    predictions = [reference.predict(ts.load(model), rows) for model in models]
    expected = np.average(predictions, axis=0, weights=weights)
    np.testing.assert_array_equal(reference.predict(imported, rows), expected, strict=True)
    if imported.label:
        labels = expected[:, 0] > 0.5 if expected.shape[1] == 1 else expected.argmax(axis=1)
        np.testing.assert_array_equal(predict_labels(imported, rows), labels)
    return imported


@pytest.mark.parametrize("weights", [None, [3, 0.5, 1, 0, 2]])
@pytest.mark.parametrize("target", ["number", "binary", "multiclass"])
def test_models_of_different_libraries(target, weights):
    imported = assert_is_mean([fit_model(library, target) for library in LIBRARIES], weights)
    assert not any(reader.transform for reader in imported.readers)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_list_equals_the_mean_of_the_libraries(dtype):
    models = [fit_model(library, "binary") for library in LIBRARIES]
    predictor = ts.compile(models, threshold=0.4)
    rows = generate_rows(ts.load(models)).astype(dtype)
    expected = np.mean([model.predict_proba(rows)[:, 1] for model in models], axis=0)
    np.testing.assert_array_equal(predictor.predict(rows), expected)
    np.testing.assert_array_equal(predictor.predict_label(rows), expected >= 0.4)
    with pytest.raises(DataError, match="sparse"):
        predictor.predict(sparse.csr_array(ROWS))


def test_shap_values_are_the_weighted_mean_of_the_members():
    models = [
        fit_model("lightgbm", "binary", FRAME.round(1), zero_as_missing=True),
        fit_model("xgboost", "binary", FRAME.round(1), missing=0.1),
    ]
    values = [ts.compile(model, explain=True).explain(FRAME) for model in models]
    actual = ts.compile(models, weights=[1, 3], explain=True).explain(FRAME)
    np.testing.assert_allclose(actual, np.average(values, axis=0, weights=[1, 3]), atol=1e-6)


def test_a_member_refuses_missing_values_only_in_its_own_features():
    strict = GradientBoostingRegressor(n_estimators=2).fit(FRAME[["a", "b"]], TARGETS["number"])
    models = [fit_model("lightgbm", "number"), strict]
    predictor, frame = ts.compile(models), FRAME.assign(c=np.nan)
    expected = (models[0].predict(frame) + strict.predict(frame[["a", "b"]])) / 2
    np.testing.assert_array_equal(predictor.predict(frame), expected)
    with pytest.raises(DataError, match="missing"):
        predictor.predict(FRAME.assign(a=np.nan))


def test_missing_markers_survive_another_input_cast():
    frame = FRAME.round(1)
    models = [
        fit_model("xgboost", "number", frame, missing=0.1),
        fit_model("lightgbm", "number", frame, zero_as_missing=True),
    ]
    imported = assert_is_mean(models)
    rows = np.concatenate([frame, frame + 1e-12, frame + 1e-36])
    expected = np.mean([model.predict(rows) for model in models], axis=0)
    np.testing.assert_array_equal(reference.predict(imported, rows)[:, 0], expected)


def test_composites_and_pipelines_as_members():
    models = [
        VotingClassifier(create_members("forest", "xgboost"), voting="soft"),
        make_pipeline(StandardScaler(), create_model("xgboost")),
        CalibratedClassifierCV(create_model("lightgbm"), method="isotonic", cv=2),
    ]
    imported = assert_is_mean([model.fit(FRAME, TARGETS["multiclass"]) for model in models])
    assert len(imported.origin.members) == 5


def test_linear_leaves():
    folds = [fit_model("lightgbm", "number", linear_tree=True, max_depth=depth) for depth in (2, 3)]
    assert_is_mean(folds)
    with pytest.raises(ModelError, match="linear leaves"):
        ts.load([folds[0], fit_model("xgboost", "number")])


def test_cv_booster_stops_at_the_best_iteration(tmp_path):
    parameters = {"objective": "binary", "verbose": -1, "learning_rate": 0.5, "num_threads": 1}
    folds = lightgbm.cv(
        parameters | {"early_stopping_round": 2},
        lightgbm.Dataset(FRAME, TARGETS["binary"]),
        nfold=3,
        return_cvbooster=True,
    )["cvbooster"]
    imported = load_saved(folds)
    assert len(imported.trees) == 3 * folds.best_iteration
    assert imported.inputs == ts.load(folds.boosters[0]).inputs
    folds.save_model(tmp_path / "folds.json")
    from_file = reference.predict(ts.load(tmp_path / "folds.json"), ROWS)
    np.testing.assert_array_equal(from_file, reference.predict(imported, ROWS))
    expected = np.mean(folds.predict(FRAME), axis=0)
    np.testing.assert_array_max_ulp(reference.predict(imported, ROWS)[:, 0], expected, 4)
    assert (
        len(ts.load(pickle.dumps(folds), rounds=1, weights=[1, 2, 3], trust_pickle=True).trees) == 3
    )


def test_files_need_no_library(tmp_path):
    paths = [tmp_path / "a.json", tmp_path / "b.txt", tmp_path / "c.cbm"]
    fit_model("xgboost", "binary").save_model(paths[0])
    fit_model("lightgbm", "binary").booster_.save_model(paths[1])
    fit_model("catboost", "binary").save_model(str(paths[2]))
    assert_is_mean(paths)
    script = (
        "import sys\n"
        "sys.modules.update(dict.fromkeys('sklearn scipy pandas xgboost lightgbm'.split()))\n"
        "import treesmith\n"
        "print(len(treesmith.load(sys.argv[1:], weights=[1, 2, 3], threshold=0.3).trees))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True) == "18\n"


def test_a_stored_list_cannot_name_files(tmp_path):
    with pytest.raises(ModelError, match="holds a str"):
        ts.load(pickle.dumps([str(tmp_path / "model.txt")]), trust_pickle=True)


def test_features_are_matched_by_name():
    frame = FRAME.add_prefix("the ")
    columns = [["the d", "the a", "the b"], ["the b", "the c", "the a"]]
    pairs = zip(("lightgbm", "xgboost"), columns, strict=True)
    models = [fit_model(library, "number", frame[names]) for library, names in pairs]
    imported = load_saved(models)
    names = [feature.name for feature in imported.inputs.features]
    assert [name.replace("_", " ") for name in names] == ["the d", "the a", "the b", "the c"]
    assert names[1:3] == ["the a", "the b"]
    predictions = [model.predict(frame[item]) for model, item in zip(models, columns, strict=True)]
    actual = reference.predict(imported, ROWS[:, [3, 0, 1, 2]])[:, 0]
    np.testing.assert_array_equal(actual, np.mean(predictions, axis=0))

    unnamed = fit_model("forest", "number", ROWS[:, :3])
    assert ts.load([models[1], unnamed]).inputs.named
    with pytest.raises(ModelError, match="model 2 has no feature names"):
        ts.load([*models, unnamed])


@pytest.mark.parametrize("target", ["binary", "multiclass"])
def test_classes_are_matched_by_label(target):
    names = ["a", "b", "c"][: TARGETS[target].max() + 1]
    labels = np.array(names)[TARGETS[target]]
    first = create_model("lightgbm").fit(FRAME, labels)
    second = create_model("catboost", class_names=names[::-1]).fit(FRAME, labels)
    imported = ts.load([first, second])
    expected = (first.predict_proba(FRAME) + second.predict_proba(FRAME)[:, ::-1]) / 2
    actual = reference.predict(imported, ROWS)
    np.testing.assert_allclose(actual, expected[:, -actual.shape[1] :], 1e-14)
    np.testing.assert_array_equal(
        predict_labels(imported, ROWS), first.classes_[expected.argmax(1)]
    )

    assert ts.load([fit_model("xgboost", target), first]).label.classes == tuple(names)
    with pytest.raises(ModelError, match="disagree"):
        ts.load([fit_model("xgboost", target), first, second])
    with pytest.raises(ModelError, match="one model has the classes"):
        ts.load([first, create_model("forest").fit(FRAME, np.char.add(labels, "x"))])


def test_invalid_lists():
    binary, forest = fit_model("lightgbm", "binary"), fit_model("forest", "binary")
    for models, message in [
        ([], "empty"),
        ([binary, fit_model("lightgbm", "number")], "model 1 is a regressor with 1 output"),
        ([binary, fit_model("lightgbm", "multiclass")], "model 1 is a classifier of 3 classes"),
        (
            [binary, create_model("xgboost")],
            "model 1 of the list: this XGBClassifier is not fitted",
        ),
        ([binary, [binary]], "model 1 of the list"),
        ([IsolationForest(n_estimators=2).fit(FRAME)] * 2, "IsolationForest"),
    ]:
        with pytest.raises(ModelError, match=message):
            ts.load(models)
    for weights in ([1], [0, 0], [1, -1], [1, np.nan], 2, "12"):
        with pytest.raises(DataError, match="weights"):
            ts.load([binary, forest], weights=weights)
    with pytest.raises(DataError, match="weights does not apply"):
        ts.load(binary, weights=[1])
    with pytest.raises(DataError, match=r"model 1 of the list: .*rounds.*treesmith\.load"):
        ts.load([binary, forest], rounds=2)
    assert len(ts.load([ts.load(binary, rounds=2), forest]).trees) == 7


@pytest.mark.parametrize("name", [*LIBRARIES, "softmax", "list"])
def test_a_probability_on_the_threshold_is_positive(name):
    if name == "list":
        source = [fit_model(library, "binary") for library in LIBRARIES[:2]]
    elif name == "softmax":
        source = fit_model("lightgbm", "binary", objective="multiclass", num_class=2)
    else:
        source = fit_model(name, "binary")
    original = ts.load(source)
    probabilities = reference.predict(original, ROWS)
    median = np.sort(probabilities[:, -1])[len(ROWS) // 2]
    for threshold in (0, float(median), float(np.nextafter(median, 2)), 0.24, 1):
        imported = load_saved(original, threshold=threshold)
        expected = probabilities[:, -1] >= threshold
        np.testing.assert_array_equal(predict_labels(imported, ROWS), expected)
    assert bool(imported.expression) == (name in ("softmax", "list"))
    assert imported.signature.score_kind == original.signature.score_kind
    for predict in (reference.predict, reference.predict_raw):
        np.testing.assert_array_equal(predict(imported, ROWS), predict(original, ROWS), strict=True)


@pytest.mark.parametrize("library", ["xgboost", "forest"])
def test_a_thresholded_model_exports_to_onnx(library, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model = fit_model(library, "binary")
    ts.export_onnx(model, tmp_path / "model.onnx", threshold=0.3)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (labels,) = session.run(["label"], {session.get_inputs()[0].name: ROWS.astype(np.float32)})
    np.testing.assert_array_equal(labels.ravel(), model.predict_proba(FRAME)[:, 1] >= 0.3)


def test_threshold_on_the_command_line(tmp_path):
    model = fit_model("lightgbm", "binary")
    model.booster_.save_model(tmp_path / "model.txt")
    arguments = [tmp_path / "model.txt", "-o", tmp_path / "model.so", "--threshold", "0.3"]
    subprocess.run([sys.executable, "-m", "treesmith", "compile", *arguments], check=True)
    labels = ts.Predictor(tmp_path / "model.so").predict_label(FRAME)
    np.testing.assert_array_equal(labels, model.predict_proba(FRAME)[:, 1] >= 0.3)


def test_threshold_applies_to_each_label():
    model = fit_model("xgboost", "labels")
    labels = predict_labels(ts.load(model, threshold=0.3), ROWS)
    np.testing.assert_array_equal(labels, model.predict_proba(FRAME) >= 0.3)


def test_invalid_thresholds():
    for target in ("number", "multiclass"):
        with pytest.raises(DataError, match="threshold applies to a binary classifier"):
            ts.load(fit_model("forest", target), threshold=0.5)
    with pytest.raises(DataError, match="that predicts probabilities"):
        ts.load(fit_model("xgboost", "binary", objective="binary:logitraw"), threshold=0.5)
    for threshold in (24, -0.1, np.nan, "0.5", True):
        with pytest.raises(DataError, match="threshold must be a number from 0 to 1"):
            ts.load(fit_model("forest", "binary"), threshold=threshold)
