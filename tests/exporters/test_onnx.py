import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

import treesmith as ts
from tests.support.random_models import generate_ensemble
from treesmith.errors import BuildError, ModelError
from treesmith.exporters.onnx import export, trees
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.ensemble import LabelRule
from treesmith.model.links import LINKS

PRECISIONS = ("float32", "float64")
KINDS = {
    "numbers": {},
    "small sets": {"categories": 6},
    "large sets": {"categories": 90},
    "several outputs": {"outputs": 3},
    "vector leaves": {"outputs": 3, "vector": True, "categories": 40},
    "oblivious": {"oblivious": True, "categories": 5},
    "single leaves": {"leaves": 1},
    "linear leaves": {"linear": True, "outputs": 2, "categories": 5},
    "min": {"method": "min", "outputs": 2},
    "max": {"method": "max", "outputs": 2, "vector": True},
    "median": {"method": "median"},
}


def run_export(ensemble, path):
    """Return ONNX Runtime's outputs for rows that the export's self-check did not use."""
    export(ensemble, path)
    onnx.checker.check_model(path, full_check=True)
    rows = generate_boundary_inputs(ensemble, 1000, ensemble.inputs.precision, seed=1)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return rows, session.run(None, {"input": rows.astype(ensemble.inputs.precision)})


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("kind", KINDS)
def test_raw_scores_are_equal(kind, precision, tmp_path):
    for seed in range(3):
        ensemble = generate_ensemble(seed, precision=precision, **KINDS[kind])
        rows, (_, raw) = run_export(ensemble, tmp_path / "model.onnx")
        np.testing.assert_array_equal(raw, reference.predict_raw(ensemble, rows), strict=True)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("link", [link for link in LINKS if link != "probit"])
def test_every_link(link, precision, tmp_path):
    ensemble = generate_ensemble(outputs=3, link=link, precision=precision)
    rows, (prediction, _) = run_export(ensemble, tmp_path / "model.onnx")
    tolerance = 1e-6 if precision == "float32" else 1e-14
    np.testing.assert_allclose(prediction, reference.predict(ensemble, rows), tolerance, tolerance)


@pytest.mark.parametrize(
    ("outputs", "label"),
    [
        (3, LabelRule("argmax", "raw", classes=("a", "é", "c"))),
        (3, LabelRule("argmax", "prediction")),
        (1, LabelRule("above", "prediction", 0.3, (False, True))),
        (2, LabelRule("above", "raw", 0.1, (0.5, 1.5))),
    ],
)
def test_labels(outputs, label, tmp_path):
    ensemble = generate_ensemble(outputs=outputs, label=label, link="sigmoid")
    rows, (_, _, labels) = run_export(ensemble, tmp_path / "model.onnx")
    classes = np.array(label.classes or range(3))
    assert labels.tolist() == classes[reference.predict_class_index(ensemble, rows)].tolist()


def test_public_models_export_or_are_rejected_for_hashing(public_models, tmp_path):
    for path in sorted(public_models.glob("???*_*")):
        if path.name == "cat_text_feature.cbm" or "insurance" in path.name or "legacy" in path.name:
            continue
        ensemble = ts.load(path)
        if any(feature.kind == "hashed" for feature in ensemble.inputs.features):
            with pytest.raises(ModelError, match="CatBoost category"):
                export(ensemble, tmp_path / "model.onnx")
        else:
            rows, (_, raw, *_) = run_export(ensemble, tmp_path / "model.onnx")
            np.testing.assert_array_equal(raw, reference.predict_raw(ensemble, rows), path.name)


@pytest.mark.parametrize(
    "name",
    [
        "RandomForestClassifier",
        "GradientBoostingClassifier",
        "ExtraTreesRegressor",
    ],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_a_numeric_export_loads_again(name, classes, tmp_path):
    import pandas as pd
    import sklearn.ensemble

    x = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=["a", "b", "c"])
    y = np.digitize(x.a + x.b * x.c, [0, 1][: classes - 1]) + 5
    ensemble = ts.load(getattr(sklearn.ensemble, name)(n_estimators=4).fit(x, y))
    export(ensemble, tmp_path / "model.onnx")
    again, rows = ts.load(tmp_path / "model.onnx"), generate_boundary_inputs(ensemble, 500)
    assert again.inputs.features == ensemble.inputs.features
    assert again.label == ensemble.label
    np.testing.assert_array_equal(reference.predict(again, rows), reference.predict(ensemble, rows))


def fitted_models():
    import catboost
    import lightgbm
    import xgboost
    from sklearn import ensemble

    small = {"n_estimators": 3, "n_jobs": 1}
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    return {
        "gblinear": xgboost.XGBClassifier(booster="gblinear", **small),
        "missing number": xgboost.XGBRegressor(missing=1.0, **small),
        "linear leaves": lightgbm.LGBMRegressor(linear_tree=True, verbose=-1, **small),
        "zero as missing": lightgbm.LGBMClassifier(zero_as_missing=True, verbose=-1, **small),
        "no splits": lightgbm.LGBMRegressor(min_child_samples=999, verbose=-1, **small),
        "absent class": catboost.CatBoostClassifier(3, classes_count=4, **quiet),
        "known categories": ensemble.HistGradientBoostingClassifier(
            max_iter=3, categorical_features=[0]
        ),
        "isolation": ensemble.IsolationForest(**small),
        "median": ensemble.AdaBoostRegressor(n_estimators=6),
        "votes": ensemble.AdaBoostClassifier(n_estimators=6),
    }


def test_fitted_models_of_each_library(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 3))
    x[:, 0] = np.round(20 * np.abs(x[:, 0])) // 8 * 8
    y = np.digitize(x[:, 0] % 3 + x[:, 1], [0, 1])
    for name, model in fitted_models().items():
        ensemble = ts.load(model.fit(x, y))
        rows, (_, raw, *_) = run_export(ensemble, tmp_path / "model.onnx")
        tolerance = 1e-14 * (name == "isolation")
        np.testing.assert_allclose(
            raw, reference.predict_raw(ensemble, rows), 0, tolerance, err_msg=name
        )


def test_a_fractional_category_is_rejected(tmp_path):
    ensemble = generate_ensemble(categories=5)
    halves = replace(ensemble.trees, set_values=ensemble.trees.set_values + 0.5)
    with pytest.raises(ModelError, match=r"the category \d\.5"):
        export(replace(ensemble, trees=halves), tmp_path / "model.onnx")


def test_category_values_are_in_the_metadata(tmp_path):
    ensemble = generate_ensemble(categories=2)
    *numbers, kind, last = ensemble.inputs.features
    features = (*numbers, replace(kind, categories=("x", "y")), last)
    export(replace(ensemble, inputs=replace(ensemble.inputs, features=features)), tmp_path / "m")
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "m").metadata_props}
    assert json.loads(metadata["categories"]) == {"kind": ["x", "y"]}


def test_a_wrong_export_leaves_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    monkeypatch.setattr(trees, "LESS_OR_EQUAL", trees.LESS)
    with pytest.raises(BuildError, match="other raw scores"):
        export(generate_ensemble(), path)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
