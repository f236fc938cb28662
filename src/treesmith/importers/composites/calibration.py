"""scikit-learn's probability calibration and decision thresholds."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import calibration, model_selection

from treesmith.errors import ModelError
from treesmith.importers.composites import functions
from treesmith.importers.composites.composition import Composition
from treesmith.importers.composites.scores import Scores, compute_mean_raw_scores
from treesmith.importers.composites.thresholds import apply_threshold
from treesmith.importers.composites.values import Value, apply_operator, select_value, to_value
from treesmith.importers.pipelines.trace import Table
from treesmith.importers.sklearn.attributes import read_classes

_ROUNDING_ABOVE_ONE = 1.0 + 1e-5


def trace_calibrated_classifier(
    model: calibration.CalibratedClassifierCV, table: Table, composition: Composition
) -> Scores:
    folds = model.calibrated_classifiers_
    members = composition.trace_members([fold.estimator for fold in folds], table)
    fold_probabilities = map(_calibrate_fold, folds, members, strict=True)
    probabilities = list(map(functions.compute_average, zip(*fold_probabilities, strict=True)))
    if raw := compute_mean_raw_scores(members):
        raw = replace(raw, description=f"{raw.description}, before calibration")
    return Scores(probabilities, raw, [functions.find_argmax(probabilities)], read_classes(model))


def _calibrate_fold(fold: Any, member: Scores) -> list[Value]:
    if not hasattr(fold.estimator, "predict_proba"):
        raise ModelError(
            f"the calibrated {type(fold.estimator).__name__} has no predict_proba; calibrate a "
            "classifier that has one"
        )
    inputs = list(member.predictions)
    if fold.method != "isotonic":
        epsilon = np.finfo(inputs[0].precision).eps
        inputs = [functions.clip_value(value, epsilon, 1 - epsilon) for value in inputs]

    if fold.method == "temperature":
        inputs = [1 - inputs[1], inputs[1]] if len(inputs) == 2 else inputs
        probabilities = _scale_temperature(inputs, np.asarray(fold.calibrators[0].beta_)[()])
    elif len(fold.classes) == 2:
        positive = _apply_calibrator(fold, 0, inputs[-1])
        probabilities = [1 - positive, positive]
    else:
        probabilities = [to_value(0)] * len(fold.classes)
        for index, position in enumerate(np.searchsorted(fold.classes, fold.estimator.classes_)):
            probabilities[position] = _apply_calibrator(fold, index, inputs[index])
        total = functions.sum_pairwise(probabilities)
        probabilities = functions.normalize_values(probabilities, total, 1 / len(probabilities))
    return [
        select_value((value > 1) - (value > _ROUNDING_ABOVE_ONE), 1, value)
        for value in probabilities
    ]


def _apply_calibrator(fold: Any, index: int, probability: Value) -> Value:
    calibrator = fold.calibrators[index]
    if fold.method == "sigmoid":
        logit = functions.compute_logit(probability)
        return functions.compute_expit(-(calibrator.a_ * logit + calibrator.b_)).astype("float64")
    xs, ys = calibrator.X_thresholds_, calibrator.y_thresholds_
    value = functions.clip_value(
        probability.astype(xs.dtype.name), calibrator.X_min_, calibrator.X_max_
    )
    return functions.compute_interpolation(xs, ys, value).astype(xs.dtype.name).astype("float64")


def _scale_temperature(probabilities: list[Value], inverse_temperature: Any) -> list[Value]:
    logarithms = [apply_operator("log", value) for value in probabilities]
    geometric_mean = apply_operator("exp", functions.sum_pairwise(logarithms) / len(logarithms))
    logits = [apply_operator("log", value / geometric_mean) for value in probabilities]
    return functions.compute_softmax([inverse_temperature * logit for logit in logits])


def trace_threshold_classifier(model: Any, table: Table, composition: Composition) -> Scores:
    estimator = getattr(model, "estimator_", model.estimator)
    scores = composition.trace_model(estimator, table)
    if not scores.is_binary:
        raise ModelError(f"a {type(model).__name__} needs two classes; compile its estimator")
    uses_probability = model.response_method != "decision_function"
    if isinstance(model, model_selection.TunedThresholdClassifierCV):
        threshold, positive_label = model.best_threshold_, model._curve_scorer._get_pos_label()
    else:
        default = 0.5 if uses_probability else 0.0
        threshold = default if model.threshold == "auto" else model.threshold
        positive_label = model.pos_label
    classes = read_classes(model)
    positive_index = 1 if positive_label is None else classes.index(positive_label)
    decision = None if uses_probability else scores.get_decision_values(estimator)[0]
    return apply_threshold(replace(scores, classes=classes), threshold, positive_index, decision)
