"""Adapters for the differences between the libraries' scikit-learn estimators."""

import inspect
import warnings
from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

from sklearn.base import BaseEstimator, clone
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline

from treesmith.model.arrays import Array

PARAMETER_ALIASES = {
    "iterations": "n_estimators",
    "num_boost_round": "n_estimators",
    "num_iterations": "n_estimators",
    "num_trees": "n_estimators",
    "early_stopping_round": "early_stopping_rounds",
    "od_wait": "early_stopping_rounds",
    "eta": "learning_rate",
    "random_seed": "random_state",
}
_UNREPORTED_PARAMETERS = {
    "allow_writing_files",
    "enable_categorical",
    "n_jobs",
    "random_state",
    "thread_count",
    "verbose",
    "verbosity",
}


class Dataset(NamedTuple):
    x: object
    y: Array
    weights: Array | None


def get_final_estimator(estimator: BaseEstimator) -> BaseEstimator:
    return get_final_estimator(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def get_package(estimator: BaseEstimator) -> str:
    """Return the top-level package of the estimator inside any pipelines and searches."""
    final = get_final_estimator(estimator)
    if isinstance(final, BaseSearchCV):
        return get_package(final.estimator)
    return type(final).__module__.partition(".")[0]


def clone_estimator(estimator: BaseEstimator) -> BaseEstimator:
    if type(estimator).__module__.startswith("catboost."):  # `clone` rejects its feature lists.
        return type(estimator)(**estimator.get_params())
    return clone(estimator)


def get_parameters(estimator: BaseEstimator) -> dict[str, object]:
    """Return the parameters that are not None. An alias overrides its common name."""
    parameters = estimator.get_params(deep=False)
    names = sorted(parameters, key=PARAMETER_ALIASES.__contains__)
    return {
        PARAMETER_ALIASES.get(name, name): parameters[name]
        for name in names
        if parameters[name] is not None
    }


def get_validation_fraction(estimator: BaseEstimator) -> float | None:
    fraction: float | None = estimator.get_params().get("validation_fraction")
    return fraction


def supports_eval_set(estimator: BaseEstimator) -> bool:
    return "eval_set" in inspect.signature(estimator.fit).parameters


def needs_eval_set(estimator: BaseEstimator) -> bool:
    rounds = get_parameters(estimator).get("early_stopping_rounds")
    return supports_eval_set(estimator) and isinstance(rounds, Real) and float(rounds) > 0


def route_fit_options(estimator: BaseEstimator, options: dict[str, object]) -> dict[str, object]:
    """Prefix each key so that a pipeline's `fit` routes it to the final step."""
    if not isinstance(estimator, Pipeline):
        return options
    step, final = estimator.steps[-1]
    return {f"{step}__{name}": value for name, value in route_fit_options(final, options).items()}


def fit_with_eval_set(estimator: BaseEstimator, training: Dataset, validation: Dataset) -> None:
    """Fit with early stopping. A pipeline's transformers are fitted on `training` alone."""
    (x, y, weights), (eval_x, eval_y, eval_weights) = training, validation
    while isinstance(estimator, Pipeline):
        if len(estimator) > 1:
            transformers = estimator[:-1]
            x, eval_x = transformers.fit_transform(x, y), transformers.transform(eval_x)
            estimator.steps[:-1] = transformers.steps
        estimator = estimator[-1]
    accepted = inspect.signature(estimator.fit).parameters
    options: dict[str, object] = {"eval_set": [(eval_x, eval_y)]}
    if "verbose" in accepted:
        options["verbose"] = False
    if weights is not None:
        options["sample_weight"] = weights
        for name in accepted.keys() & {"eval_sample_weight", "sample_weight_eval_set"}:
            options[name] = [eval_weights]
        if get_package(estimator) == "catboost":  # It takes validation weights only in a Pool.
            from catboost import Pool

            kinds = "cat_features", "text_features", "embedding_features"
            features = {kind: estimator.get_param(kind) for kind in kinds}
            options["eval_set"] = Pool(eval_x, eval_y, weight=eval_weights, **features)
    with warnings.catch_warnings():
        # LightGBM 4.7 recommends eval_y, but does not encode the labels that are passed there.
        warnings.filterwarnings("ignore", ".*'eval_set' is deprecated")
        estimator.fit(x, y, **options)


def describe_settings(
    estimator: BaseEstimator, validation_fraction: float | None, grid: Mapping[str, object]
) -> dict[str, object]:
    """Return the boosting budget and each scalar parameter that differs from its default.

    A parameter in `grid` is reported as its list of candidate values.
    """
    signature = inspect.signature(type(estimator))
    defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
    settings: dict[str, object] = {
        name: value
        for name, value in get_parameters(estimator).items()
        if isinstance(value, str | Real)
        and value == value  # XGBoost's default for `missing` is NaN.
        and name not in _UNREPORTED_PARAMETERS
        and (name in ("n_estimators", "learning_rate") or value != defaults.get(name))
    }
    if supports_eval_set(estimator):
        settings["validation_fraction"] = validation_fraction
        if not needs_eval_set(estimator):
            settings["early_stopping_rounds"] = None
    for key, values in grid.items():
        name = key.rpartition("__")[2]
        settings[PARAMETER_ALIASES.get(name, name)] = values
    return settings


def count_rounds(fitted: BaseEstimator) -> int | None:
    """Return the number of boosting rounds that `fitted` predicts with, if it reports one."""
    if hasattr(fitted, "get_booster"):
        best_iteration = getattr(fitted, "best_iteration", None)
        total = fitted.get_booster().num_boosted_rounds()
        return int(total if best_iteration is None else best_iteration + 1)
    count = getattr(fitted, "n_estimators_", None) or getattr(fitted, "tree_count_", None)
    return None if count is None else int(count)
