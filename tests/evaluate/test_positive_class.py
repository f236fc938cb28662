import numpy as np
import pytest
from sklearn import metrics
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier

import treesmith as ts
from treesmith import train
from treesmith.evaluate import explain, importance, paired_bootstrap


def compute_baseline(model, loans, **options):
    return importance(model, loans.x, loans.y, n_repeats=1, **options).baseline


@pytest.mark.parametrize("label", ["bad", "good"])
@pytest.mark.parametrize("name", ["f1", "precision", "recall"])
def test_scorers_measure_the_positive_class(loans, name, label):
    function = getattr(metrics, f"{name}_score")
    expected = function(loans.y, loans.model.predict(loans.x), pos_label=label)
    for scoring in name, metrics.make_scorer(function):
        actual = compute_baseline(loans.model, loans, scoring=scoring, positive_class=label)
        assert actual == pytest.approx(expected)
    scorer = metrics.make_scorer(function, pos_label=label)
    result = importance(loans.model, loans.x, loans.y, scoring=scorer, n_repeats=1)
    assert (result.positive_class, result.baseline) == (label, pytest.approx(expected))


@pytest.mark.parametrize("function", [metrics.roc_auc_score, metrics.log_loss])
def test_custom_scorers_accept_unsorted_classes(loans, function):
    scorer = metrics.make_scorer(function, response_method="predict_proba")
    y = np.where(loans.y == "good", "a", "z")
    result = importance(loans.model.booster_, loans.x, y, scoring=scorer, classes=["z", "a"])
    assert result.baseline == pytest.approx(scorer(loans.model, loans.x, loans.y))


def test_a_scorer_cannot_read_row_indices_as_features(loans):
    with pytest.raises(ts.TreesmithError, match="cannot measure"):
        compute_baseline(loans.model, loans, scoring=lambda model, x, y: x[:, 0].mean())


def test_reliability_follows_the_positive_class(loans):
    good, bad = (
        paired_bootstrap([loans.model] * 2, loans.x, loans.y, positive_class=label, costs=False)
        for label in ("good", "bad")
    )
    assert bad.models[0].metrics == pytest.approx(good.models[0].metrics)
    probabilities = loans.model.predict_proba(loans.x)[:, 0]
    is_top_decile = probabilities > np.quantile(probabilities, 0.9)
    expected = (loans.y[is_top_decile] == "bad").mean()
    assert bad.models[0].reliability[-1].observed == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(3, max_depth=3),
        train.RandomForestClassifier(n_estimators=3, max_depth=3),
        GradientBoostingClassifier(n_estimators=3),
    ],
)
def test_explanations_sum_to_the_positive_class_score(loans, estimator):
    x = loans.x.drop(columns="home")
    probabilities = estimator.fit(x, loans.y).predict_proba(x)
    if isinstance(estimator, GradientBoostingClassifier):
        probabilities = np.log(probabilities / probabilities[:, ::-1])
    for index, label in enumerate(["bad", "good"]):
        explanations = explain(estimator, x, positive_class=label)
        values, expected = explanations.of()
        np.testing.assert_allclose(
            values.sum(axis=1) + expected, probabilities[:, index], atol=1e-9
        )
        assert explanations.positive_class == label and repr(label) in repr(explanations)


def test_reasons_follow_the_predicted_class_at_ties():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(300, 4)), random.integers(3, size=300)
    model = RandomForestClassifier(2, random_state=0).fit(x, y)
    np.testing.assert_array_equal(explain(model, x).resolve_output(), model.predict(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive_class": "late"}, "choose 'bad' or 'good'"),
        ({"positive_class": ["bad"]}, "not a class"),
        ({"positive_class": "bad", "method": "shap"}, "same for both classes"),
        ({"classes": ["good", "bad"]}, "reorders"),
        ({"classes": ["good", "late"]}, "reorders"),
        (
            {
                "positive_class": "bad",
                "scoring": metrics.make_scorer(metrics.f1_score, pos_label="good"),
            },
            "only one of them",
        ),
    ],
)
def test_invalid_class_options_are_refused(loans, options, message):
    with pytest.raises(ts.TreesmithError, match=message):
        importance(loans.model, loans.x, loans.y, **options)
