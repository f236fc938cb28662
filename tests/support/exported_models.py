"""Small fitted pipelines and composites for the exporters' tests."""

from functools import cache

import numpy as np
import pandas as pd
from catboost import CatBoostRegressor
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute import SimpleImputer
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

import treesmith as ts

SENSORS = ["level", "pressure", "count"]
XGBOOST = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}
LIGHTGBM = {"n_estimators": 8, "num_leaves": 8, "n_jobs": 1, "verbose": -1}


def generate_readings(row_count=400, seed=0):
    """Return integer readings as float64, a category, and a positive target."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "level": random.integers(-100, 100, row_count) * 1.0,
            "pressure": random.integers(900, 1100, row_count) * 1.0,
            "count": random.integers(0, 60, row_count) * 1.0,
            "mode": random.choice([1.0, 2.0, 4.0], row_count),
            "site": pd.Series(random.choice(["north", "south", "east"], row_count), dtype=object),
        }
    )
    target = frame.level / 60 + np.sin(frame.pressure / 30) + np.log1p(frame["count"]) / 2
    target += (frame.site == "south") + (frame["mode"] == 2) + random.normal(size=row_count) / 2
    return frame, target + 5


def create_encoder(**options):
    logarithm = preprocessing.FunctionTransformer(np.log1p, feature_names_out="one-to-one")
    imputer = SimpleImputer(add_indicator=True)
    return ColumnTransformer(
        [
            ("scaled", make_pipeline(imputer, preprocessing.StandardScaler()), SENSORS[:2]),
            ("logarithm", logarithm, ["count"]),
            ("mode", preprocessing.OneHotEncoder(), ["mode"]),
            ("site", preprocessing.OneHotEncoder(handle_unknown="ignore"), ["site"]),
        ],
        **options,
    )


def create_forest():
    return ensemble.RandomForestClassifier(5, max_depth=4, random_state=0)


def create_scaled(estimator, weight=1.0):
    steps = [("scaled", preprocessing.StandardScaler(), SENSORS)]
    scaler = ColumnTransformer(steps, transformer_weights={"scaled": weight})
    return make_pipeline(scaler, estimator)


def create_calibrated(estimator, method):
    return CalibratedClassifierCV(create_scaled(estimator), method=method, cv=2)


def create_members():
    return [
        ("xgboost", create_scaled(XGBClassifier(**XGBOOST))),
        ("lightgbm", create_scaled(LGBMClassifier(**LIGHTGBM))),
        ("forest", create_scaled(create_forest())),
    ]


# Each value is the number of classes (0 for a regressor, -2 for two labels) and a factory.
PIPELINES = {
    "scaled": (2, lambda: create_scaled(XGBClassifier(**XGBOOST))),
    "binary forest": (2, lambda: create_scaled(create_forest())),
    "reversed": (3, lambda: create_scaled(create_forest(), -2.5)),
    "encoded": (0, lambda: make_pipeline(create_encoder(), LGBMRegressor(**LIGHTGBM))),
    "sparse": (
        2,
        lambda: make_pipeline(create_encoder(sparse_threshold=1), XGBClassifier(**XGBOOST)),
    ),
    "categorical": (
        0,
        lambda: make_pipeline(
            ColumnTransformer(
                [("site", preprocessing.OrdinalEncoder(), ["site"])], remainder="passthrough"
            ),
            ensemble.HistGradientBoostingRegressor(max_iter=8, categorical_features=[0]),
        ),
    ),
    "catboost": (
        0,
        lambda: make_pipeline(
            ColumnTransformer(
                [("site", preprocessing.OrdinalEncoder(dtype=int), ["site"])],
                remainder=preprocessing.StandardScaler(),
                verbose_feature_names_out=False,
            ).set_output(transform="pandas"),
            CatBoostRegressor(
                12,
                depth=3,
                cat_features=("site",),
                verbose=False,
                allow_writing_files=False,
                thread_count=1,
            ),
        ),
    ),
}
COMPOSITES = {
    "sigmoid": (2, lambda: create_calibrated(XGBClassifier(**XGBOOST), "sigmoid")),
    "isotonic": (3, lambda: create_calibrated(LGBMClassifier(**LIGHTGBM), "isotonic")),
    "temperature": (3, lambda: create_calibrated(XGBClassifier(**XGBOOST), "temperature")),
    "soft vote": (2, lambda: ensemble.VotingClassifier(create_members(), voting="soft")),
    "hard vote": (3, lambda: ensemble.VotingClassifier(create_members())),
    "blend": (
        0,
        lambda: ensemble.VotingRegressor(
            [
                ("xgboost", create_scaled(XGBRegressor(**XGBOOST))),
                ("lightgbm", create_scaled(LGBMRegressor(**LIGHTGBM))),
            ],
            weights=[1, 3],
        ),
    ),
    "target": (
        0,
        lambda: TransformedTargetRegressor(
            create_scaled(XGBRegressor(**XGBOOST)), func=np.log1p, inverse_func=np.expm1
        ),
    ),
    "two labels": (-2, lambda: create_scaled(MultiOutputClassifier(LGBMClassifier(**LIGHTGBM)))),
}


@cache
def fit_whole_model(kind):
    """Return the fitted object and its Ensemble."""
    class_count, create_model = (PIPELINES | COMPOSITES)[kind]
    frame, target = generate_readings()
    if kind in ("encoded", "sparse"):
        frame.loc[::9, "level"] = np.nan
    if class_count > 0:
        target = pd.qcut(target, class_count, labels=False)
    elif class_count < 0:
        target = np.column_stack([target > 6, target > 8]).astype(int)
    model = create_model().fit(frame, target)
    return model, ts.load(model)


def encode_rows(ensemble, frame):
    """Return `frame` as numbers, with codes for its categories."""
    columns = [
        column.map({value: code for code, value in enumerate(feature.categories or ())})
        if column.dtype == object
        else column
        for feature, (_, column) in zip(ensemble.inputs.features, frame.items(), strict=True)
    ]
    return np.nan_to_num(np.column_stack(columns).astype(np.float64))
