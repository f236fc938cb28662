from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sklearn import metrics

import treesmith as ts
from treesmith.datasets.targets import Targets
from treesmith.evaluate.scoring import resolve_metric
from treesmith.metrics.builtin import METRICS
from treesmith.metrics.metric import EMPTY, Predictions

ROW_COUNT = 200


def wrap_one_vs_rest(score):
    def compute_value(y, scores, **options):
        return score(y if scores.ndim == 1 else np.eye(3)[y], scores, **options)

    return compute_value


ORACLES = {
    "log_loss": metrics.log_loss,
    "brier": lambda y, scores, sample_weight: (
        wrap_one_vs_rest(metrics.mean_squared_error)(y, scores, sample_weight=sample_weight)
        * scores[0].size
    ),
    "roc_auc": wrap_one_vs_rest(metrics.roc_auc_score),
    "average_precision": wrap_one_vs_rest(metrics.average_precision_score),
    "accuracy": metrics.accuracy_score,
    "rmse": metrics.root_mean_squared_error,
    "mse": metrics.mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
    "poisson_deviance": lambda y, means, sample_weight: np.mean(
        [
            metrics.mean_poisson_deviance(*pair, sample_weight=sample_weight)
            for pair in zip(np.atleast_2d(y.T), np.atleast_2d(means.T), strict=True)
        ]
    ),
}


def make_predictions(is_classification, is_multioutput):
    """Return targets and predictions with ties, and with wrong probabilities of 0 and 1."""
    random = np.random.default_rng(0)
    if not is_classification:
        shape = (ROW_COUNT, 2) if is_multioutput else ROW_COUNT
        means = random.random(shape) * 3 + 0.1
        return Targets(random.poisson(means).astype(float), None), Predictions(means, EMPTY)
    classes = 3 if is_multioutput else 2
    scores = random.multinomial(8, np.ones(classes) / classes, ROW_COUNT) / 8
    scores[:5] = np.eye(classes)[0]
    targets = Targets(random.integers(classes, size=ROW_COUNT), tuple("abc"[:classes]))
    return targets, Predictions(scores if is_multioutput else scores[:, 1], scores.argmax(axis=1))


@pytest.mark.parametrize("is_multioutput", [False, True])
@pytest.mark.parametrize("name", METRICS)
def test_metrics_equal_scikit_learns(name, is_multioutput):
    metric, random = METRICS[name], np.random.default_rng(1)
    targets, predictions = make_predictions(metric.input_kind != "values", is_multioutput)
    predicted = predictions.labels if metric.input_kind == "labels" else predictions.scores
    oracle = partial(ORACLES[name], targets.values, predicted)
    weights, counts = random.random(ROW_COUNT), random.poisson(1, ROW_COUNT).astype(float)
    assert metric(targets, predictions) == pytest.approx(oracle(sample_weight=None))
    compute_value = metric.bind(replace(targets, weights=weights), predictions)
    assert compute_value(None) == pytest.approx(oracle(sample_weight=weights))
    assert compute_value(counts) == pytest.approx(oracle(sample_weight=weights * counts))


def test_any_scorer_is_a_metric():
    targets, predictions = make_predictions(True, False)
    counts = np.arange(ROW_COUNT) % 3.0
    expected = metrics.f1_score(targets.values, predictions.labels, sample_weight=counts)
    for scoring in "f1", metrics.make_scorer(metrics.f1_score, pos_label="b"):
        compute_value = resolve_metric(scoring, targets).bind(targets, predictions)
        assert compute_value(counts) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scoring", "message"),
    [("rmse", "does not measure"), ("nonsense", "no metric"), (metrics.f1_score, "make_scorer")],
)
def test_invalid_scoring_is_rejected(scoring, message):
    targets, predictions = make_predictions(True, False)
    with pytest.raises(ts.TreesmithError, match=message):
        resolve_metric(scoring, targets)(targets, predictions)
