"""Boosted estimators. With `rounds`, the result matches their `staged_` methods."""

from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from treesmith.errors import ModelError
from treesmith.importers.sklearn import attributes, histogram
from treesmith.importers.sklearn.classic import Member, read_trees
from treesmith.model.ensemble import Aggregation, Ensemble, LabelRule, Output
from treesmith.model.signature import Origin

OUTPUTS = {
    "IdentityLink": Output(),
    "LogLink": Output("exp"),
    "LogitLink": Output("sigmoid"),
    "HalfLogitLink": Output("sigmoid", scale=2.0),
    "MultinomialLogit": Output("softmax"),
}


def count_rounds(model: Any) -> int:
    return len(model._predictors if hasattr(model, "_predictors") else model.estimators_)


def read_gradient_boosting(model: Any, rounds: int) -> Ensemble:
    initial = model.init_
    is_dummy = type(initial) in (DummyClassifier, DummyRegressor)
    is_constant = is_dummy and initial.strategy != "stratified"
    if not (is_constant or isinstance(initial, str)):
        raise ModelError(
            f"the {type(model).__name__} starts from a {type(initial).__name__}'s predictions, "
            "which are not in its trees; fit it with init=None or init='zero'"
        )
    members = [
        Member(tree, model.learning_rate * tree.tree_.value[:, 0], output=output)
        for stage in model.estimators_[:rounds]
        for output, tree in enumerate(stage)
    ]
    start = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))[0]
    trees = read_trees(model, members, accepts_missing=False)
    aggregation = Aggregation("float64", start)
    label = _make_label_rule(model, attributes.JUST_BELOW_ZERO)
    return Ensemble(*trees, aggregation, _get_output(model), label, _make_origin(model, rounds))


def read_histogram_boosting(model: Any, rounds: int) -> Ensemble:
    trees = histogram.read_trees(model, rounds)
    aggregation = Aggregation("float64", 0.0 + np.ravel(model._baseline_prediction))
    label = _make_label_rule(model, 0.0)
    return Ensemble(*trees, aggregation, _get_output(model), label, _make_origin(model, rounds))


def read_adaboost_classifier(model: Any, rounds: int) -> Ensemble:
    """Convert SAMME: each tree adds its weight to one class, and subtracts it from the rest."""
    class_count, weights = model.n_classes_, model.estimator_weights_
    if class_count < 2:
        raise ModelError("the AdaBoostClassifier saw only one class; fit it on two or more")
    members = []
    for tree, weight in zip(attributes.get_member_trees(model)[:rounds], weights, strict=False):
        predicted = tree.classes_[tree.tree_.value[:, 0].argmax(axis=1), None]
        votes = np.where(predicted == model.classes_, weight, -1 / (class_count - 1) * weight)
        members.append(Member(tree, votes[:, 1:] if class_count == 2 else votes))
    total = float(weights.sum() if rounds == count_rounds(model) else weights.cumsum()[rounds - 1])
    if class_count == 2:  # The score is the second class's sum minus the first's, its negative.
        aggregation = Aggregation("float64", np.zeros(1), divisor=total, scale=2.0)
        output = Output("sigmoid")
    else:
        aggregation = Aggregation("float64", np.zeros(class_count), divisor=total)
        output = Output("softmax", divisor=class_count - 1.0)
    trees, label = read_trees(model, members, accepts_missing=False), _make_label_rule(model, 0.0)
    return Ensemble(*trees, aggregation, output, label, _make_origin(model, rounds))


def read_adaboost_regressor(model: Any, rounds: int) -> Ensemble:
    estimators = attributes.get_member_trees(model)[:rounds]
    members = [Member(tree, tree.tree_.value[:, 0]) for tree in estimators]
    trees = read_trees(model, members, accepts_missing=False)
    median = Aggregation("float64", np.zeros(1), "median", model.estimator_weights_[:rounds].copy())
    return Ensemble(*trees, median, Output(), None, _make_origin(model, rounds))


def _make_origin(model: Any, rounds: int) -> Origin:
    return attributes.make_origin(model, rounds, count_rounds(model))


def _get_output(model: Any) -> Output:
    link = type(model._loss.link).__name__
    if link not in OUTPUTS:
        raise ModelError(f"the loss has the unknown link {link}; fit with a built-in loss")
    return OUTPUTS[link]


def _make_label_rule(model: Any, threshold: float) -> LabelRule | None:
    if not is_classifier(model):
        return None
    classes = attributes.read_classes(model)
    if len(classes) > 2:
        return LabelRule("argmax", "raw", classes=classes)
    return LabelRule("above", "raw", threshold, (classes[0], classes[-1]))
