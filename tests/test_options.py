"""Load options are validated before use, and rename but never reorder."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from sklearn.tree import DecisionTreeClassifier

import treesmith as ts

NAMES = [f"column {index:02}" for index in range(14)]
FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 14)), columns=NAMES)


def train_booster(features):
    return lightgbm.train({"verbose": -1}, lightgbm.Dataset(features, FRAME[NAMES[6]]), 5)


def fit_classifier(classes):
    return DecisionTreeClassifier(max_depth=2).fit(FRAME, np.resize(classes, len(FRAME)))


@pytest.mark.parametrize("container", [pl.Series, pd.Series, pd.Index, np.array, iter])
def test_the_cache_key_covers_every_feature_name(tmp_path, container):
    booster = train_booster(FRAME.to_numpy())
    booster.save_model(path := tmp_path / "model.txt")
    for names in NAMES, [*NAMES[:6], NAMES[7], NAMES[6], *NAMES[8:]]:
        predictor = ts.compile(path, feature_names=container(names))
        assert_array_equal(predictor.predict(FRAME), booster.predict(FRAME[names].to_numpy()))


@pytest.mark.parametrize(
    "names", [NAMES[::-1], [name.upper() for name in NAMES[::-1]], ["new", *NAMES[:-1]]]
)
def test_feature_names_cannot_reorder_stored_names(names):
    with pytest.raises(ts.TreesmithError, match=r"feature_names has .* but the model stores it at"):
        ts.load(train_booster(FRAME), feature_names=names)


def test_feature_names_can_rename_stored_names():
    names = ["new", *NAMES[1:]]
    features = ts.load(train_booster(FRAME), feature_names=names).inputs.features
    assert [feature.name for feature in features] == names


@pytest.mark.parametrize(
    ("stored", "classes"),
    [
        (["no", "yes"], ["yes", "no"]),
        (["no", "yes"], ["Yes", "other"]),
        ([0, 1], ["1", "0"]),
        ([0.0, 1.0], [1, 0]),
        ([False, True], ["True", "False"]),
        ([1, 2, 3], [0, 1, 2]),
    ],
)
def test_classes_cannot_reorder_stored_classes(stored, classes):
    with pytest.raises(ts.TreesmithError, match=r"classes has .* but the model stores it at"):
        ts.load(fit_classifier(stored), classes=classes)


@pytest.mark.parametrize(
    ("stored", "classes"), [([0, 1, 2], (1, 2, 3)), ([0, 1], ("stay", "leave")), ([3, 5], (3, 5))]
)
def test_classes_can_rename_stored_classes(stored, classes):
    assert ts.load(fit_classifier(stored), classes=classes).label.classes == classes
