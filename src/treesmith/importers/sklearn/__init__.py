"""scikit-learn's fitted trees and tree ensembles."""

from collections.abc import Callable
from typing import Any

from sklearn import ensemble, tree

from treesmith.errors import ModelError
from treesmith.importers.options import reject_inapplicable_options, select_round_count
from treesmith.importers.sklearn import boosting, forests
from treesmith.importers.sklearn.attributes import check_estimator_fitted
from treesmith.model.ensemble import Ensemble
from treesmith.options import LoadOptions

AVERAGED: dict[type, Callable[[Any], Ensemble]] = {
    tree.DecisionTreeClassifier: forests.read_tree,
    tree.DecisionTreeRegressor: forests.read_tree,
    ensemble.RandomForestClassifier: forests.read_forest,
    ensemble.RandomForestRegressor: forests.read_forest,
    ensemble.ExtraTreesClassifier: forests.read_forest,
    ensemble.ExtraTreesRegressor: forests.read_forest,
    ensemble.BaggingClassifier: forests.read_bagging,
    ensemble.BaggingRegressor: forests.read_bagging,
    ensemble.IsolationForest: forests.read_isolation_forest,
}
BOOSTED: dict[type, Callable[[Any, int], Ensemble]] = {
    ensemble.GradientBoostingClassifier: boosting.read_gradient_boosting,
    ensemble.GradientBoostingRegressor: boosting.read_gradient_boosting,
    ensemble.HistGradientBoostingClassifier: boosting.read_histogram_boosting,
    ensemble.HistGradientBoostingRegressor: boosting.read_histogram_boosting,
    ensemble.AdaBoostClassifier: boosting.read_adaboost_classifier,
    ensemble.AdaBoostRegressor: boosting.read_adaboost_regressor,
}


def is_tree_model(model: object) -> bool:
    if isinstance(model, ensemble.BaggingClassifier | ensemble.BaggingRegressor):
        members = getattr(model, "estimators_", ())
        return all(isinstance(member, tree.BaseDecisionTree) for member in members)
    return isinstance(model, (*AVERAGED, *BOOSTED))


def from_object(model: Any, options: LoadOptions) -> Ensemble:
    name = type(model).__name__
    if not (cls := next((cls for cls in type(model).__mro__ if cls in AVERAGED | BOOSTED), None)):
        raise _build_unsupported_error(model)
    check_estimator_fitted(model)
    if cls in BOOSTED:
        return BOOSTED[cls](model, select_round_count(options, boosting.count_rounds(model)))
    reject_inapplicable_options(options, (), f"a {name}, which is not boosted")
    return AVERAGED[cls](model)


def _build_unsupported_error(model: object) -> ModelError:
    name = type(model).__name__
    if inner := next(
        (item for item in ("estimators_", "estimator_") if hasattr(model, item)), None
    ):
        return ModelError(
            f"a {name} does more than treesmith can represent; pass a tree model from its {inner}, "
            "and apply the remaining steps to that model's predictions"
        )
    return ModelError(
        f"a {name} is not a tree model; use XGBoost, LightGBM, CatBoost, or a DecisionTree, "
        "RandomForest, ExtraTrees, GradientBoosting, HistGradientBoosting, AdaBoost or "
        "IsolationForest"
    )
