"""The data that reports show: each model's scores, cost and verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from treesmith.datasets.targets import Targets
from treesmith.evaluate.comparison.costs import Cost
from treesmith.evaluate.comparison.rule import Rule, Verdict
from treesmith.evaluate.comparison.significance import TTest
from treesmith.metrics.builtin import get_default_metrics
from treesmith.metrics.metric import Metric, Predictions, is_probability_array

RELIABILITY_BIN_COUNT = 10

Folds = Sequence[tuple[Targets, Predictions]]


@dataclass(frozen=True)
class Bin:
    """One point of a reliability curve: the means over rows with similar predictions."""

    predicted: float
    observed: float
    rows: int


@dataclass(frozen=True)
class Entry:
    name: str
    score: float
    """The `scoring` metric, averaged over the folds."""
    fold_scores: tuple[float, ...]
    metrics: dict[str, float]
    """The `scoring` metric, and each default metric that is defined for these predictions."""
    reliability: tuple[Bin, ...]
    cost: Cost | None
    verdict: Verdict = "baseline"
    gain: TTest | None = None
    """The improvement over the baseline. Positive is better, whatever the metric's direction."""
    adjusted_pvalue: float | None = None
    """The gain's p-value times the number of challengers, capped at 1."""
    fit_seconds: float | None = None
    """The mean per fold, including tuning."""
    tuned: tuple[dict[str, object], ...] = ()
    """The parameters that tuning chose in each fold."""
    settings: dict[str, object] = field(default_factory=dict)
    """An estimator's boosting budget and its other non-default parameters."""
    round_counts: tuple[int, ...] = ()
    """The number of boosting rounds that each fold's model predicts with."""


@dataclass(frozen=True)
class Summary:
    winner: str
    """The best challenger that wins under the rule, or else the baseline."""
    metric: str
    greater_is_better: bool
    method: str
    rule: Rule
    classes: tuple[object, ...] | None
    models: tuple[Entry, ...]
    """The baseline, then the challengers."""
    positive_class: object = None
    """Of two classes, the one that the metrics and reliability curves treat as positive."""
    skipped_row_count: int = 0
    """Rows of the data file that the command skipped because their target is missing."""


def build_entry(name: str, folds: Folds, primary_metric: Metric, cost: Cost | None) -> Entry:
    fold_values = {
        metric.name: tuple(metric(*fold) for fold in folds)
        for metric in dict.fromkeys([primary_metric, *get_default_metrics(folds[0][0])])
        if all(metric.is_applicable(predictions) for _, predictions in folds)
    }
    means = {
        key: float(np.mean(values))
        for key, values in fold_values.items()
        if np.isfinite(values).all()
    }
    key = primary_metric.name
    return Entry(name, means[key], fold_values[key], means, _compute_reliability(folds), cost)


def _compute_reliability(folds: Folds) -> tuple[Bin, ...]:
    """Bin the predictions by quantile. Equal predictions stay in one bin."""
    targets = folds[0][0]
    predicted = np.concatenate([predictions.scores for _, predictions in folds], dtype=float)
    observed = np.concatenate([fold.values for fold, _ in folds])
    weights = np.concatenate(
        [np.ones(len(fold)) if fold.weights is None else fold.weights for fold, _ in folds]
    )
    if not is_probability_array(predicted) if targets.classes else predicted.ndim > 1:
        return ()
    if predicted.ndim > 1:
        predicted, observed = predicted.max(axis=1), predicted.argmax(axis=1) == observed
    elif targets.positive_index == 0:
        predicted, observed = 1 - predicted, 1 - observed
    edges = np.quantile(predicted, np.arange(1, RELIABILITY_BIN_COUNT) / RELIABILITY_BIN_COUNT)
    bins = np.searchsorted(edges, predicted)
    histograms = (
        np.bincount(bins, values).tolist()
        for values in (None, weights, weights * predicted, weights * observed)
    )
    return tuple(
        Bin(predicted_sum / weight, observed_sum / weight, count)
        for count, weight, predicted_sum, observed_sum in zip(*histograms, strict=True)
        if weight
    )
