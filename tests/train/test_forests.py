import joblib
import numpy as np
import pytest
import sklearn.ensemble
import sklearn.tree
from sklearn.datasets import load_digits

from tests.train.samples import compute_mse, make_mixed_frame, make_regression, predict_reference
from treesmith import train


def make_coarse_data(classes):
    """Return data with one bin per distinct value, and weights that break ties."""
    x, y = make_regression(250)
    target = np.digitize(y, [0, 1.5][: classes - 1]) if classes else y
    return x, target, np.random.default_rng(0).uniform(0.5, 2, len(y))


@pytest.mark.parametrize(
    ("criterion", "classes"),
    [("gini", 2), ("gini", 3), ("entropy", 2), ("entropy", 3), ("squared_error", 0)],
)
@pytest.mark.parametrize(
    ("parameter", "peer_parameter", "value"),
    [
        ("max_depth", "max_depth", 3),
        ("min_child_samples", "min_samples_leaf", 15),
        ("num_leaves", "max_leaf_nodes", 7),
        ("min_weight_fraction_leaf", "min_weight_fraction_leaf", 0.1),
        ("ccp_alpha", "ccp_alpha", 0.02),
        ("min_split_gain", "min_impurity_decrease", 0.02),
    ],
)
def test_cart_grows_the_tree_that_scikit_learn_does(
    criterion, classes, parameter, peer_parameter, value
):
    x, y, weight = make_coarse_data(classes)
    name = f"DecisionTree{'Classifier' if classes else 'Regressor'}"
    actual = getattr(train, name)(criterion=criterion, **{parameter: value}).fit(x, y, weight)
    peer = getattr(sklearn.tree, name)(criterion=criterion, **{peer_parameter: value}).fit(
        x, y, weight
    )
    method = "predict_proba" if classes else "predict"
    np.testing.assert_allclose(getattr(actual, method)(x), getattr(peer, method)(x), atol=1e-9)


def test_a_full_tree_solves_exclusive_or():
    x, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["a", "b", "b", "a"]
    tree = train.DecisionTreeClassifier().fit(x, y)
    assert tree.predict(x).tolist() == y and (tree.get_depth(), tree.get_n_leaves()) == (2, 4)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_full_tree_fits_categories_and_missing_values_exactly(classes):
    x, y = make_mixed_frame(500)
    y = y.astype(int) % classes if classes else y
    tree = train.DecisionTreeClassifier() if classes else train.DecisionTreeRegressor()
    assert (tree.fit(x, y).predict(x) == y).all()


def test_a_forest_beats_a_tree_and_its_oob_score_matches_validation():
    data, validation = make_mixed_frame(), make_mixed_frame(seed=1)
    forest = train.RandomForestRegressor(n_estimators=40, oob_score=True).fit(*data)
    assert compute_mse(forest, *validation) < 0.6 * compute_mse(
        train.DecisionTreeRegressor().fit(*data), *validation
    )
    assert forest.oob_score_ == pytest.approx(forest.score(*validation), abs=0.04)
    assert (
        forest.predict(validation[0]).tolist() == predict_reference(forest, validation[0]).tolist()
    )


def test_drawing_features_varies_the_trees():
    def collect_root_features(features):
        forest = train.RandomForestRegressor(n_estimators=30, max_depth=1, max_features=features)
        return set(forest.fit(*make_regression()).ensemble_.trees.signal)

    assert len(collect_root_features(None)) == 1 and len(collect_root_features(1)) == 5


def test_any_number_of_threads_gives_the_same_forest(monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 8)
    x, y = make_mixed_frame(500)

    def fit_forest(**settings):
        forest = train.RandomForestRegressor(n_estimators=20, oob_score=True, **settings).fit(x, y)
        return forest.ensemble_.compute_digest(), forest.oob_score_

    assert fit_forest(n_jobs=1) == fit_forest(n_jobs=3) != fit_forest(random_state=1)


@pytest.mark.parametrize("name", ["RandomForestClassifier", "AdaBoostClassifier"])
def test_digits_are_learned_as_well_as_by_scikit_learn(name):
    x, y = load_digits(return_X_y=True)
    actual, expected = (
        getattr(library_module, name)(random_state=0).fit(x[::2], y[::2]).score(x[1::2], y[1::2])
        for library_module in (train, sklearn.ensemble)
    )
    assert actual > expected - 0.015


@pytest.mark.parametrize("classes", [2, 3])
def test_adaboost_votes_as_scikit_learn_does(classes):
    data = make_coarse_data(classes)
    actual, expected = (
        library_module.AdaBoostClassifier(n_estimators=15).fit(*data)
        for library_module in (train, sklearn.ensemble)
    )
    np.testing.assert_allclose(actual.estimator_weights_, expected.estimator_weights_)
    assert (actual.predict(data[0]) == expected.predict(data[0])).all()
