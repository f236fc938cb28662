"""Explanations and importances of a pipeline, against its bare model on the transformed matrix."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import treesmith as ts
from tests.support.whole_models import DEFAULTED, LOANS, fit_whole_model
from treesmith.evaluate import explain, importance


def group_derived_columns(pipeline):
    """Return the indices of the transformed columns that derive from each raw column."""
    names = pipeline[:-1].get_feature_names_out()
    return {raw: [index for index, name in enumerate(names) if raw in name] for raw in LOANS}


def sum_groups(values, groups):
    return np.stack([values[..., indices].sum(axis=-1) for indices in groups.values()], axis=-1)


@pytest.mark.parametrize("name", ["xgboost", "sparse", "lightgbm", "catboost", "forest"])
def test_shap_values_are_sums_over_derived_columns(name):
    pipeline = fit_whole_model(name)
    bare = explain(pipeline[-1], pipeline[:-1].transform(LOANS))
    folded, expected = (
        explain(pipeline, LOANS),
        sum_groups(bare.values, group_derived_columns(pipeline)),
    )
    assert folded.features == tuple(LOANS)
    np.testing.assert_allclose(folded.values, expected, atol=1e-6)
    np.testing.assert_allclose(folded.expected, bare.expected, atol=1e-6)
    result = importance(pipeline, LOANS, method="shap")
    np.testing.assert_allclose(result.importances_mean, np.abs(expected).mean(axis=0)[0], atol=1e-6)


@pytest.mark.parametrize("method", ["gain", "splits"])
def test_split_importances_are_sums_over_derived_columns(method):
    pipeline = fit_whole_model("lightgbm")
    bare = importance(pipeline[-1], method=method).importances_mean
    expected = sum_groups(bare, group_derived_columns(pipeline))
    np.testing.assert_allclose(importance(pipeline, method=method).importances_mean, expected)


def test_permutation_shuffles_derived_columns_together():
    pipeline = fit_whole_model("lightgbm")
    groups = {raw: indices for raw, indices in group_derived_columns(pipeline).items() if indices}
    bare = importance(pipeline[-1], pipeline[:-1].transform(LOANS), DEFAULTED, groups=groups)
    folded = importance(pipeline, LOANS, DEFAULTED)
    expected = {"note": 0} | {name: mean for name, mean, _ in bare.ranked()}
    assert {name: mean for name, mean, _ in folded.ranked()} == pytest.approx(expected)


def test_permutation_scores_calibrated_predictions():
    model = fit_whole_model("isotonic")
    expected = log_loss(DEFAULTED, model.predict_proba(LOANS))
    assert importance(model, LOANS, DEFAULTED, n_repeats=1).baseline == pytest.approx(expected)


@pytest.mark.parametrize("as_frame", [False, True])
def test_reasons_hold_raw_values(as_frame):
    predictor = ts.compile(fit_whole_model("xgboost"), explain=True)
    for home in "rent", "boat", None:
        record = {"income": 1234.5, "age": np.nan, "home": home}
        (reasons,) = explain(predictor, pd.DataFrame([record]) if as_frame else record).reasons(4)
        values = {reason.feature: reason.value for reason in reasons if reason.shap}
        assert values == record | {"age": None}


def test_a_calibrated_model_explains_the_mean_margin_of_its_folds():
    model = fit_whole_model("calibrated")
    explained = explain(model, LOANS)
    folds = [fold.estimator for fold in model.estimator_.calibrated_classifiers_]
    expected = np.mean([explain(fold, LOANS).values for fold in folds], axis=0)
    np.testing.assert_allclose(explained.values, expected, atol=1e-6)
    assert ts.load(model).signature.raw_description in repr(explained)
    assert explained.quantity in explained.waterfall().axes[0].get_xlabel()
