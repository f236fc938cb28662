from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy import sparse
from sklearn import metrics
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import treesmith as ts
from treesmith.evaluate import importance, permutation_importance
from treesmith.evaluate.importances import methods
from treesmith.model.attribution import get_input_features


def index_by_name(result):
    return {name: (mean, deviation) for name, mean, deviation in result.ranked()}


def compute_expected_losses(model, x, y, scoring, groups, **options):
    scorer, order = metrics.get_scorer(scoring), np.random.default_rng(0).permutation(len(x))
    frames = [x.assign(**{name: x[name].array[order] for name in group}) for group in groups]
    return [scorer(model, x, y, **options) - scorer(model, frame, y, **options) for frame in frames]


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc", "accuracy", "balanced_accuracy"])
def test_permutation_matches_shuffling_the_source_frame(loans, scoring):
    options = {"sample_weight": np.linspace(0, 2, len(loans.y))}
    result = permutation_importance(
        loans.model, loans.x, loans.y, scoring=scoring, groups=[["income", "twin"]], **options
    )
    assert result.names == ("income + twin", "home", "noise", "flat")
    groups = [name.split(" + ") for name in result.names]
    expected = compute_expected_losses(loans.model, loans.x, loans.y, scoring, groups, **options)
    np.testing.assert_allclose(result.importances[:, 0], expected, atol=1e-12)


def test_hashed_categories_and_their_combinations(loans):
    x, y = loans.x.assign(shop=(loans.x["twin"] * 2).round().astype(str)), loans.y
    model = catboost.CatBoostClassifier(
        20, cat_features=["home", "shop"], verbose=False, allow_writing_files=False, thread_count=1
    ).fit(x, y)
    expected = compute_expected_losses(model, x, y, "neg_log_loss", [[name] for name in x])
    np.testing.assert_allclose(importance(model, x, y).importances[:, 0], expected, atol=1e-12)
    splits = importance(model, method="splits").importances.sum()
    assert splits == pytest.approx(len(ts.load(model).trees.signal))
    with pytest.raises(ts.TreesmithError, match="no gains"):
        importance(model, method="gain")


def test_permutation_is_not_biased_by_cardinality(loans):
    ranks = index_by_name(importance(loans.model, loans.x, loans.y))
    assert abs(ranks["noise"][0]) < 2 * ranks["noise"][1]
    assert ranks["home"][0] > 4 * ranks["home"][1]
    assert ranks["flat"] == (0, 0)
    splits = index_by_name(importance(loans.model, method="splits"))
    assert splits["noise"][0] > splits["home"][0]


def test_noise_is_usually_within_two_deviations_of_zero():
    random = np.random.default_rng(0)
    x = random.normal(size=(600, 61))
    y = x[:, 0] + random.normal(size=600)
    model = RandomForestRegressor(10, max_features=0.3, random_state=0).fit(x[:300], y[:300])
    result = permutation_importance(model, x[300:], y[300:], n_repeats=30)
    is_within = np.abs(result.importances_mean) < 2 * result.importances_std
    assert not is_within[0] and is_within[1:].mean() >= 0.85


def test_correlated_features_are_grouped(loans):
    x = loans.x.assign(twin=loans.x["twin"].mask(loans.x["noise"] > 2))
    separate, grouped = (
        index_by_name(importance(loans.model, x, loans.y, groups=g)) for g in (None, 0.9)
    )
    assert set(grouped) == {"income + twin", "home", "noise", "flat"}
    assert grouped["income + twin"][0] > separate["income"][0] + separate["twin"][0]


def test_gain_and_splits_match_the_source_libraries(loans):
    for method, importance_type in ("gain", "gain"), ("splits", "split"):
        expected = loans.model.booster_.feature_importance(importance_type)
        actual = importance(loans.model, method=method).importances_mean
        np.testing.assert_allclose(actual, expected, rtol=1e-4)
    model = xgboost.XGBClassifier(n_estimators=5, enable_categorical=True)
    expected = model.fit(loans.x, loans.y == "bad").get_booster().get_score("", "total_gain")
    actual = index_by_name(importance(model, method="gain"))
    assert {name: actual[name][0] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_mean_absolute_shap(loans, monkeypatch):
    monkeypatch.setattr(methods, "SHAP_CHUNK_CELLS", 1000)
    values = loans.model.predict(loans.x, pred_contrib=True)
    values[:, 0] += values[:, 4]
    result = importance(loans.model, loans.x, method="shap", groups={"pay": ["twin", 0]})
    assert result.names[0] == "pay"
    np.testing.assert_allclose(result.importances_mean, np.abs(values[:, :4]).mean(axis=0))


def test_every_form_of_model_and_rows_agrees(tmp_path):
    random = np.random.default_rng(0)
    x = random.poisson(0.5, (300, 4)).astype(np.float32)
    y = np.minimum(x[:, 0] + x[:, 1], 2).astype(int)
    model = RandomForestClassifier(5, random_state=0).fit(x, y)
    predictor = ts.compile(model, tmp_path / "model.so")
    expected = importance(model, x, y).importances
    for source, rows in (predictor, sparse.csr_array(x)), (tmp_path / "model.so", x.tolist()):
        np.testing.assert_array_equal(importance(source, rows, y).importances, expected)


def test_offsets_stay_with_their_rows():
    random = np.random.default_rng(0)
    x, offset = random.integers(2, size=(500, 2)), random.normal(size=500)
    y = random.poisson(np.exp(x[:, 0] / 2 + offset))
    model = lightgbm.LGBMRegressor(n_estimators=5, objective="poisson", verbose=-1)
    means = np.exp(model.fit(x, y, init_score=offset).predict(x, raw_score=True) + offset)
    result = importance(model, x, y, offset=offset, scoring="poisson_deviance")
    assert result.baseline == pytest.approx(metrics.mean_poisson_deviance(y, means))
    x[:, 0] = x[np.random.default_rng(0).permutation(500), 0]
    shuffled = metrics.mean_poisson_deviance(y, np.exp(model.predict(x, raw_score=True) + offset))
    assert result.importances[0, 0] == pytest.approx(shuffled - result.baseline)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": None}, "needs rows"),
        ({"y": None}, "y is missing"),
        ({"method": "weight"}, "choose permutation"),
        ({"n_repeats": 0}, "n_repeats"),
        ({"threads": 0}, "threads"),
        ({"groups": [["income"], ["income", "twin"]]}, "twice"),
        ({"groups": [["salary"]]}, "no feature"),
        ({"groups": ["income", "twin"]}, "list of features"),
        ({"groups": 1.5}, "correlation"),
        ({"repeats": 3}, "no option"),
        ({"y": ["bad"] * 1000, "scoring": "roc_auc"}, "class is absent"),
    ],
)
def test_invalid_arguments_are_rejected(loans, options, message):
    with pytest.raises(ts.TreesmithError, match=message):
        importance(loans.model, **{"x": loans.x, "y": loans.y} | options)


def test_empty_input_and_ranker_without_metric_are_rejected(loans):
    with pytest.raises(ts.TreesmithError, match="no rows"):
        importance(loans.model, loans.x[:0], loans.y[:0])
    grades = (loans.y == "good").astype(int)
    ranker = lightgbm.LGBMRanker(n_estimators=2, verbose=-1).fit(loans.x, grades, group=[500, 500])
    with pytest.raises(ts.TreesmithError, match="do not estimate y"):
        importance(ranker, loans.x, grades)


def test_splits_and_shap_attribute_combinations_to_the_same_features():
    """`amount` is left only inside combinations: it changes predictions but gets no credit."""
    random = np.random.default_rng(0)
    x = pd.DataFrame({"amount": random.normal(size=1500), "shop": random.integers(12, size=1500)})
    y = (x["amount"] > 0) ^ (x["shop"] % 3 == 0)
    options = {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    model = catboost.CatBoostClassifier(10, depth=3, cat_features=["shop"], **options)
    ensemble = ts.load(model.set_params(max_ctr_complexity=2).fit(x, y.astype(int)))
    combination = next(
        index
        for index, signal in enumerate(ensemble.signals)
        if get_input_features(ensemble, signal) == (0, 1)
    )
    signals = np.full_like(ensemble.trees.signal, combination)
    trees = replace(ensemble.trees, signal=signals, gain=np.full(len(signals), 2.0))
    ensemble = replace(ensemble, trees=trees)
    assert importance(ensemble, method="splits").importances_mean.tolist() == [0, len(signals)]
    assert importance(ensemble, method="gain").importances_mean.tolist() == [0, 2 * len(signals)]
    shap_amount, shap_shop = importance(ensemble, x, method="shap").importances_mean
    assert shap_amount == 0 < shap_shop
    assert importance(ensemble, x, y).importances[0].any()


def test_a_quantile_model_has_no_default_metric(loans):
    model = lightgbm.LGBMRegressor(n_estimators=2, objective="quantile", verbose=-1)
    with pytest.raises(ts.TreesmithError, match="do not estimate y"):
        importance(model.fit(loans.x, loans.x["income"]), loans.x, loans.x["income"])
