"""scikit-learn estimators that train straight to an Ensemble, and predict by compiling it."""

from treesmith.extras import require_extra

require_extra("train", "numba", "sklearn", "scipy")

from treesmith.train.estimators.adaboost import AdaBoostClassifier  # noqa: E402
from treesmith.train.estimators.boosted import (  # noqa: E402
    GradientBoostingClassifier,
    GradientBoostingRanker,
    GradientBoostingRegressor,
)
from treesmith.train.estimators.forests import (  # noqa: E402
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)

__all__ = [
    "AdaBoostClassifier",
    "DecisionTreeClassifier",
    "DecisionTreeRegressor",
    "GradientBoostingClassifier",
    "GradientBoostingRanker",
    "GradientBoostingRegressor",
    "RandomForestClassifier",
    "RandomForestRegressor",
]
