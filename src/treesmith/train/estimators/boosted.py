"""Gradient boosting estimators."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from treesmith import api
from treesmith.datasets.parameters import Constraint, require_choice
from treesmith.datasets.splits import split_validation
from treesmith.errors import DataError
from treesmith.exporters.edge import parse_size
from treesmith.importers import load
from treesmith.model.arrays import Array
from treesmith.model.ensemble import Aggregation, Ensemble
from treesmith.train.boosting import losses
from treesmith.train.boosting.booster import (
    BoostingResult,
    Problem,
    check_convergence,
    run_boosting,
)
from treesmith.train.boosting.flash_budget import fit_within_budget
from treesmith.train.boosting.metrics import choose_metric
from treesmith.train.boosting.ranking import LambdaRank, compute_ndcg
from treesmith.train.boosting.settings import BoostingSettings, build_tree_params, check_combination
from treesmith.train.boosting.warm_start import append_trees, check_init_model, reject_whole_model
from treesmith.train.dataset import Dataset, read_offset, read_queries
from treesmith.train.estimators import base
from treesmith.train.estimators.base import Classifier, ClassWeight, Estimator
from treesmith.train.estimators.parameters import CONSTRAINTS, FUNCTION, NONE
from treesmith.train.progress import Callback, Progress
from treesmith.train.table import Table, read_table
from treesmith.train.tree.assembly import Tree, assemble_trees

_LIGHTGBM_ALIASES = {
    "regression": "squared",
    "l2": "squared",
    "regression_l1": "absolute",
    "l1": "absolute",
    "binary": "logistic",
    "multiclass": "softmax",
}


def _allow_objectives(*names: str) -> dict[str, Constraint]:
    aliases = [alias for alias, name in _LIGHTGBM_ALIASES.items() if name in names]
    return {
        "objective": require_choice(*names, *aliases) | FUNCTION | NONE,
        "min_child_samples": CONSTRAINTS["min_child_samples"] | NONE,
    }


@dataclass(frozen=True)
class _RawData:
    """Training or validation data as the caller passed it."""

    x: object
    y: ArrayLike
    weights: ArrayLike | None
    offset: ArrayLike | None
    group: ArrayLike | None = None


class _Boosting(BoostingSettings, Estimator):
    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        offset: ArrayLike | None = None,
        eval_set: object = None,
        eval_sample_weight: ArrayLike | None = None,
        eval_offset: ArrayLike | None = None,
        init_model: object = None,
        callback: Callback | None = None,
    ) -> Self:
        """Fit up to `n_estimators` boosting rounds.

        offset: raw scores that the trees add to, such as the logarithm of an exposure.
        eval_set: `(X, y)` to validate on, with its own weights and offset.
        init_model: a model to continue, in any form that `treesmith.load` accepts.
        callback: receives each `Round`, and can end training by returning True.
        """
        eval_data = _parse_eval_set(eval_set, eval_sample_weight, eval_offset)
        data = _RawData(X, y, sample_weight, offset)
        return self._fit_data(data, eval_data, init_model, callback)

    def predict(self, X: object, offset: ArrayLike | None = None) -> Array:
        return self._call_predictor("predict", X, offset=offset)

    def _fit_data(
        self, data: _RawData, eval_data: _RawData | None, source: object, callback: Callback | None
    ) -> Self:
        seed = self._begin_fit()
        budget = None if self.max_flash is None else parse_size(self.max_flash)
        initial = None if source is None else load(source)
        if initial:
            reject_whole_model(initial)
            table = read_table(data.x, initial.inputs)
        else:  # Devices compute in float32, which halves the flash size.
            table = self._infer_table(data.x, "float32" if budget else None)
        stored = initial.label.classes if initial and initial.label else None
        training, classes = self._read_data(table, data, np.array(stored) if stored else None)
        loss = self._create_loss(0 if classes is None else len(classes))
        if callable(self.objective):
            loss = losses.Custom(self.objective, loss)
        check_combination(self, loss)
        if initial:
            check_init_model(initial, loss)

        training, validation = self._apply_offsets(training, data, loss, initial), None
        if eval_data:
            if (eval_data.offset is None) != (data.offset is None):
                raise DataError("only one of offset and eval_offset is given; give both or neither")
            eval_table = read_table(eval_data.x, table.inputs)
            validation, _ = self._read_data(eval_table, eval_data, classes)
            validation = self._apply_offsets(validation, eval_data, loss, initial)
        elif self.early_stopping_rounds or budget:
            strata = None if classes is None else training.target
            fraction, groups = self.validation_fraction, training.query
            split = split_validation(len(training), fraction, seed, strata=strata, groups=groups)
            training, validation = map(training.select_rows, split)
        metric = choose_metric(self, loss, getattr(self, "eval_at", 0))
        problem = Problem.from_datasets(self, training, validation, loss, metric, seed)

        def build_ensemble(rounds: list[list[Tree]]) -> Ensemble:
            signals, trees = assemble_trees(list(chain.from_iterable(rounds)), problem.binned)
            aggregation = Aggregation("float32" if budget else "float64", problem.base_scores)
            label, origin = base.make_label_rule(classes), base.make_origin(loss.name, len(rounds))
            model = Ensemble(table.inputs, signals, trees, aggregation, loss.output, label, origin)
            return append_trees(initial, model) if initial else model

        with Progress(self.verbose, callback) as progress:
            if budget:
                result = fit_within_budget(budget, problem, self, progress, build_ensemble)
            else:
                result = run_boosting(problem, self, progress)
        check_convergence(problem, result)
        ensemble = build_ensemble(result.rounds[: result.kept_count])
        return self._finish_fit(ensemble, classes, **_collect_attributes(result, problem))

    def _create_loss(self, class_count: int) -> losses.Loss:
        raise NotImplementedError

    @property
    def _objective(self) -> str | None:
        name = self.objective if isinstance(self.objective, str) else None
        return name and _LIGHTGBM_ALIASES.get(name, name)

    def _read_data(
        self, table: Table, data: _RawData, classes: Array | None
    ) -> tuple[Dataset, Array | None]:
        return self._read_dataset(table, data.y, data.weights, classes)

    def _apply_offsets(
        self, dataset: Dataset, data: _RawData, loss: losses.Loss, initial: Ensemble | None
    ) -> Dataset:
        loss.check_target(dataset.target)
        offset = read_offset(data.offset, len(dataset), loss.outputs)
        if initial:
            raw = api.compile(initial, cache=False).predict_raw(data.x, offset=data.offset)
            offset = raw.reshape(len(dataset), -1)
        return replace(dataset, offset=offset).drop_zero_weights()


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRegressor(RegressorMixin, _Boosting):
    """Boosted trees for regression. docs/training.md describes the parameters."""

    _constraints: ClassVar = _allow_objectives(
        "squared", "absolute", "huber", "quantile", "poisson"
    )
    alpha: float = 0.9

    def _create_loss(self, class_count: int) -> losses.Loss:
        match self._objective:
            case "absolute":
                return losses.Absolute()
            case "huber":
                return losses.Huber(self.alpha)
            case "quantile":
                return losses.Quantile(self.alpha)
            case "poisson":
                return losses.Poisson()
        return losses.Squared()


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingClassifier(Classifier, _Boosting):
    """Boosted trees for two or more classes. docs/training.md describes the parameters."""

    _constraints: ClassVar = _allow_objectives("logistic", "exponential", "softmax")
    class_weight: ClassWeight = None

    def predict(self, X: object, offset: ArrayLike | None = None) -> Array:
        labels = self._call_predictor("predict_label", X, offset=offset)
        return labels.astype(self.classes_.dtype, copy=False)

    def predict_proba(self, X: object, offset: ArrayLike | None = None) -> Array:
        return base.expand_binary(self._call_predictor("predict", X, offset=offset))

    def decision_function(self, X: object, offset: ArrayLike | None = None) -> Array:
        return self._call_predictor("predict_raw", X, offset=offset)

    def _create_loss(self, class_count: int) -> losses.Loss:
        if class_count == 2:
            return losses.Exponential() if self._objective == "exponential" else losses.Logistic()
        if self._objective not in (None, "softmax"):
            raise DataError(
                f"the {self._objective} loss is for two classes, but y has {class_count}; "
                "leave objective out"
            )
        return losses.Softmax(class_count)


@dataclass(kw_only=True, eq=False, repr=False)
class GradientBoostingRanker(_Boosting):
    """LambdaMART: boosted trees that order each query's rows by relevance."""

    _constraints: ClassVar = _allow_objectives("lambdarank")
    eval_at: int = 10
    lambdarank_truncation_level: int = 30

    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        group: ArrayLike | None = None,
        offset: ArrayLike | None = None,
        eval_set: object = None,
        eval_group: ArrayLike | None = None,
        eval_sample_weight: ArrayLike | None = None,
        eval_offset: ArrayLike | None = None,
        init_model: object = None,
        callback: Callback | None = None,
    ) -> Self:
        """Fit to relevance grades `y` from 0. `group` lists the sizes of consecutive queries."""
        eval_data = _parse_eval_set(eval_set, eval_sample_weight, eval_offset, eval_group)
        data = _RawData(X, y, sample_weight, offset, group)
        return self._fit_data(data, eval_data, init_model, callback)

    def score(self, X: object, y: ArrayLike, group: ArrayLike | None = None) -> float:
        """Return the mean NDCG of the first `eval_at` rows of each query."""
        table = read_table(X, self._get_ensemble().inputs)
        dataset = self._read_data(table, _RawData(X, y, None, None, group), None)[0]
        return compute_ndcg(dataset, self.predict(X)[None], self.eval_at)

    def _create_loss(self, class_count: int) -> losses.Loss:
        return LambdaRank(int(self.lambdarank_truncation_level))

    def _read_data(
        self, table: Table, data: _RawData, classes: Array | None
    ) -> tuple[Dataset, None]:
        dataset = self._read_dataset(table, data.y, data.weights)[0]
        return replace(dataset, query=read_queries(data.group, len(table))), None


def _parse_eval_set(eval_set: object, *extras: Any) -> _RawData | None:
    if eval_set is None:
        if any(values is not None for values in extras):
            raise DataError("eval_sample_weight, eval_offset and eval_group need eval_set; pass it")
        return None
    if isinstance(eval_set, list) and len(eval_set) == 1:  # LightGBM's list form.
        eval_set = eval_set[0]
        extras = tuple(item[0] if _is_wrapped(item) else item for item in extras)
    if not isinstance(eval_set, tuple | list) or len(eval_set) != 2 or type(eval_set[1]) is tuple:
        raise DataError("eval_set must be one pair, (X, y)")
    return _RawData(eval_set[0], eval_set[1], *extras)


def _is_wrapped(values: object) -> bool:
    return isinstance(values, list) and len(values) == 1 and not np.isscalar(values[0])


def _collect_attributes(result: BoostingResult, problem: Problem) -> dict[str, object]:
    attributes: dict[str, object] = {
        "metric_": problem.metric.name,
        "higher_is_better_": problem.metric.maximize,
        "n_estimators_": result.kept_count,
        "num_leaves_": build_tree_params(result.settings, len(problem.training)).max_leaves,
        "learning_rate_": result.settings.learning_rate,
    }
    if curve := result.curve:
        attributes["validation_scores_"] = np.array(curve)
        if problem.metric.maximize is not None:
            best = problem.metric.find_best_round(curve)
            best = result.kept_count if result.settings.max_flash else best
            attributes |= {"best_iteration_": best, "best_score_": curve[best - 1]}
    if result.training_curve:
        attributes["training_scores_"] = np.array(result.training_curve)
    return attributes
