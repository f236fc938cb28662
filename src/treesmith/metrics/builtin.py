"""The built-in regression and classification metrics.

A bootstrap evaluates a metric thousands of times, and scikit-learn's argument validation would
then cost more than the predictions. The tests check these against scikit-learn's values.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from treesmith.metrics.metric import BoundMetric, Metric, Predictions
from treesmith.model.arrays import Array

if TYPE_CHECKING:
    from treesmith.datasets.targets import Targets


def get_builtin_metric(name: str) -> Metric | None:
    """Return the metric with this name or scikit-learn scorer name, if there is one."""
    return METRICS.get(_ALIASES.get(name, name))


def get_default_metrics(targets: Targets) -> list[Metric]:
    """Return the metrics that reports show. The first is the default `scoring`."""
    names = "rmse mae r2" if targets.classes is None else "log_loss brier roc_auc accuracy"
    return [METRICS[name] for name in names.split()]


def _combine_weights(targets: Targets, counts: Array | None) -> Array | None:
    if counts is None or targets.weights is None:
        return targets.weights if counts is None else counts
    return counts * targets.weights


def _compute_mean(values: Array, weights: Array | None) -> Array:
    if weights is None:
        return values.mean(axis=0, dtype=np.float64)
    # Unlike a matrix product, einsum starts no BLAS threads.
    return np.einsum("i,i...->...", weights, values) / weights.sum()


def _make_mean_metric(
    compute_losses: Callable[[Array, Predictions], Array],
    transform: Callable[[Array], Array] = np.asarray,
) -> Callable[[Targets, Predictions], BoundMetric]:
    """Return a `Metric.bind` for `transform` of the mean loss, averaged over the outputs."""

    def bind_metric(targets: Targets, predictions: Predictions) -> BoundMetric:
        losses = compute_losses(targets.values, predictions)
        return lambda counts: float(
            transform(_compute_mean(losses, _combine_weights(targets, counts))).mean()
        )

    return bind_metric


def _get_target_probabilities(y: Array, scores: Array) -> Array:
    if scores.ndim == 1:
        return np.abs((y == 0) - scores)
    return scores.ravel()[np.arange(0, scores.size, scores.shape[1]) + y]


def _compute_log_losses(y: Array, predictions: Predictions) -> Array:
    epsilon = np.finfo(predictions.scores.dtype).eps
    return -np.log(_get_target_probabilities(y, predictions.scores).clip(epsilon, 1 - epsilon))


def _compute_brier_losses(y: Array, predictions: Predictions) -> Array:
    scores = predictions.scores.astype(np.float64)
    if scores.ndim == 1:
        return (y - scores) ** 2
    return np.einsum("ij,ij->i", scores, scores) - 2 * _get_target_probabilities(y, scores) + 1


def _compare_labels(y: Array, predictions: Predictions) -> Array:
    return y == predictions.labels


def _compute_squared_errors(y: Array, predictions: Predictions) -> Array:
    return (y - predictions.scores) ** 2


def _compute_absolute_errors(y: Array, predictions: Predictions) -> Array:
    return np.abs(y - predictions.scores)


def _compute_poisson_deviances(y: Array, predictions: Predictions) -> Array:
    means = np.where(predictions.scores > 0, predictions.scores, np.nan)
    return 2 * (y * np.log(np.where(y == 0, 1, y / means)) - y + means)


def _bind_r2(targets: Targets, predictions: Predictions) -> BoundMetric:
    y = targets.values
    errors = _compute_squared_errors(y, predictions)

    def compute_value(counts: Array | None) -> float:
        weights = _combine_weights(targets, counts)
        variance = _compute_mean((y - _compute_mean(y, weights)) ** 2, weights)
        return float(np.mean(1 - _compute_mean(errors, weights) / variance))

    return compute_value


def _make_area_metric(
    compute_area: Callable[[Array, Array], float],
) -> Callable[[Targets, Predictions], BoundMetric]:
    """Return a `Metric.bind` for the macro average of the area under a one-vs-rest curve.

    `compute_area` takes the negative and the positive weight at each distinct score, ascending.
    """

    def bind_metric(targets: Targets, predictions: Predictions) -> BoundMetric:
        scores = predictions.scores
        if scores.ndim > 1:
            columns = list(enumerate(scores.T))
        else:
            columns = [(0, -scores) if targets.positive_index == 0 else (1, scores)]
        class_bins = [
            2 * _compute_dense_ranks(column) + (targets.values == index)
            for index, column in columns
        ]

        def compute_value(counts: Array | None) -> float:
            weights = _combine_weights(targets, counts)
            histograms = (np.bincount(bins, weights, 2 * len(targets)) for bins in class_bins)
            return float(np.mean([compute_area(sums[::2], sums[1::2]) for sums in histograms]))

        return compute_value if not np.isnan(scores).any() else lambda counts: np.nan

    return bind_metric


def _compute_dense_ranks(scores: Array) -> Array:
    order = scores.argsort()
    sorted_scores, ranks = scores[order], np.zeros(len(scores), np.intp)
    ranks[order[1:]] = (sorted_scores[1:] != sorted_scores[:-1]).cumsum()
    return ranks


def _compute_roc_area(negatives: Array, positives: Array) -> float:
    cumulative = negatives.cumsum()
    doubled_area = (positives * (2 * cumulative - negatives)).sum()
    return float(doubled_area / (2.0 * cumulative[-1] * positives.sum()))


def _compute_pr_area(negatives: Array, positives: Array) -> float:
    true_positives, predicted = positives[::-1].cumsum(), (positives + negatives)[::-1].cumsum()
    areas = positives[::-1] * true_positives / np.where(predicted > 0, predicted, 1)
    return float(areas.sum() / true_positives[-1])


METRICS = {
    metric.name: metric
    for metric in (
        Metric("log_loss", "probabilities", False, _make_mean_metric(_compute_log_losses)),
        Metric("brier", "probabilities", False, _make_mean_metric(_compute_brier_losses)),
        Metric("roc_auc", "scores", True, _make_area_metric(_compute_roc_area)),
        Metric("average_precision", "scores", True, _make_area_metric(_compute_pr_area)),
        Metric("accuracy", "labels", True, _make_mean_metric(_compare_labels)),
        Metric("rmse", "values", False, _make_mean_metric(_compute_squared_errors, np.sqrt)),
        Metric("mse", "values", False, _make_mean_metric(_compute_squared_errors)),
        Metric("mae", "values", False, _make_mean_metric(_compute_absolute_errors)),
        Metric("r2", "values", True, _bind_r2),
        Metric("poisson_deviance", "values", False, _make_mean_metric(_compute_poisson_deviances)),
    )
}
_ALIASES = {
    "auc": "roc_auc",
    "roc_auc_ovr": "roc_auc",
    "neg_log_loss": "log_loss",
    "neg_brier_score": "brier",
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_squared_error": "mse",
    "neg_mean_absolute_error": "mae",
    "neg_mean_poisson_deviance": "poisson_deviance",
}
