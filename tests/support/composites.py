"""Small fitted models and data for the tests of composites, and their comparison."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble

import treesmith as ts
from treesmith.model import reference
from treesmith.model.boundary_inputs import generate_boundary_inputs
from treesmith.model.serialization import serialize_record

ROW_COUNT = 300
_random = np.random.default_rng(0)
FRAME = pd.DataFrame(_random.normal(size=(ROW_COUNT, 4)), columns=["a", "b", "c", "d"])
_score = (FRAME["a"] + FRAME["b"] ** 2).to_numpy() + _random.normal(size=ROW_COUNT)
TARGETS = {
    "number": _score,
    "positive": np.exp(_score / 3),
    "numbers": np.column_stack([_score, -FRAME["c"]]),
    "binary": (_score > 1).astype(int),
    "multiclass": np.digitize(_score, [0, 1.5]),
    "labels": np.column_stack([_score > 1, FRAME["c"] > 0]).astype(int),
}


def create_model(library, is_classifier=True, **parameters):
    kind = "Classifier" if is_classifier else "Regressor"
    module, prefix, defaults = {
        "xgboost": (xgboost, "XGB", {"n_estimators": 6, "n_jobs": 1}),
        "lightgbm": (lightgbm, "LGBM", {"n_estimators": 6, "n_jobs": 1, "verbose": -1}),
        "catboost": (
            catboost,
            "CatBoost",
            {"n_estimators": 6, "thread_count": 1, "verbose": 0, "allow_writing_files": False},
        ),
        "forest": (ensemble, "RandomForest", {"n_estimators": 5, "random_state": 0}),
        "histogram": (ensemble, "HistGradientBoosting", {"max_iter": 6}),
    }[library]
    return getattr(module, prefix + kind)(**{"max_depth": 3} | defaults | parameters)


def create_members(*libraries, is_classifier=True):
    return [(library, create_model(library, is_classifier)) for library in libraries]


def load_saved(source, **options):
    """Load a model by way of the saved format."""
    return ts.load(serialize_record(ts.load(source, **options)))


def generate_rows(model):
    """Return training rows, which reach the calibrators' knots, and rows on thresholds."""
    boundary_rows = generate_boundary_inputs(model, 300)
    boundary_rows = np.where(np.abs(boundary_rows) < 1e9, boundary_rows, 0.25)
    return np.concatenate([FRAME.to_numpy(), boundary_rows])


def measure_ulps(actual, expected):
    expected = np.reshape(expected, actual.shape)
    assert actual.dtype == expected.dtype
    return (np.abs(actual - expected) / np.spacing(np.abs(expected))).max()


def predict_labels(model, rows):
    indices = reference.predict_class_index(model, rows)
    return np.squeeze(np.array(model.label.classes or range(model.class_count))[indices])
