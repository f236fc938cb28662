"""scikit-learn's estimators that combine several models."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn import linear_model, multiclass
from sklearn.base import is_classifier
from sklearn.ensemble._base import _partition_estimators

from treesmith.errors import ModelError
from treesmith.importers.composites import functions
from treesmith.importers.composites.composition import Composition
from treesmith.importers.composites.scores import (
    RawScores,
    Scores,
    compute_mean_predictions,
    compute_mean_raw_scores,
)
from treesmith.importers.composites.values import Value, look_up_value, to_value
from treesmith.importers.overrides import reject_overrides
from treesmith.importers.pipelines.trace import Table
from treesmith.importers.sklearn import is_tree_model
from treesmith.importers.sklearn.attributes import read_classes

_LINEAR_MODELS = (
    *(linear_model.LogisticRegression, linear_model.LinearRegression),
    *(linear_model.Ridge, linear_model.RidgeCV, linear_model.ElasticNet, linear_model.ElasticNetCV),
    *(linear_model.LassoCV, linear_model.Lars, linear_model.SGDRegressor),
    *(linear_model.BayesianRidge, linear_model.ARDRegression, linear_model.HuberRegressor),
    linear_model.QuantileRegressor,
)


def trace_voting(model: Any, table: Table, composition: Composition) -> Scores:
    members, weights = composition.trace_members(model.estimators_, table), model._weights_not_none
    if not is_classifier(model) or model.voting == "soft":
        predictions = compute_mean_predictions(members, weights)
        return _build_scores(model, predictions, compute_mean_raw_scores(members, weights))
    votes = []
    for index in range(len(model.classes_)):
        is_vote = [functions.is_equal(member.class_indices[0], index) for member in members]
        pairs = zip(is_vote, np.array(weights or [1] * len(members), np.float64), strict=True)
        votes.append(functions.sum_in_order([value * weight for value, weight in pairs]))
    total = float(np.sum(weights or len(members)))
    shares = [count / total for count in votes]
    return Scores(shares, None, [functions.find_argmax(votes)], read_classes(model))


def trace_bagging(model: Any, table: Table, composition: Composition) -> Scores:
    if is_tree_model(model):
        return composition.trace_member(model, table)
    members = [
        composition.trace_members([estimator], composition.select_columns(table, indices))[0]
        for estimator, indices in zip(model.estimators_, model.estimators_features_, strict=True)
    ]
    terms = [member.predictions for member in members]
    if is_classifier(model):  # A member's bootstrap sample may lack some classes.
        for index, estimator in enumerate(model.estimators_):
            by_class = dict(zip(estimator.classes_.tolist(), terms[index], strict=False))
            values = [by_class.get(label, to_value(0)) for label in range(model.n_classes_)]
            terms[index] = [value.astype("float64") for value in values]
    *_, job_starts = _partition_estimators(len(members), model.n_jobs)
    means = [
        functions.sum_in_order(
            [functions.sum_in_order(column[start:end]) for start, end in pairwise(job_starts)]
        )
        / len(members)
        for column in zip(*terms, strict=True)
    ]
    return _build_scores(model, means, compute_mean_raw_scores(members))


def trace_stacking(model: Any, table: Table, composition: Composition) -> Scores:
    final = model.final_estimator_
    reject_overrides(final)
    if model.passthrough or not isinstance(final, _LINEAR_MODELS):
        name = type(final).__name__
        cause = "passthrough=True" if model.passthrough else f"the final estimator {name}"
        raise ModelError(
            f"a {type(model).__name__} with {cause} cannot be compiled; fit it with "
            "passthrough=False, under LogisticRegression or a linear regressor such as Ridge"
        )
    columns: list[Value] = []
    members = composition.trace_members(model.estimators_, table)
    for estimator, member, method in zip(
        model.estimators_, members, model.stack_method_, strict=True
    ):
        if method == "decision_function":
            columns += member.get_decision_values(estimator)
        elif method == "predict" and member.class_indices:
            labels = np.array(estimator.classes_, np.float64)
            columns += [look_up_value(labels, index) for index in member.class_indices]
        else:
            columns += member.predictions[member.is_binary :]
    columns = functions.to_common_type(columns)
    composition.has_dot_product = True
    coefficients = np.atleast_2d(final.coef_)
    intercepts = np.broadcast_to(final.intercept_, len(coefficients))
    decisions = [
        functions.sum_in_order(
            [value * weight for value, weight in zip(columns, weights, strict=True)]
        )
        + intercept
        for weights, intercept in zip(coefficients, intercepts, strict=True)
    ]
    raw = RawScores(decisions, "stacking", "the output of the final linear model")
    if not is_classifier(model):
        return Scores(decisions, raw)
    if len(decisions) > 1:
        probabilities, label = (
            functions.compute_softmax(decisions),
            functions.find_argmax(decisions),
        )
    else:
        positive = functions.compute_expit(decisions[0])
        probabilities, label = [1 - positive, positive], decisions[0] > 0
    return Scores(probabilities, raw, [label], read_classes(model))


def trace_multi_output(model: Any, table: Table, composition: Composition) -> Scores:
    members = composition.trace_members(model.estimators_, table)
    if len(members) == 1:
        return members[0]
    has_same_classes = len({member.classes for member in members}) == 1
    if is_classifier(model) and not (has_same_classes and members[0].is_binary):
        raise ModelError(
            "a MultiOutputClassifier can be compiled only if all targets have the same two "
            "classes; compile each of its estimators_"
        )
    predictions = functions.to_common_type([member.predictions[-1] for member in members])
    class_indices = [index for member in members for index in member.class_indices]
    raw = _concatenate_raw_scores(members, "target")
    return Scores(predictions, raw, class_indices, members[0].classes)


def trace_one_vs_rest(
    model: multiclass.OneVsRestClassifier, table: Table, composition: Composition
) -> Scores:
    members = composition.trace_members(model.estimators_, table)
    if not hasattr(model, "predict_proba"):
        raise ModelError(
            "the OneVsRestClassifier has no predict_proba; fit it with a classifier that has one"
        )
    probabilities = functions.to_common_type([member.predictions[-1] for member in members])
    decisions = [
        member.get_decision_values(estimator)[0]
        if hasattr(estimator, "decision_function")
        else member.predictions[-1]
        for estimator, member in zip(model.estimators_, members, strict=True)
    ]
    raw = _concatenate_raw_scores(members, "class")
    cut = multiclass._threshold_for_binary_predict(model.estimators_[0])
    class_indices = [decision > cut for decision in decisions]
    if model.multilabel_:
        return Scores(probabilities, raw, class_indices, (0, 1))
    if len(members) == 1:
        probabilities = [1 - probabilities[0], probabilities[0]]
    else:
        class_indices = [functions.find_argmax(decisions)]
    total = functions.sum_in_order(probabilities)
    probabilities = functions.normalize_values(probabilities, total, 0)
    return Scores(probabilities, raw, class_indices, read_classes(model))


def trace_constant_predictor(model: Any, table: Table, composition: Composition) -> Scores:
    """OneVsRestClassifier uses this for a label that all or none of the training rows had."""
    value = to_value(float(model.y_[0]))
    return Scores([1 - value, value], RawScores([value], "identity"), [value])


def _build_scores(model: Any, predictions: list[Value], raw: RawScores | None) -> Scores:
    if not is_classifier(model):
        return Scores(predictions, raw)
    return Scores(predictions, raw, [functions.find_argmax(predictions)], read_classes(model))


def _concatenate_raw_scores(members: Sequence[Scores], noun: str) -> RawScores | None:
    all_raw = [member.raw for member in members if member.raw and len(member.raw.values) == 1]
    if len(all_raw) < len(members):
        return None
    values, description = [raw.values[0] for raw in all_raw], all_raw[0].description
    return RawScores(values, all_raw[0].scale, f"for each {noun}, {description}")
