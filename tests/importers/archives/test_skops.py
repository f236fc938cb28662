"""skops archives: real estimators load, and nothing outside the allowlist is imported or called."""

import io
import json
import random
import re
import sys
import zipfile

import numpy as np
import pytest
import scipy.sparse
import skops.io
from sklearn import calibration, compose, feature_selection, impute, pipeline, preprocessing
from sklearn.frozen import FrozenEstimator

import treesmith as ts
from tests.importers.archives.estimators import (
    CATEGORY_FRAME,
    FACTORIES,
    FRAME,
    TARGETS,
    assert_same_model,
    fit_estimator,
)
from treesmith.errors import ModelError
from treesmith.importers.archives import skops as skops_reader


def edit_schema(content, edit):
    archive, buffer = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    schema = json.loads(archive.read("schema.json"))
    edit(schema)
    with zipfile.ZipFile(buffer, "w") as output:
        for name in archive.namelist():
            output.writestr(
                name, json.dumps(schema) if name == "schema.json" else archive.read(name)
            )
    return buffer.getvalue()


@pytest.mark.parametrize("name", FACTORIES)
def test_an_archive_equals_its_estimator(name):
    estimator = fit_estimator(name)
    assert_same_model(ts.load(skops.io.dumps(estimator)), ts.load(estimator))


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_compression_and_options(method):
    estimator = fit_estimator("xgboost")
    options = dict(rounds=2, missing=-1.0, classes=["stay", "leave"])
    content = skops.io.dumps(estimator, compression=method)
    assert_same_model(ts.load(content, **options), ts.load(estimator, **options))


def test_the_allowlist_covers_a_calibrated_pipeline():
    numbers = compose.make_column_selector(dtype_include=np.number)
    model = pipeline.make_pipeline(
        compose.make_column_transformer(
            (preprocessing.OneHotEncoder(), ["home"]),
            (preprocessing.FunctionTransformer(np.arcsinh), ["debt"]),
            (impute.SimpleImputer(), numbers),
        ),
        feature_selection.SelectKBest(k=3),
        calibration.CalibratedClassifierCV(FACTORIES["forest"](), method="isotonic", cv=2),
    ).fit(CATEGORY_FRAME, TARGETS)
    restored = skops_reader.read_object(skops.io.dumps(model))
    np.testing.assert_array_equal(
        restored.predict_proba(CATEGORY_FRAME), model.predict_proba(CATEGORY_FRAME)
    )


@pytest.mark.parametrize(
    ("loader", "module", "name"),
    [
        ("ObjectNode", "this", "Estimator"),
        ("ObjectNode", "sklearn.tree.tests.test_tree", "DecisionTreeClassifier"),
        ("ObjectNode", "sklearn.utils._bunch", "Bunch"),
        ("ObjectNode", "treesmith.runtime.predictor", "Predictor"),
        ("FunctionNode", "builtins", "print"),
        ("FunctionNode", "numpy", "load"),
        ("TypeNode", "xgboost.core", "Booster"),
        ("ConstructorFromReduceNode", "xgboost.core", "Booster"),
        ("NdArrayNode", "numpy", "memmap"),
        ("MethodNode", "sklearn.tree._classes", "DecisionTreeClassifier"),
        ("OperatorFuncNode", "operator", "methodcaller"),
    ],
)
def test_other_types_are_refused_by_name(loader, module, name):
    node = {"__loader__": loader, "__module__": module, "__class__": name}
    content = edit_schema(
        skops.io.dumps(fit_estimator("forest")),
        lambda schema: schema["content"]["content"].update(max_depth=node),
    )
    was_imported = module in sys.modules
    with pytest.raises(ModelError, match=re.escape(f"{module}.{name} ({loader})")):
        ts.load(content, trust_pickle=True)
    assert was_imported or module not in sys.modules


def test_other_protocols_are_refused():
    content = edit_schema(skops.io.dumps([]), lambda schema: schema.update(protocol=0))
    with pytest.raises(ModelError, match="protocol 0"):
        ts.load(content)


def test_a_stored_string_is_not_opened_as_a_path(tmp_path):
    path = str(tmp_path / "other.treesmith")
    ts.load(fit_estimator("forest")).save(path)
    for value in (path, pipeline.Pipeline([("model", path)]), FrozenEstimator(path)):
        with pytest.raises(ModelError, match="str"):
            ts.load(skops.io.dumps(value))


def test_a_stored_ensemble_is_validated():
    estimator = skops_reader.read_object(skops.io.dumps(fit_estimator("treesmith")))
    trees = estimator.ensemble_.trees
    object.__setattr__(trees, "signal", np.full_like(trees.signal, 1000))
    with pytest.raises(ModelError, match="damaged"):
        ts.load(skops.io.dumps(estimator))


def test_decompression_is_bounded(monkeypatch):
    monkeypatch.setattr(skops_reader, "BASE_SIZE_LIMIT", 0)
    count = 10**6
    zeros = np.zeros(count, np.int32)
    sparse = scipy.sparse.coo_matrix((zeros, (zeros, zeros)), shape=(1, 1))
    for content in (skops.io.dumps(zeros, compression=zipfile.ZIP_BZIP2), skops.io.dumps(sparse)):
        with pytest.raises(ModelError, match="expands to more than"):
            ts.load(content)
    assert len(skops_reader.read_object(skops.io.dumps(zeros))) == count
    assert skops_reader.read_object(skops.io.dumps(scipy.sparse.eye_array(3).tocsr())).nnz == 3


def test_damaged_archives_raise_only_model_error():
    estimator, generator = fit_estimator("forest"), random.Random(0)
    content = skops.io.dumps(estimator, compression=zipfile.ZIP_DEFLATED)
    for _ in range(60):
        damaged = bytearray(content)
        damaged[generator.randrange(len(content))] ^= 0xFF
        try:
            ensemble = ts.load(damaged)
        except ModelError:
            continue
        assert_same_model(ensemble, ts.load(estimator))


def test_missing_attributes_raise_model_error():
    estimator = FACTORIES["forest"]().fit(FRAME, TARGETS)
    del estimator.estimators_[0].tree_
    with pytest.raises(ModelError, match="tree_"):
        ts.load(skops.io.dumps(estimator))


def test_verify_compares_with_the_stored_estimator(tmp_path, run_command):
    skops.io.dump(fit_estimator("forest"), tmp_path / "model.skops")
    status, output = run_command("verify", tmp_path / "model.skops")
    assert status == 0 and "against scikit-learn" in output
