"""A table with text and missing values, and small pipelines and composites fitted on it."""

from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import calibration, compose, ensemble, impute, model_selection, preprocessing
from sklearn.pipeline import make_pipeline

_random = np.random.default_rng(0)
LOANS = pd.DataFrame(
    {
        "note": [f"loan {index}" for index in range(300)],
        "income": _random.lognormal(8, 1, 300).round(2),
        "age": np.where(_random.random(300) < 0.15, np.nan, _random.integers(18, 80, 300)),
        "home": _random.choice(np.array(["own", "rent", "other", np.nan], object), 300),
    }
)
RISK = (
    2 * (LOANS["home"] == "rent")
    + 2 * LOANS["age"].isna()
    - np.log(LOANS["income"] / 3000)
    + _random.normal(size=300)
).to_numpy()
DEFAULTED = (RISK > 1).astype(int)


def create_preprocessor(**options):
    numbers = make_pipeline(
        impute.SimpleImputer(add_indicator=True), preprocessing.StandardScaler()
    )
    steps = [
        (
            "log",
            preprocessing.FunctionTransformer(np.log1p, feature_names_out="one-to-one"),
            ["income"],
        ),
        ("numbers", numbers, ["income", "age"]),
        ("text", preprocessing.OneHotEncoder(handle_unknown="ignore"), ["home"]),
    ]
    return compose.ColumnTransformer(steps, **options)


def create_pipeline(estimator, **options):
    return make_pipeline(create_preprocessor(**options), estimator)


def create_xgboost():
    return xgboost.XGBClassifier(n_estimators=6, max_depth=3, n_jobs=1)


def create_lightgbm():
    return lightgbm.LGBMClassifier(n_estimators=6, num_leaves=6, verbose=-1, n_jobs=1)


def create_members():
    return [("xgboost", create_xgboost()), ("lightgbm", create_lightgbm())]


FACTORIES = {
    "xgboost": lambda: create_pipeline(create_xgboost()),
    "sparse": lambda: create_pipeline(create_xgboost(), sparse_threshold=1),
    "lightgbm": lambda: create_pipeline(create_lightgbm()),
    "catboost": lambda: create_pipeline(
        catboost.CatBoostClassifier(
            6, depth=3, verbose=0, allow_writing_files=False, thread_count=1
        )
    ),
    "forest": lambda: create_pipeline(
        ensemble.RandomForestClassifier(4, max_depth=4, random_state=0)
    ),
    "calibrated": lambda: model_selection.TunedThresholdClassifierCV(
        calibration.CalibratedClassifierCV(FACTORIES["xgboost"](), cv=2), cv=2
    ),
    "isotonic": lambda: create_pipeline(
        calibration.CalibratedClassifierCV(create_lightgbm(), method="isotonic", cv=2)
    ),
    "hard_voting": lambda: create_pipeline(ensemble.VotingClassifier(create_members())),
    "stacking": lambda: create_pipeline(ensemble.StackingClassifier(create_members(), cv=2)),
    "log_target": lambda: compose.TransformedTargetRegressor(
        create_pipeline(ensemble.HistGradientBoostingRegressor(max_iter=6)),
        func=np.log1p,
        inverse_func=np.expm1,
    ),
}


@cache
def fit_whole_model(name):
    return FACTORIES[name]().fit(LOANS, np.exp(RISK) if name == "log_target" else DEFAULTED)
