"""Hyperparameter search with Optuna."""

from collections.abc import Callable, Collection
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from sklearn.base import clone

from treesmith.errors import DataError

_BOOSTING_SPACE: dict[str, BaseDistribution] = {
    "learning_rate": FloatDistribution(0.02, 0.3, log=True),
    "num_leaves": IntDistribution(4, 256, log=True),
    "min_child_samples": IntDistribution(2, 200, log=True),
    "reg_lambda": FloatDistribution(1e-3, 100, log=True),
    "subsample": FloatDistribution(0.5, 1),
    "colsample_bytree": FloatDistribution(0.4, 1),
}
_FOREST_SPACE: dict[str, BaseDistribution] = {
    "max_features": FloatDistribution(0.1, 1),
    "min_child_samples": IntDistribution(1, 50, log=True),
    "max_samples": FloatDistribution(0.3, 1),
}


def tune_estimator(
    estimator: Any,
    fit: Callable[[Any], object],
    trials: int,
    fixed: Collection[str] = (),
    stop: Callable[[], bool] = lambda: False,
) -> tuple[Any, dict[str, Any]]:
    """Return the best of `trials` fitted clones and its changed parameters.

    The first trial changes nothing. Boosting is scored on validation rows, a forest out of bag.
    """
    parameters = estimator.get_params()
    if "growth" not in parameters and not parameters.get("oob_score"):
        raise DataError("only boosting, and forests with oob_score, can be tuned; choose one")
    if parameters.get("boosting_type") == "goss":
        fixed = {*fixed, "subsample"}
    space = _BOOSTING_SPACE if "growth" in parameters else _FOREST_SPACE
    space = {name: distribution for name, distribution in space.items() if name not in fixed}
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=(parameters["random_state"] or 0) % 2**32)
    study = optuna.create_study(sampler=sampler)

    best, changes = clone(estimator), {}
    fit(best)
    best_loss = _get_loss(best)
    for _ in range(trials - 1):
        if stop():
            break
        trial = study.ask(space)
        fit(candidate := clone(estimator).set_params(**trial.params))
        study.tell(trial, loss := _get_loss(candidate))
        if loss < best_loss:
            best, changes, best_loss = candidate, trial.params, loss
    return best, changes


def _get_loss(fitted: Any) -> float:
    if hasattr(fitted, "oob_score_"):
        return -fitted.oob_score_
    if not hasattr(fitted, "best_score_"):
        raise DataError("tuning needs validation rows; pass eval_set, or set early_stopping_rounds")
    return -fitted.best_score_ if fitted.higher_is_better_ else fitted.best_score_
