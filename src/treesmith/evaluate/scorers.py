"""Adapts a scikit-learn scorer to the Metric interface."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils import Tags

from treesmith.datasets.targets import Targets
from treesmith.errors import DataError
from treesmith.formatting import format_value
from treesmith.metrics.builtin import METRICS
from treesmith.metrics.metric import BoundMetric, Metric, Predictions
from treesmith.model.arrays import Array


@dataclass(frozen=True)
class _RowSelection:
    """A scorer's `X`. It is not an array, so that row indices cannot be read as feature values."""

    indices: Array

    def __len__(self) -> int:
        return len(self.indices)


class _PrecomputedEstimator(BaseEstimator):
    """A fitted estimator whose predictions are already computed."""

    def __init__(self, targets: Targets, predictions: Predictions) -> None:
        self.targets, self.predictions = targets, predictions
        self.classes_ = np.array(targets.classes)

    def __sklearn_tags__(self) -> Tags:
        kind = "regressor" if self.targets.classes is None else "classifier"
        return replace(super().__sklearn_tags__(), estimator_type=kind)

    def predict(self, rows: _RowSelection) -> Array:
        if self.targets.classes is None:
            return self.predictions.scores[rows.indices]
        return self.classes_[self.predictions.labels[rows.indices]]

    def predict_proba(self, rows: _RowSelection) -> Array:
        scores = self.predictions.scores[rows.indices]
        return np.column_stack([1 - scores, scores]) if scores.ndim == 1 else scores


def wrap_scorer(scoring: str | Callable[..., float]) -> Metric:
    is_named = isinstance(scoring, str)
    if scoring not in get_scorer_names() if is_named else not callable(scoring):
        raise DataError(
            f"there is no metric {format_value(scoring)}; choose one of {', '.join(METRICS)}, "
            "or a scikit-learn scorer"
        )
    scorer = get_scorer(scoring)
    function = getattr(scorer, "_score_func", scorer)
    name = str(scoring) if is_named else getattr(function, "__name__", "score")
    has_pos_label = function is not scorer and "pos_label" in inspect.signature(function).parameters

    def bind_metric(targets: Targets, predictions: Predictions) -> BoundMetric:
        bound_scorer = scorer
        if is_named and (classes := targets.classes):  # Named scorers have pos_label=1.
            if targets.positive_index == 0:
                targets, predictions = _reorder_classes(targets, predictions, np.array([1, 0]))
            targets = replace(targets, classes=tuple(range(len(classes))))
        elif targets.classes:
            if targets.positive_class is not None and has_pos_label:
                bound_scorer = copy.copy(scorer)
                bound_scorer._kwargs = scorer._kwargs | {"pos_label": targets.positive_class}
            # scikit-learn's metrics assume that the score columns are in sorted class order.
            order = np.array(targets.classes).argsort()
            targets, predictions = _reorder_classes(targets, predictions, order)
        estimator, y = _PrecomputedEstimator(targets, predictions), targets.decode_values()

        def compute_value(counts: Array | None) -> float:
            rows = np.arange(len(y)).repeat(1 if counts is None else counts.astype(np.intp))
            weights = {} if targets.weights is None else {"sample_weight": targets.weights[rows]}
            try:
                return float(bound_scorer(estimator, _RowSelection(rows), y[rows], **weights))
            except (AttributeError, TypeError, ValueError) as error:
                if counts is not None:  # The full set was scored, so this resample lacks a class.
                    return np.nan
                raise DataError(
                    f"{name} cannot measure these predictions ({error}); choose another metric, "
                    "or wrap a function of (y, prediction) in sklearn.metrics.make_scorer"
                ) from error

        return compute_value

    return Metric(name, "all", True, bind_metric)


def _reorder_classes(
    targets: Targets, predictions: Predictions, order: Array
) -> tuple[Targets, Predictions]:
    """Renumber the classes so that the class `order[i]` has the index `i`."""
    new_indices = order.argsort()
    scores, labels = predictions.scores, predictions.labels
    if scores.ndim > 1:
        scores = scores[:, order]
    elif order[0]:
        scores = 1 - scores
    classes = tuple((targets.classes or ())[index] for index in order)
    return (
        Targets(new_indices[targets.values], classes, targets.weights),
        Predictions(scores, new_indices[labels] if labels.size else labels),
    )
