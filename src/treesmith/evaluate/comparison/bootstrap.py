"""Compares trained models on the same held-out rows with a paired bootstrap."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from treesmith.datasets.columns import read_groups
from treesmith.datasets.parameters import Seed, create_generator, require_integer
from treesmith.datasets.targets import Targets, read_targets
from treesmith.errors import DataError, ModelError
from treesmith.evaluate.comparison.candidates import (
    Candidate,
    Models,
    align_scores,
    count_rows,
    predict_estimator,
    resolve_candidates,
)
from treesmith.evaluate.comparison.costs import Cost, measure_compiled_cost, measure_estimator_cost
from treesmith.evaluate.comparison.result import Comparison, build_comparison
from treesmith.evaluate.comparison.rule import Rule, validate_rule
from treesmith.evaluate.comparison.significance import run_t_test
from treesmith.evaluate.comparison.summary import build_entry
from treesmith.evaluate.loaded_model import LoadedModel
from treesmith.evaluate.scoring import Scoring, resolve_metric, resolve_positive_class
from treesmith.metrics.metric import BoundMetric, Predictions
from treesmith.model.arrays import Array
from treesmith.model.classes import find_classes

MAX_RESAMPLES = 1_000_000
MAX_UNDEFINED_FRACTION = 0.05
"""The fraction of resamples on which the metric may be undefined, as when a class is absent."""


def paired_bootstrap(
    models: Models,
    x: object,
    y: object,
    *,
    scoring: Scoring = None,
    positive_class: object = None,
    rule: Rule | None = None,
    n_resamples: int = 1000,
    groups: object = None,
    sample_weight: object = None,
    offset: object = None,
    random_state: Seed = 0,
    costs: bool = True,
    threads: int | None = None,
    **load_options: Any,
) -> Comparison:
    """Test trained models against the first, on rows that none of them was trained on.

    Every model is scored on the same resamples, so their shared sampling noise cancels. The gain
    divided by its standard deviation over the resamples is compared with Student's t.

    models: a dict by name, or a list. Each is a Predictor, a built library, any source that
        `treesmith.load` accepts (with its options), or any other fitted scikit-learn estimator.
    positive_class: which of two classes metrics such as f1 detect; by default, the second.
    groups: each row's group, such as a customer. Whole groups are then resampled.
    """
    rule, generator = validate_rule(rule), create_generator(random_state)
    require_integer(100, MAX_RESAMPLES).check_value("n_resamples", n_resamples)
    opened = {
        name: _open_candidate(name, candidate, scoring, offset, threads, load_options)
        for name, candidate in resolve_candidates(models, x).items()
    }
    if len({(model.row_count, len(model.classes or ())) for model in opened.values()}) > 1:
        raise DataError(
            "the models differ in their number of rows or classes; compare models of the "
            "same target on the same rows"
        )
    baseline, *_ = opened.values()
    positive_class = resolve_positive_class(scoring, positive_class)
    targets = read_targets(y, baseline.row_count, baseline.classes, sample_weight, positive_class)
    metric = resolve_metric(scoring, targets)
    units = np.arange(len(targets)) if groups is None else read_groups(groups, len(targets))
    if (unit_count := int(units.max()) + 1) < 2:
        raise DataError("all rows are in one group; resampling needs at least two")

    entries, bound_metrics = [], []
    for name, model in opened.items():
        predictions = model.predict(targets)
        metric.compute_finite(targets, predictions, repr(name))
        cost = model.measure_cost() if costs or rule.limits else None
        entries.append(build_entry(name, [(targets, predictions)], metric, cost))
        bound_metrics.append(metric.bind(targets, predictions))
    errors = _estimate_standard_errors(bound_metrics, units, n_resamples, generator)
    confidence = rule.get_confidence(len(errors))
    gains = [
        run_t_test(
            metric.sign * (entry.score - entries[0].score), error, unit_count - 1, confidence
        )
        for entry, error in zip(entries[1:], errors.tolist(), strict=True)
    ]
    sample = f"{len(targets):,} held-out rows" + f" in {unit_count:,} groups" * (groups is not None)
    method = f"{sample}, with a paired bootstrap of {n_resamples:,} draws"
    return build_comparison(entries, gains, metric, rule, method, targets)


@np.errstate(all="ignore")
def _estimate_standard_errors(
    metrics: list[BoundMetric], units: Array, resample_count: int, generator: np.random.Generator
) -> Array:
    """Return the standard error of each later model's difference from the first."""
    count = int(units.max()) + 1
    values = np.empty((resample_count, len(metrics)))
    for resample in values:
        unit_counts = np.bincount(generator.integers(count, size=count), minlength=count)
        row_counts = unit_counts.astype(np.float64).take(units)
        resample[:] = [metric(row_counts) for metric in metrics]
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) < resample_count * (1 - MAX_UNDEFINED_FRACTION):
        raise DataError(
            f"the metric is undefined on {resample_count - len(values):,} of {resample_count:,} "
            "resamples, as when a class is very rare; use more rows, or a metric such as log_loss"
        )
    # Resampling n units underestimates their variance by a factor of (n - 1) / n.
    return np.sqrt((values[:, 1:] - values[:, :1]).var(axis=0, ddof=1) * count / (count - 1))


class _OpenedCandidate(NamedTuple):
    row_count: int
    classes: tuple[object, ...] | None
    predict: Callable[[Targets], Predictions]
    measure_cost: Callable[[], Cost]


def _open_candidate(
    name: str,
    candidate: Candidate,
    scoring: Scoring,
    offset: object,
    threads: int | None,
    load_options: dict[str, object],
) -> _OpenedCandidate:
    """Compile a tree model; any other estimator predicts in its own library."""
    if candidate.grid:
        raise DataError(f"{name!r} is already trained, so it cannot be tuned; leave its grid out")
    try:
        model = LoadedModel.open(candidate.model, False, shares_classes=True, **load_options)
    except ModelError:
        if not hasattr(candidate.model, "fit") or load_options.keys() - {"classes"}:
            raise
        if offset is not None:
            raise DataError(f"{name!r} is not a tree model, so it takes no offset") from None
        return _open_estimator(name, candidate)
    columns = model.encode_columns(candidate.x)

    def predict(targets: Targets) -> Predictions:
        model.check_targets(targets, scoring)
        predictions = model.predict_columns(columns, "all", offset, threads)
        if not model.classes or not targets.classes or model.classes == targets.classes:
            return predictions
        scores = align_scores(predictions.scores, model.classes, targets.classes)
        return Predictions(scores, find_classes(model.classes, targets.classes)[predictions.labels])

    measure_cost = partial(measure_compiled_cost, model, columns)
    return _OpenedCandidate(len(columns[0]), model.classes, predict, measure_cost)


def _open_estimator(name: str, candidate: Candidate) -> _OpenedCandidate:
    from sklearn.utils.validation import check_is_fitted

    estimator, x = candidate.model, candidate.x
    try:
        check_is_fitted(estimator)
    except TypeError, ValueError:
        raise DataError(f"{name!r} is not fitted; fit it, or cross-validate with compare") from None

    def predict(targets: Targets) -> Predictions:
        try:
            return predict_estimator(estimator, x, targets)
        except (AttributeError, TypeError, ValueError) as error:
            raise DataError(f"{name!r} cannot predict these rows: {error}") from error

    classes = tuple(np.asarray(getattr(estimator, "classes_", ())).tolist()) or None
    row_count = count_rows(x, name)
    measure_cost = partial(measure_estimator_cost, estimator, x, row_count)
    return _OpenedCandidate(row_count, classes, predict, measure_cost)
