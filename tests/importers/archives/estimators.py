"""Small fitted estimators for the tests of archives."""

from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import ensemble, model_selection

from treesmith import train
from treesmith.model.serialization import serialize_record

_generator = np.random.default_rng(0)
FRAME = pd.DataFrame(_generator.normal(size=(200, 3)), columns=["age", "net income", "debt"])
CATEGORY_FRAME = FRAME.assign(home=pd.Categorical(_generator.choice(["own", "rent"], 200)))
TARGETS = (FRAME["age"] + _generator.normal(size=200) > 0).to_numpy(int)
CATBOOST_PARAMETERS = dict(iterations=3, verbose=0, allow_writing_files=False, thread_count=1)

FACTORIES = {
    "forest": lambda: ensemble.RandomForestClassifier(3, max_depth=3, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingRegressor(n_estimators=3, loss="huber"),
    "histogram": lambda: ensemble.HistGradientBoostingClassifier(max_iter=3),
    "search": lambda: model_selection.GridSearchCV(
        FACTORIES["forest"](),
        {"max_depth": range(2, 3)},
        cv=model_selection.KFold(2),
        scoring="roc_auc",
    ),
    "xgboost": lambda: xgboost.XGBClassifier(n_estimators=3, enable_categorical=True),
    "lightgbm": lambda: lightgbm.LGBMClassifier(n_estimators=3, verbose=-1),
    "catboost": lambda: catboost.CatBoostClassifier(**CATBOOST_PARAMETERS),
    "treesmith": lambda: train.RandomForestClassifier(n_estimators=3),
}


@cache
def fit_estimator(name):
    has_categories = name in ("histogram", "xgboost", "lightgbm")
    return FACTORIES[name]().fit(CATEGORY_FRAME if has_categories else FRAME, TARGETS)


def assert_same_model(actual, expected):
    assert serialize_record(actual) == serialize_record(expected)
