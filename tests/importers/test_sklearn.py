import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import ensemble as se
from sklearn.base import clone, is_classifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

import treesmith as ts
from tests.support.oracle_assertions import assert_matches, assert_near
from treesmith.errors import DataError, ModelError

ROWS = 300


def make_table(missing=False, seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(ROWS, 4))
    score = x[:, 0] + x[:, 1] * x[:, 2]
    if missing:
        gaps = random.random((ROWS, 2)) < 0.2
        x[:, :2][gaps], score = np.nan, score + gaps @ [4, -4]
    return x, (score.argsort().argsort() + 0.5) / ROWS


def fit_model(model, x, fraction, classes=2):
    model = clone(model).set_params(random_state=0)
    labels = np.array(["no", "yes", "maybe"])[(fraction * classes).astype(int)]
    return model.fit(x, labels if is_classifier(model) else fraction)


def assert_agrees(model, x=None):
    """Compare raw scores, predictions, labels and leaves, on boundary inputs and on `x`."""
    predictor, probes = assert_matches(model)
    for rows in [probes] if x is None else [probes, x]:
        if is_classifier(model):
            shares = model.predict_proba(rows)
            assert_near(predictor.predict(rows), shares[:, 1] if shares.shape[1] == 2 else shares)
            assert predictor.predict_label(rows).tolist() == model.predict(rows).tolist()
        else:
            assert_near(predictor.predict(rows), model.predict(rows))
        if hasattr(model, "apply"):
            leaves = model.apply(rows).reshape(len(rows), -1)
            np.testing.assert_array_equal(predictor.predict_leaves(rows), leaves)
    return predictor


ACCEPT_MISSING = [
    DecisionTreeClassifier(),
    DecisionTreeRegressor(),
    ExtraTreeClassifier(),
    ExtraTreeRegressor(max_leaf_nodes=20),
    se.RandomForestClassifier(6, min_samples_leaf=3, class_weight="balanced"),
    se.RandomForestRegressor(6),
    se.ExtraTreesClassifier(6),
    se.ExtraTreesRegressor(6, max_depth=5),
    se.BaggingClassifier(n_estimators=6, max_features=0.75, bootstrap_features=True),
    se.BaggingRegressor(ExtraTreeRegressor(), 6, max_features=2),
    se.HistGradientBoostingClassifier(max_iter=5),
    se.HistGradientBoostingRegressor(max_iter=5),
    se.HistGradientBoostingRegressor("poisson", max_iter=5),
    se.HistGradientBoostingRegressor("gamma", max_iter=5),
    se.HistGradientBoostingRegressor("quantile", quantile=0.3, max_iter=5),
]
BOOSTED = [
    se.GradientBoostingClassifier(n_estimators=5),
    se.GradientBoostingClassifier(n_estimators=5, init="zero"),
    se.GradientBoostingRegressor(n_estimators=5, learning_rate=0.3),
    se.GradientBoostingRegressor(loss="huber", n_estimators=5, subsample=0.5),
    se.GradientBoostingRegressor(loss="quantile", n_estimators=5),
    se.AdaBoostClassifier(n_estimators=12, learning_rate=0.7),
    se.AdaBoostClassifier(DecisionTreeClassifier(), n_estimators=12),
    se.AdaBoostRegressor(n_estimators=12),
]


def get_name(value):
    return type(value).__name__ if hasattr(value, "fit") else None


def with_class_counts(models):
    return [(item, count) for item in models for count in ((2, 3) if is_classifier(item) else (2,))]


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize(("model", "classes"), with_class_counts(ACCEPT_MISSING), ids=get_name)
def test_estimators_that_accept_missing_values(model, classes, missing):
    predictor = assert_agrees(fit_model(model, *make_table(missing), classes))
    assert predictor.signature.inputs.accepts_missing


@pytest.mark.parametrize(("model", "classes"), with_class_counts(BOOSTED), ids=get_name)
def test_estimators_that_reject_missing_values(model, classes):
    predictor = assert_agrees(fit_model(model, *make_table(), classes))
    with pytest.raises(DataError, match="missing"):
        predictor.predict([np.nan, 0, 0, 0])


def test_exponential_loss():
    assert_agrees(
        fit_model(se.GradientBoostingClassifier(loss="exponential", n_estimators=5), *make_table())
    )


@pytest.mark.parametrize(
    ("model", "classes"),
    with_class_counts([*BOOSTED[1:3], *BOOSTED[5::2], *ACCEPT_MISSING[10:13:2]]),
    ids=get_name,
)
def test_rounds_give_the_staged_prediction(model, classes):
    predictor, _ = assert_matches(fit_model(model, *make_table(), classes), rounds=3)
    assert predictor.signature.origin.rounds == 3


@pytest.mark.parametrize("kind", [se.GradientBoostingRegressor, se.HistGradientBoostingRegressor])
def test_early_stopping(kind):
    model = kind(learning_rate=1, n_iter_no_change=2)
    if kind is se.HistGradientBoostingRegressor:
        model.set_params(early_stopping=True)
    assert assert_agrees(fit_model(model, *make_table())).signature.trees < 100


@pytest.mark.parametrize(
    "settings",
    [{}, {"max_features": 2, "contamination": 0.2}, {"max_samples": 1}, {"max_samples": 2}],
)
def test_isolation_forest(settings):
    model = se.IsolationForest(n_estimators=10, random_state=0, **settings).fit(make_table(True)[0])
    predictor, rows = assert_matches(model)
    assert_near(predictor.predict(rows), model.score_samples(rows))
    np.testing.assert_array_equal(predictor.predict_label(rows), model.predict(rows))


def test_several_regression_targets():
    x, fraction = make_table()
    assert_agrees(
        se.RandomForestRegressor(4).fit(x, np.column_stack([fraction, fraction**2, -fraction]))
    )


def test_a_single_class_and_a_single_leaf():
    assert_agrees(se.RandomForestClassifier(3).fit(make_table()[0], ["only"] * ROWS))


def test_a_forests_nan_direction_is_kept_without_nan_in_training():
    model = fit_model(se.RandomForestRegressor(10), *make_table())
    assert 0 < ts.load(model).trees.missing_left.mean() < 1
    assert_agrees(model, make_table(missing=True)[0])


def test_float64_thresholds_are_not_rounded_to_nearest():
    low = np.float32(2**24 + 2)  # Half way to its neighbour rounds up to that neighbour.
    x = np.array([[low], [np.nextafter(low, np.inf)]])
    model = DecisionTreeRegressor().fit(x, [0, 1])
    assert np.float32(model.tree_.threshold[0]) == x[1, 0]
    assert ts.compile(model).predict(x).tolist() == [0, 1]


def test_histogram_thresholds_stay_float64():
    x = np.repeat([[1.0], [1 + 1e-12]], 30, axis=0)
    model = se.HistGradientBoostingRegressor(max_iter=2).fit(x, np.arange(60))
    assert len(set(assert_agrees(model, x).predict(x))) == 2


@pytest.mark.parametrize("model", [DecisionTreeRegressor(), ACCEPT_MISSING[11]], ids=get_name)
def test_infinite_thresholds_split_off_missing_values(model):
    x = np.repeat([[0.0], [1.0], [np.nan]], 30, axis=0)
    model = fit_model(model, x, np.isnan(x[:, 0]) * 1.0)
    assert np.isinf(ts.load(model).trees.threshold).any()
    assert_agrees(model, x)


def test_a_tied_binary_forest_gives_the_first_class():
    x, fraction = make_table()
    model = fit_model(se.RandomForestClassifier(2), x, fraction)
    assert (model.predict_proba(x)[:, 1] == 0.5).any()
    assert_agrees(model, x)


def test_bagged_trees_that_missed_a_class():
    x, fraction = make_table()
    model = fit_model(se.BaggingClassifier(n_estimators=10, max_samples=2), x, fraction, 3)
    assert_agrees(model, x)


def make_categorical_table(seed=0):
    """Build a frame. Seeds after the first add unseen categories."""
    random = np.random.default_rng(seed)
    x, fraction = make_table(True, seed)
    town, code = (random.integers(size + 2 * seed, size=ROWS) for size in (40, 6))
    frame = pd.DataFrame({"a": x[:, 0], "town": [f"town {item}" for item in town], "b": x[:, 1]})
    frame["code"] = np.array([-3, 0.1, 7, 2**24 + 1, 500, 0, 2**24, 0.5])[code]
    frame.loc[::11, ["town", "code"]] = np.nan
    return frame, (fraction + town % 2 + code % 2 + frame.town.isna()).to_numpy() / 4


CATEGORICAL = [
    se.HistGradientBoostingRegressor(max_iter=6, min_samples_leaf=3),
    se.HistGradientBoostingClassifier(max_iter=6, min_samples_leaf=3),
    DecisionTreeRegressor(),
    ExtraTreeClassifier(),
    se.RandomForestClassifier(4),
    se.ExtraTreesRegressor(4),
]


@pytest.mark.parametrize("model", CATEGORICAL, ids=get_name)
@pytest.mark.parametrize("columns", [["a", "town", "b", "code"], ["a", "town"]], ids=len)
def test_categories_in_frames_with_nan_and_unseen_values(model, columns):
    x, fraction = make_categorical_table()
    model = clone(model).set_params(categorical_features=columns[1::2])
    model = fit_model(model, x[columns], fraction)
    assert ts.load(model).is_set_split.any()
    assert_agrees(model, make_categorical_table(1)[0][columns])


@pytest.mark.parametrize("model", CATEGORICAL[::2], ids=get_name)
def test_an_array_carries_numeric_categories_by_value(model):
    x, fraction = make_categorical_table()
    model = clone(model).set_params(categorical_features=[2])
    model = fit_model(model, x.drop(columns="town").to_numpy(), fraction)
    assert_agrees(model, make_categorical_table(1)[0].drop(columns="town").to_numpy())


def test_bagged_trees_each_know_their_own_categories():
    x, fraction = make_categorical_table()
    x = x.drop(columns="town").to_numpy()
    model = se.BaggingRegressor(DecisionTreeRegressor(categorical_features=[2]), 5, max_samples=20)
    assert_agrees(fit_model(model, x, fraction), x)


def test_reordered_frame_categories():
    x, fraction = make_categorical_table()
    x = x.astype({"town": "category", "code": "category"})
    model = fit_model(CATEGORICAL[0], x, fraction)
    for name in ("town", "code"):
        x[name] = x[name].cat.reorder_categories(x[name].cat.categories[::-1])
    np.testing.assert_array_equal(ts.compile(model).predict(x[x.columns[::-1]]), model.predict(x))


def test_absent_sparse_entries_are_zero():
    x, fraction = make_table()
    x = scipy.sparse.csr_array(np.where(np.abs(x) < 0.7, 0, x))
    model = fit_model(se.RandomForestRegressor(4), x, fraction)
    np.testing.assert_array_equal(ts.compile(model).predict(x), model.predict(x))


def test_a_tree_of_two_thousand_levels():
    x = np.arange(2001.0)[:, None]
    model = DecisionTreeRegressor().fit(x, x[:, 0] % 2)
    assert ts.load(model).trees.depths.max() == 2000
    np.testing.assert_array_equal(ts.compile(model).predict(x), x[:, 0] % 2)


def test_cover_and_gain():
    model = fit_model(DecisionTreeRegressor(max_depth=5), *make_table())
    trees = ts.load(model).trees
    assert trees.cover.sum() == ROWS
    gains = np.bincount(trees.signal, trees.gain, 4)
    np.testing.assert_allclose(gains / gains.sum(), model.feature_importances_)


def test_transparent_wrappers_are_unwrapped():
    x, fraction = make_table()
    tree = DecisionTreeRegressor(max_depth=3).fit(x, fraction)
    search = GridSearchCV(DecisionTreeRegressor(), {"max_depth": [1, 2]}, cv=2).fit(x, fraction)
    for model in (FrozenEstimator(tree), search, Pipeline([("a", "passthrough"), ("b", tree)])):
        np.testing.assert_array_equal(ts.compile(model).predict(x), model.predict(x))


class Doubling(DecisionTreeRegressor):
    def predict(self, x, check_input=True):
        return 2 * super().predict(x, check_input)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LinearRegression(), "not a tree model"),
        (se.AdaBoostRegressor(LinearRegression(), n_estimators=2), "made of LinearRegression"),
        (se.AdaBoostRegressor(Doubling(), n_estimators=2), "Doubling replaces"),
        (Doubling(), "Doubling replaces"),
        (se.GradientBoostingRegressor(n_estimators=1, init=LinearRegression()), "init=None"),
    ],
    ids=get_name,
)
def test_errors_name_the_cause(model, message):
    x, fraction = make_table()
    with pytest.raises(ModelError, match=message):
        ts.load(model.fit(x, fraction > 0.5))


def test_other_errors():
    x, fraction = make_table()
    with pytest.raises(ModelError, match="not fitted"):
        ts.load(se.RandomForestRegressor())
    with pytest.raises(ModelError, match="one classifier for each target"):
        ts.load(DecisionTreeClassifier().fit(x, fraction[:, None] > [0.3, 0.6]))
    with pytest.raises(DataError, match="not boosted"):
        ts.load(DecisionTreeRegressor().fit(x, fraction), rounds=1)
    towns = pd.DataFrame({"town": pd.Series(["a", None] * (ROWS // 2), dtype=object)})
    model = se.HistGradientBoostingRegressor(max_iter=1, categorical_features=["town"])
    with pytest.raises(ModelError, match="'town' has the category None"):
        ts.load(model.fit(towns, fraction))
