"""Custom validation metrics, and offsets at prediction time."""

from functools import partial

import numpy as np
import pytest
from sklearn.metrics import log_loss, roc_auc_score

from tests.train.samples import make_regression
from treesmith.errors import DataError
from treesmith.train import GradientBoostingClassifier, GradientBoostingRegressor

X, Y = make_regression(800, noise=2)
LABELS = (Y > 0).astype(int)
WEIGHTS = 1 + 9 * LABELS[400:]


def fit_classifier(weights=None, **parameters):
    model = GradientBoostingClassifier(**{"early_stopping_rounds": 5} | parameters)
    validation = X[400:], LABELS[400:]
    return model.fit(X[:400], LABELS[:400], eval_set=validation, eval_sample_weight=weights)


def compute_auc(y, prediction):
    return roc_auc_score(y, prediction)


@pytest.mark.parametrize("selection", [{"early_stopping_rounds": 5}, {"max_flash": "2KiB"}])
def test_a_custom_objective_needs_a_metric_to_select_a_round(selection):
    model = GradientBoostingRegressor(objective=lambda y, scores: (scores - y, np.ones(len(y))))
    with pytest.raises(DataError, match="pass eval_metric"):
        model.set_params(**selection).fit(X, Y)


@pytest.mark.parametrize(
    ("metric", "builtin"), [(log_loss, None), (roc_auc_score, "auc"), (partial(log_loss), None)]
)
def test_scikit_learn_metrics_get_weights_and_their_direction(metric, builtin):
    actual, expected = (fit_classifier(WEIGHTS, eval_metric=name) for name in (metric, builtin))
    assert actual.best_iteration_ == expected.best_iteration_
    assert actual.best_score_ == pytest.approx(expected.best_score_)


def test_an_unknown_direction_must_be_stated():
    with pytest.raises(DataError, match="higher_is_better=True"):
        fit_classifier(eval_metric=compute_auc)
    model = fit_classifier(eval_metric=compute_auc, higher_is_better=True)
    assert model.best_score_ == model.validation_scores_.max()
    model = fit_classifier(eval_metric=compute_auc, early_stopping_rounds=None, n_estimators=3)
    assert len(model.validation_scores_) == 3 and not hasattr(model, "best_iteration_")
    with pytest.raises(DataError, match="contradicts"):
        fit_classifier(higher_is_better=True)


def test_weights_are_never_dropped():
    with pytest.raises(DataError, match="no sample_weight parameter"):
        fit_classifier(WEIGHTS, eval_metric=compute_auc, higher_is_better=True)
    with pytest.raises(DataError, match="need eval_set"):
        GradientBoostingClassifier().fit(X, LABELS, eval_sample_weight=WEIGHTS)


def test_predict_takes_the_offset():
    model = GradientBoostingClassifier(n_estimators=5).fit(X, LABELS, offset=Y)
    labels = model.predict(X, offset=Y)
    assert (labels == model.predict_proba(X, offset=Y).argmax(axis=1)).all()
    assert (labels != model.predict(X)).any()


def test_an_estimator_pickled_without_a_newer_parameter_refits():
    model = GradientBoostingClassifier(n_estimators=2)
    del model.higher_is_better
    assert model.get_params()["higher_is_better"] is None
    assert model.fit(X, LABELS).n_estimators_ == 2
