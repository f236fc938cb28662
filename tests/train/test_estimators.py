import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import treesmith as ts
from tests.train.samples import make_mixed_frame, make_regression
from treesmith import train
from treesmith.train import GradientBoostingClassifier, GradientBoostingRegressor

BOOTSTRAP = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "as in scikit-learn's forests, a bootstrap draws rows and not their weights",
)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [name for name in train.__all__ if "Ranker" not in name])
def test_scikit_learn_estimator_checks(name):
    estimator = getattr(train, name)()
    if "Tree" not in name:
        estimator.set_params(n_estimators=20)
    check_estimator(estimator, expected_failed_checks=BOOTSTRAP if "Forest" in name else None)


def test_grid_search_over_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), GradientBoostingRegressor(num_leaves=4))
    grid = {"gradientboostingregressor__n_estimators": [2, 40]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(*make_regression(600))
    assert search.best_estimator_[-1].n_estimators == 40 and search.best_score_ > 0.6


def test_a_model_survives_pickling_saving_and_compiling(tmp_path):
    x, y = make_mixed_frame()
    model = GradientBoostingClassifier(n_estimators=10).fit(x, np.where(y > 0, "yes", "no"))
    before = pickle.dumps(model)
    probabilities = model.predict_proba(x)
    assert b"ELF" not in pickle.dumps(model)
    assert (pickle.loads(before).predict_proba(x) == probabilities).all()
    ts.load(model).save(tmp_path / "model")
    predictor = ts.compile(tmp_path / "model", cache=False)
    assert (predictor.predict(x) == probabilities[:, 1]).all()
    assert (predictor.predict_label(x) == model.predict(x)).all()


def test_frames_of_any_library_give_one_model_and_are_matched_by_name():
    x, y = make_mixed_frame()
    model = GradientBoostingRegressor(n_estimators=5)
    kinds = x, x.astype({"town": "category"}), pl.from_pandas(x), pl.from_pandas(x).to_arrow()
    assert len({clone(model).fit(frame, y).ensemble_.compute_digest() for frame in kinds}) == 1
    model.fit(x, y)
    assert model.feature_names_in_.tolist() == x.columns.tolist()
    assert (model.predict(x[x.columns[::-1]]) == model.predict(x)).all()
    assert (model.predict(x.assign(town="new")) == model.predict(x.assign(town=None))).all()


def test_a_pandas_category_keeps_its_codes():
    size = pd.Categorical(["S", "L", "M"] * 40, ["XS", "S", "M", "L"])
    tree = train.DecisionTreeRegressor().fit(pd.DataFrame({"size": size}), size.codes)
    assert (tree.predict(size.codes[:, None]) == size.codes).all()


X, Y = make_regression(60)


def make_invalid_column(value):
    return np.where(np.arange(60) == 7, value, Y > 0)


@pytest.mark.parametrize("name", train.__all__)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": make_invalid_column(np.nan)}, r"row 7 .*'y'.*\(nan\)"),
        ({"y": make_invalid_column(np.inf)}, r"row 7 .*'y'.*\(inf\)"),
        ({"y": make_invalid_column(None)}, "row 7"),
        ({"y": Y[1:] > 0}, "59 values for 60 rows"),
        ({"sample_weight": make_invalid_column(-1)}, "row 7.*cannot be negative"),
        ({"sample_weight": make_invalid_column(np.nan)}, r"'sample_weight'.*\(nan\)"),
        ({"X": X[:0], "y": []}, "0 sample"),
        ({"X": np.full((60, 1), "red")}, "pass a data frame"),
        ({"X": pd.DataFrame(X, columns=list("abcda"))}, "two columns are named 'a'"),
        ({"X": pd.DataFrame({"at": pd.to_datetime(Y)})}, "'at' has the type"),
    ],
)
def test_bad_data_is_refused(name, arguments, message):
    group = {"group": [60]} if "Ranker" in name else {}
    with pytest.raises(ts.TreesmithError, match=message):
        getattr(train, name)().fit(**{"X": X, "y": Y > 0} | group | arguments)


@pytest.mark.parametrize("name", [name for name in train.__all__ if "Classifier" in name])
def test_a_single_class_is_refused(name):
    with pytest.raises(ts.TreesmithError, match="only one class, 'cat'"):
        getattr(train, name)().fit(X, ["cat"] * 60)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"num_leafs": 3}, "no parameter 'num_leafs'; did you mean num_leaves"),
        ({"min_samples_leaf": 3}, "did you mean min_child_samples"),
        ({"learning_rate": np.nan}, "learning_rate is nan; it must be a positive number"),
        ({"growth": "deep"}, "one of leafwise, depthwise, oblivious"),
        ({"objective": "logistic"}, "one of squared"),
        ({"objective": "poisson"}, "cannot be negative"),
        ({"objective": lambda y, scores: y}, "a gradient and a hessian"),
        ({"max_bin": 1000}, "from 2 to 255"),
        ({"max_flash": "lots"}, "not a size"),
        ({"categorical_feature": ["town"]}, "'town', which is not a feature"),
        ({"categorical_feature": [0]}, "must hold integers"),
        ({"monotone_constraints": [1]}, "each of 5 features"),
        ({"boosting_type": "ordered"}, "without growth='oblivious'"),
        ({"learning_rate": 1e6}, "diverged"),
        ({"learning_rate": 1.79e308, "n_estimators": 1}, "diverged"),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow")
def test_bad_parameters_are_refused(settings, message):
    with pytest.raises(ts.TreesmithError, match=message):
        GradientBoostingRegressor(**settings).fit(X, Y)
    with pytest.raises(ts.TreesmithError, match=message):
        GradientBoostingRegressor().set_params(**settings).fit(X, Y)


def test_without_the_extra_the_error_says_how_to_install_it():
    program = "import sys; sys.modules['numba'] = None; import treesmith.train"
    failed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'pip install ".[train]"' in failed.stderr


def test_compiling_is_announced_and_then_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    program = "from treesmith.train.binning.mappers import *; x = np.ones(1); "
    program += "NumberMapper(0, x).transform(x)"
    command = [sys.executable, "-c", program]
    first, second = (subprocess.run(command, capture_output=True, check=True) for _ in range(2))
    assert b"compiling the trainer" in first.stderr and not second.stderr
