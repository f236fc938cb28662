"""SHAP values are those of the model's own library, or of the shap package for scikit-learn."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
import xgboost
from sklearn import ensemble, tree

import treesmith as ts
from tests.compiler.native.shap.brute_force import compute_by_enumeration
from tests.support.boosters import make_target, make_training_rows

X, SCORE = make_training_rows(missing=np.nan, categories=True)
FULL = make_training_rows()[0]
QUIET = {"verbose": False, "allow_writing_files": False, "thread_count": 1}


def assert_matches(model, x, expected, tolerance=1e-12, adds_up=True):
    predictor = ts.compile(model, explain=True, cache=False)
    values, raw = predictor.explain(x), predictor.predict_raw(x)
    slack = tolerance * np.abs(expected).max()
    np.testing.assert_allclose(values, expected.reshape(values.shape), rtol=0, atol=slack)
    np.testing.assert_allclose(predictor.explain(x[:1]), values[:1], rtol=0, atol=slack)
    if adds_up:
        np.testing.assert_allclose(values.sum(axis=-1), raw, rtol=0, atol=slack)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("real", {"max_depth": 9}),
        ("real", {"objective": "reg:absoluteerror"}),
        ("real", {"booster": "dart", "rate_drop": 0.4}),
        ("real", {"num_parallel_tree": 3, "subsample": 0.6}),
        ("real", {"tree_method": "approx", "gamma": 5, "grow_policy": "lossguide"}),
        ("positive", {"objective": "count:poisson"}),
        ("binary", {"objective": "binary:logistic"}),
        ("classes", {"objective": "multi:softprob", "num_class": 3}),
        ("several", {}),
    ],
)
def test_xgboost(kind, settings):
    types = {"feature_types": ["q", "q", "c", "c"], "enable_categorical": True}
    data = xgboost.DMatrix(X, make_target(kind, SCORE), **types)
    model = xgboost.train({"nthread": 1, **settings}, data, 12)
    assert_matches(model, X, model.predict(data, pred_contribs=True), 2e-6)


def test_xgboost_vector_leaves():
    data = xgboost.DMatrix(X, make_target("several", SCORE))
    model = xgboost.train({"nthread": 1, "multi_strategy": "multi_output_tree"}, data, 6)
    assert_matches(model, X, model.predict(data, pred_contribs=True), 2e-6)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("real", {"min_data_in_leaf": 2, "num_leaves": 80}),
        ("real", {"zero_as_missing": True}),
        ("real", {"boosting": "dart", "drop_rate": 0.5}),
        ("real", {"data_sample_strategy": "goss", "learning_rate": 0.5}),
        ("real", {"bagging_fraction": 0.5, "bagging_freq": 1}),
        ("real", {"boosting": "rf", "bagging_fraction": 0.5, "bagging_freq": 1}),
        ("real", {"min_data_in_leaf": 1000}),
        ("binary", {"objective": "binary"}),
        ("classes", {"objective": "multiclass", "num_class": 3}),
    ],
)
def test_lightgbm(kind, settings):
    settings = {"verbose": -1, "num_threads": 1, "min_data_per_group": 5, **settings}
    weight = np.arange(len(X)) % 3 + 1
    data = lightgbm.Dataset(X, make_target(kind, SCORE), weight=weight, categorical_feature=[2, 3])
    model = lightgbm.train(settings, data, 12)
    assert_matches(model, X, model.predict(X, pred_contrib=True))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("real", {"depth": 8}),
        ("real", {"depth": 2}),
        ("real", {"one_hot_max_size": 20}),
        ("real", {"grow_policy": "Depthwise", "depth": 2, "one_hot_max_size": 4}),
        ("binary", {"loss_function": "Logloss", "max_ctr_complexity": 3, "one_hot_max_size": 4}),
        ("classes", {"loss_function": "MultiClass"}),
        ("several", {"loss_function": "MultiRMSE", "one_hot_max_size": 20}),
    ],
)
def test_catboost(kind, settings):
    x = pd.DataFrame(X, columns=list("abcd")).fillna({"c": -1, "d": -1})
    x = x.astype({"c": int, "d": int}).astype({"c": str}).assign(e=np.arange(len(x)) % 7)
    data = catboost.Pool(
        x, make_target(kind, SCORE + x["e"] * x["d"] % 3), cat_features=list("cde")
    )
    model = catboost.CatBoost({"iterations": 25, "max_ctr_complexity": 2, **QUIET, **settings})
    model.fit(data)
    if kind == "real":
        model.set_scale_and_bias(1, [4.0])
    expected = model.get_feature_importance(data, type="ShapValues", thread_count=1)
    assert_matches(model, x, expected)


@pytest.mark.parametrize("policy", ["Depthwise", "Lossguide"])
def test_catboost_lopsided_trees_against_the_definition(policy):
    """CatBoost's own values for these do not add up to its prediction."""
    model = catboost.CatBoost({"iterations": 8, "grow_policy": policy, **QUIET}).fit(X, SCORE)
    assert_matches(model, X, compute_by_enumeration(ts.load(model), X))


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("real", tree.DecisionTreeRegressor()),
        ("classes", tree.DecisionTreeClassifier()),
        ("several", ensemble.RandomForestRegressor(5)),
        ("binary", ensemble.RandomForestClassifier(5, class_weight="balanced")),
        ("classes", ensemble.ExtraTreesClassifier(5)),
        ("real", ensemble.GradientBoostingRegressor(n_estimators=9, subsample=0.7)),
        ("binary", ensemble.GradientBoostingClassifier(n_estimators=9)),
        ("real", ensemble.HistGradientBoostingRegressor(max_iter=9)),
        ("classes", ensemble.HistGradientBoostingClassifier(max_iter=4)),
        ("real", ensemble.IsolationForest(n_estimators=9, max_features=3)),
    ],
    ids=lambda item: item if isinstance(item, str) else type(item).__name__,
)
def test_scikit_learn(kind, model):
    name = type(model).__name__
    x = X if name.startswith(("Hist", "Random", "Decision")) else FULL
    model.set_params(random_state=0).fit(x, make_target(kind, SCORE))
    theirs = shap.TreeExplainer(model)(x)
    values, base = np.atleast_3d(theirs.values), theirs.base_values.reshape(len(x), 1, -1)
    expected = np.concatenate([values, base], axis=1).swapaxes(1, 2)
    expected = expected[:, -1] if kind == "binary" else expected
    assert_matches(model, x, expected, 1e-7, adds_up=name != "IsolationForest")


def test_a_dump_explains_only_with_its_statistics(tmp_path):
    data = xgboost.DMatrix(FULL, SCORE)
    model = xgboost.train({"nthread": 1, "base_score": 0.5}, data, 3)
    options = {"config": model.save_config()}
    model.dump_model(tmp_path / "bare.txt")
    with pytest.raises(ts.TreesmithError, match="dump made with statistics"):
        ts.compile(tmp_path / "bare.txt", explain=True, **options)
    model.dump_model(tmp_path / "full.txt", with_stats=True)
    expected = model.predict(data, pred_contribs=True)
    assert_matches(ts.load(tmp_path / "full.txt", **options), FULL, expected, 2e-6)
