"""Pickles that release 0.1.0 wrote always open. Never regenerate them.

Each holds training columns, and models by name with what that release predicted for them.
"""

import lzma
import pickle
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone

import treesmith as ts
from treesmith.runtime.library_format import get_host_platform

ESTIMATORS = [
    "boosting_regressor",
    "boosting_binary",
    "boosting_multiclass",
    "ranker",
    "forest_regressor",
    "forest_classifier",
    "tree_regressor",
    "tree_classifier",
    "adaboost",
]

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


@cache
def load_fixture(name):
    path = Path(__file__).with_name("0.1.0") / f"{name}.pickle.xz"
    fixture = pickle.loads(lzma.decompress(path.read_bytes()))
    return pd.DataFrame(fixture["columns"]).astype({"home": "category"}), fixture["models"]


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_predicts_saves_and_refits(name, tmp_path):
    frame, models = load_fixture("estimators")
    stored = models[name]
    estimator = stored["estimator"]
    assert_array_equal(estimator.predict(frame), stored["predictions"])
    if stored["probabilities"] is not None:
        assert_array_equal(estimator.predict_proba(frame), stored["probabilities"])

    ts.load(estimator).save(tmp_path / "model.treesmith")
    assert (
        ts.load(tmp_path / "model.treesmith").compute_digest()
        == estimator.ensemble_.compute_digest()
    )
    refitted = clone(estimator).fit(frame, stored["target"], **stored["fit_options"])
    assert refitted.predict(frame).shape == (len(frame),)


@pytest.mark.skipif(get_host_platform() != "x86_64-linux", reason="it is native code")
@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "catboost"])
def test_a_predictor_predicts_and_explains(name):
    frame, models = load_fixture("predictors")
    stored = models[name]
    predictor = stored["predictor"]
    assert_array_equal(predictor.predict(frame), stored["predictions"])
    assert_array_equal(predictor.predict(frame.iloc[0].to_dict()), stored["predictions"][:1])
    if stored["shap"] is not None:
        assert_array_equal(predictor.explain(frame[:3]), stored["shap"])
