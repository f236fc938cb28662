"""Compares estimators by cross-validating them on the same folds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from time import perf_counter

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import BaseCrossValidator

from treesmith.datasets.columns import encode_distinct
from treesmith.datasets.labels import check_class_count
from treesmith.datasets.parameters import Seed, create_generator, require_integer
from treesmith.datasets.splits import Split
from treesmith.datasets.targets import Targets, read_targets
from treesmith.errors import DataError, ModelError, TreesmithError
from treesmith.evaluate.comparison.candidates import (
    Candidate,
    Models,
    count_rows,
    resolve_candidates,
)
from treesmith.evaluate.comparison.costs import Cost, measure_compiled_cost, measure_estimator_cost
from treesmith.evaluate.comparison.estimators import count_rounds, get_final_estimator
from treesmith.evaluate.comparison.fitting import Fitter, align_validation_fractions
from treesmith.evaluate.comparison.result import Comparison, build_comparison
from treesmith.evaluate.comparison.rule import Rule, validate_rule
from treesmith.evaluate.comparison.significance import corrected_t_test
from treesmith.evaluate.comparison.splitter import Splitter, create_splitter
from treesmith.evaluate.comparison.summary import Entry, build_entry
from treesmith.evaluate.loaded_model import LoadedModel
from treesmith.evaluate.scoring import Scoring, resolve_metric, resolve_positive_class

DEFAULT_REPEATS = 2
MAX_FOLDS = MAX_REPEATS = 1000


def compare(
    estimators: Models,
    x: object,
    y: object,
    *,
    scoring: Scoring = None,
    positive_class: object = None,
    rule: Rule | None = None,
    cv: int | BaseCrossValidator = 5,
    n_repeats: int | None = None,
    groups: object = None,
    time: object = None,
    gap: int = 0,
    sample_weight: object = None,
    random_state: Seed = 0,
    costs: bool = True,
    progress: Callable[[int, int], object] | None = None,
) -> Comparison:
    """Cross-validate estimators on the same folds, and test each against the first.

    estimators: a dict by name, or a list. Wrap one in a `Candidate` to tune it within each fold.
    scoring: a metric's name or a scikit-learn scorer; by default, log loss or RMSE.
    positive_class: which of two classes metrics such as f1 detect; by default, the second.
    cv: the number of folds, or a scikit-learn splitter.
    n_repeats: how many times the rows are shuffled and split; by default 2, for shuffled folds.
    groups: each row's group, such as a customer, which is never on both sides of a split.
    time: each row's number or date. Models then train on the past, up to `gap` distinct times
        before their test rows.
    costs: whether to measure latency and size. They are always measured if `rule` has a limit.
    progress: called with the number of finished folds and the total, over all estimators.
    """
    rule, candidates = validate_rule(rule), resolve_candidates(estimators, x)
    require_integer(0).check_value("gap", gap)
    positive_class = resolve_positive_class(scoring, positive_class)
    targets = _infer_targets(candidates, y, sample_weight, positive_class)
    metric = resolve_metric(scoring, targets)
    seed = int(create_generator(random_state).integers(2**31))
    splitter = create_splitter(targets, groups, time, gap, seed)
    splits, description = _create_outer_splits(splitter, cv, n_repeats)
    fitters = []
    for name, candidate in candidates.items():
        with _wrap_errors(name):
            fitters.append(Fitter(name, candidate, splitter, metric))

    steps = iter(range(1, len(fitters) * len(splits) + 1))

    def report_progress() -> None:
        if progress:
            progress(next(steps), len(fitters) * len(splits))

    entries = [
        _evaluate_candidate(fitter, splits, costs or bool(rule.limits), report_progress)
        for fitter in align_validation_fractions(fitters)
    ]
    ratio = sum(len(test) for _, test in splits) / sum(len(train) for train, _ in splits)
    confidence, baseline = rule.get_confidence(len(entries) - 1), np.array(entries[0].fold_scores)
    gains = [
        corrected_t_test(metric.sign * (entry.fold_scores - baseline), ratio, confidence)
        for entry in entries[1:]
    ]
    method = f"{description} of {len(targets):,} rows, with Nadeau and Bengio's corrected t-test"
    return build_comparison(entries, gains, metric, rule, method, targets)


def _infer_targets(
    candidates: dict[str, Candidate], y: object, sample_weight: object, positive_class: object
) -> Targets:
    """Read `y` as sorted classes if the estimators are classifiers, and otherwise as numbers."""
    row_counts = {count_rows(candidate.x, name) for name, candidate in candidates.items()}
    if len(row_counts) > 1:
        raise DataError(f"the candidates have {sorted(row_counts)} rows; give each the same rows")
    models = [candidate.model for candidate in candidates.values()]
    kinds = {_is_classifier(model) for model in models if hasattr(model, "fit")}
    if len(kinds) > 1:
        raise DataError("some estimators are classifiers and some are not; compare only one kind")
    classes = None
    if any(kinds) and y is not None:
        classes = encode_distinct(y, "y").values
        if len({isinstance(label, str) for label in classes}) > 1:
            raise DataError("y mixes text and numbers; give every label the same type")
        check_class_count(classes)
        classes = sorted(classes)  # type: ignore[type-var]
    return read_targets(y, row_counts.pop(), classes, sample_weight, positive_class)


def _is_classifier(estimator: BaseEstimator) -> bool:
    try:
        return bool(is_classifier(estimator))
    except AttributeError, TypeError:  # The estimator does not implement scikit-learn's tags.
        return getattr(estimator, "_estimator_type", None) == "classifier"


def _create_outer_splits(
    splitter: Splitter, cv: int | BaseCrossValidator, repeats: int | None
) -> tuple[list[Split], str]:
    """Return the splits and their description."""
    rows, is_shuffled = np.arange(len(splitter.targets)), splitter.time_indices is None
    if repeats not in (None, 1) and not (is_shuffled and isinstance(cv, Integral)):
        raise DataError(f"n_repeats is {repeats}, but only shuffled folds can be repeated")
    if hasattr(cv, "get_n_splits"):
        try:
            splits = splitter.split_with(cv, rows)
        except ValueError as error:
            raise DataError(f"cannot use {type(cv).__name__} ({error}); choose another") from None
        require_integer(2, MAX_FOLDS * MAX_REPEATS).check_value("the number of splits", len(splits))
        return splits, f"{len(splits)} {type(cv).__name__} splits"
    repeats = (DEFAULT_REPEATS if is_shuffled else 1) if repeats is None else repeats
    require_integer(2, MAX_FOLDS).check_value("cv", cv)
    require_integer(1, MAX_REPEATS).check_value("n_repeats", repeats)
    splits = [split for repeat in range(repeats) for split in splitter.split(rows, cv, repeat)]
    return splits, f"{repeats} × " * (repeats > 1) + f"{cv} {splitter.kind} folds"


def _evaluate_candidate(
    fitter: Fitter, splits: list[Split], costs: bool, report_progress: Callable[[], None]
) -> Entry:
    folds, tuned, round_counts, seconds = [], [], [], 0.0
    with _wrap_errors(fitter.name):
        for train, test in splits:
            start = perf_counter()
            tuned.append(fitter.search_grid(train))
            fitted = fitter.fit(train, tuned[-1])
            seconds += perf_counter() - start
            _, predictions = fitter.score(fitted, train, test)
            folds.append((fitter.splitter.targets.select_rows(test), predictions))
            round_counts.append(count_rounds(get_final_estimator(fitted)))
            report_progress()
        cost = _measure_cost(fitted, fitter.select_features(test), len(test)) if costs else None
    return replace(
        build_entry(fitter.name, folds, fitter.metric, cost),
        fit_seconds=seconds / len(splits),
        tuned=tuple(filter(None, tuned)),
        settings=fitter.describe_settings(),
        round_counts=tuple(count for count in round_counts if count is not None),
    )


def _measure_cost(fitted: BaseEstimator, x: object, row_count: int) -> Cost:
    try:
        # A test fold may hold only unseen categories, as when the group column is a feature.
        model = LoadedModel.open(fitted, unseen_category="library")
    except ModelError:
        return measure_estimator_cost(fitted, x, row_count)
    return measure_compiled_cost(model, model.encode_columns(x))


@contextmanager
def _wrap_errors(name: str) -> Iterator[None]:
    """Convert any exception from an estimator's library to a DataError that names the candidate."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TreesmithError) and repr(name) in str(error):
            raise
        cause = str(error).partition("Stack trace:")[0].strip()
        remedy = "" if isinstance(error, TreesmithError) else "; check its parameters and the data"
        raise DataError(f"{name!r} failed: {cause.rstrip('.')}{remedy}") from error
