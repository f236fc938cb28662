"""Tunes and fits an estimator using only the rows of one training fold."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import ParameterGrid
from sklearn.model_selection._search import BaseSearchCV
from sklearn.utils import _safe_indexing

from treesmith.errors import DataError
from treesmith.evaluate.comparison import estimators
from treesmith.evaluate.comparison.candidates import Candidate, predict_estimator
from treesmith.evaluate.comparison.categories import rename_spelling_variants
from treesmith.evaluate.comparison.estimators import Dataset, get_final_estimator, needs_eval_set
from treesmith.evaluate.comparison.splitter import Splitter
from treesmith.metrics.metric import Metric, Predictions
from treesmith.model.arrays import Array
from treesmith.runtime.inputs import CellError

TUNING_FOLDS = 3


@dataclass(frozen=True)
class Fitter:
    name: str
    candidate: Candidate
    splitter: Splitter
    metric: Metric
    default_validation_fraction: float = 0.2
    """For an early-stopping estimator that has no `validation_fraction` parameter."""

    def __post_init__(self) -> None:
        estimator = self.candidate.model
        if isinstance(estimator, type) or not hasattr(estimator, "fit"):
            raise DataError(
                f"{self.name!r} is not an estimator; pass an instance with a fit method, or "
                "compare trained models with paired_bootstrap"
            )
        parts = [estimator, *estimator.get_params().values()]
        if any(isinstance(part, FrozenEstimator) and hasattr(part, "predict") for part in parts):
            raise DataError(
                f"{self.name!r} is frozen, so it may have seen the test rows; pass it unfrozen, "
                "or compare trained models with paired_bootstrap"
            )

    def describe_settings(self) -> dict[str, object]:
        final = get_final_estimator(self.candidate.model)
        grid: dict[str, list[object]] = {}
        for subgrid in ParameterGrid(self.candidate.grid or {}).param_grid:
            for name, values in subgrid.items():
                grid.setdefault(name, []).extend(values)
        return estimators.describe_settings(final, self._get_eval_fraction(final), grid)

    def search_grid(self, rows: Array) -> dict[str, object]:
        """Return the grid's best parameters, by cross-validation within `rows`."""
        grid = list(ParameterGrid(self.candidate.grid or {}))
        if len(grid) == 1:
            return dict(grid[0])
        splits = self.splitter.split(rows, TUNING_FOLDS)

        def score_parameters(parameters: dict[str, object]) -> float:
            scores = (
                self.score(self.fit(train, parameters), train, test) for train, test in splits
            )
            return self.metric.sign * sum(value for value, _ in scores)

        return max(grid, key=score_parameters)

    def fit(self, rows: Array, parameters: dict[str, object]) -> BaseEstimator:
        estimator = estimators.clone_estimator(self.candidate.model)
        if parameters:
            estimator.set_params(**clone(parameters, safe=False))
        final = get_final_estimator(estimator)
        class_subset = self._get_class_subset(estimator, rows)
        options = self._configure_search(final, rows) if isinstance(final, BaseSearchCV) else {}
        if fraction := self._get_eval_fraction(final):
            split = self.splitter.split_validation(rows, fraction)
            training, validation = (self._select_dataset(part, class_subset) for part in split)
            with _translate_row_index(None):
                estimators.fit_with_eval_set(estimator, training, validation)
            return estimator
        x, y, weights = self._select_dataset(rows, class_subset)
        if weights is not None:
            options["sample_weight"] = weights
        with _translate_row_index(None if isinstance(final, BaseSearchCV) else rows):
            return estimator.fit(x, y, **estimators.route_fit_options(estimator, options))

    def score(self, fitted: BaseEstimator, train: Array, test: Array) -> tuple[float, Predictions]:
        """Score on the rows `test` an estimator that `fit` returned for the rows `train`."""
        targets = self.splitter.targets.select_rows(test)
        class_subset = self._get_class_subset(fitted, train)
        with _translate_row_index(test):
            predictions = predict_estimator(
                fitted, self.select_features(test), targets, class_subset
            )
        return self.metric.compute_finite(targets, predictions, repr(self.name)), predictions

    def select_features(self, rows: Array) -> object:
        return _safe_indexing(self._features, rows)

    @cached_property
    def _features(self) -> object:
        """`x`, adapted for a treesmith estimator. A pipeline's steps get the original text."""
        estimator = getattr(self.candidate.model, "estimator", self.candidate.model)
        is_treesmith = type(estimator).__module__.startswith("treesmith.")
        return rename_spelling_variants(self.candidate.x) if is_treesmith else self.candidate.x

    def _select_dataset(self, rows: Array, class_subset: Array | None) -> Dataset:
        targets = self.splitter.targets.select_rows(rows)
        values = targets.values
        y = targets.decode_values() if class_subset is None else class_subset.searchsorted(values)
        return Dataset(self.select_features(rows), y, targets.weights)

    def _get_class_subset(self, estimator: BaseEstimator, rows: Array) -> Array | None:
        """Return the class indices in `rows` for XGBoost, which needs labels numbered from 0."""
        if self.splitter.targets.classes is None or estimators.get_package(estimator) != "xgboost":
            return None
        return np.unique(self.splitter.targets.values[rows])

    def _get_eval_fraction(self, estimator: BaseEstimator) -> float | None:
        """Return the fraction of rows to pass as `eval_set`, or None without early stopping."""
        if not needs_eval_set(estimator):
            return None
        return estimators.get_validation_fraction(estimator) or self.default_validation_fraction

    def _configure_search(self, search: BaseSearchCV, rows: Array) -> dict[str, object]:
        """Give a search without a splitter the comparison's splits, and return its fit options."""
        inner, splitter = get_final_estimator(search.estimator), self.splitter
        is_shuffled = splitter.groups is None and splitter.time_indices is None
        if needs_eval_set(inner) and not (
            is_shuffled and estimators.get_validation_fraction(inner)
        ):
            raise DataError(
                f"{self.name!r} is a search, which cannot give its estimator an eval_set for "
                "early_stopping_rounds; tune it with Candidate(estimator, grid=...) instead"
            )
        if search.cv is None or isinstance(search.cv, Integral):
            order = rows.argsort()
            search.cv = [
                tuple(order[np.searchsorted(rows, part, sorter=order)] for part in split)
                for split in splitter.split(rows, int(search.cv or 5))
            ]
        elif splitter.groups is not None:
            return {"groups": splitter.groups[rows]}
        return {}


def align_validation_fractions(fitters: list[Fitter]) -> list[Fitter]:
    """Make the first `validation_fraction` in use the default, so all stop on the same rows."""
    for fitter in fitters:
        final = get_final_estimator(fitter.candidate.model)
        if needs_eval_set(final) and (fraction := estimators.get_validation_fraction(final)):
            return [replace(other, default_validation_fraction=fraction) for other in fitters]
    return fitters


@contextmanager
def _translate_row_index(rows: Array | None) -> Iterator[None]:
    """Make a CellError's row an index into `x`. Omit it if `rows`, the subset, is unknown."""
    try:
        yield
    except CellError as error:
        if rows is None:
            raise DataError(f"column {error.column!r}: {error.problem}") from None
        raise CellError(int(rows[error.row]), error.column, error.problem) from None
