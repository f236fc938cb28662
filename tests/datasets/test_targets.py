import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.utils.class_weight import compute_sample_weight

import treesmith as ts
from treesmith.datasets.targets import read_targets
from treesmith.datasets.weights import apply_class_weight


@pytest.mark.parametrize(
    "y",
    [
        [1, 0, 1],
        np.array([[1.0], [0.0], [1.0]]),
        ["TRUE", " false", "1.0"],
        pd.DataFrame({"y": [True, False, True]}),
        pd.Series(pd.Categorical([1, 0, 1], [7, 1, 0])),
        pl.Series(["1", "0", "1"]),
    ],
)
def test_labels_in_any_form(y):
    assert read_targets(y, 3, (0, 1)).values.tolist() == [1, 0, 1]


@pytest.mark.parametrize(
    ("y", "classes", "message"),
    [
        (["no", "maybe"], ("no", "yes"), "row 1 .*'maybe' is not one"),
        (["07", "7.0"], ("07", "7"), "'7.0' is not one"),
        ([0, None], (0, 1), "missing"),
        ([0.5, np.inf], None, "infinite"),
        (["a", "b"], None, "must hold numbers"),
        ([0, 1, 1], (0, 1), "3 values for 2 rows"),
        ("target", (0, 1), "one value per row"),
    ],
)
def test_invalid_targets_are_rejected(y, classes, message):
    with pytest.raises(ts.TreesmithError, match=message):
        read_targets(y, 2, classes)


@pytest.mark.parametrize("class_weight", ["balanced", {"b": 3}])
def test_class_weights_match_scikit_learn(class_weight):
    indices, classes = np.array([0, 0, 0, 1, 2, 2]), ["a", "b", "c"]
    expected = compute_sample_weight(class_weight, np.array(classes)[indices])
    np.testing.assert_allclose(apply_class_weight(class_weight, indices, classes, None), expected)
