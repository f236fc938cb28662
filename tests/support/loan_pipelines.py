"""Small fitted pipelines on raw columns, one for each kind of input rule."""

from functools import cache

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBClassifier, XGBRegressor

import treesmith as ts


def generate_loans(row_count=300):
    """`home` has NaN, `channel` has both NaN and None, and no pipeline uses `note`."""
    random = np.random.default_rng(0)

    def draw_objects(*values):
        return pd.Series(random.choice(np.array(values, object), row_count), dtype=object)

    columns = {
        "income": np.where(random.random(row_count) < 0.1, np.nan, random.normal(5, 2, row_count)),
        "rate": random.integers(1, 30, row_count) / 10,
        "note": draw_objects("a", "b"),
        "home": draw_objects("own", "rent", "rent", "other", np.nan),
        "channel": draw_objects("web", "shop", None, np.nan),
        "term": random.choice([12, 36, 60], row_count),
    }
    return pd.DataFrame(columns).round(1)


LOANS = generate_loans()
RISK = (
    np.sin(3 * LOANS["income"].fillna(0))
    + np.cos(9 * LOANS["rate"])
    + LOANS["home"].map({"own": 1, "rent": 2, "other": -1}).fillna(2)
    + [{"web": 1, "shop": 2, None: 4}.get(channel, 0) for channel in LOANS["channel"]]
    + LOANS["term"] / 30
)
RECORDS = [
    {key: value for key, value in record.items() if value is not None and value == value}
    for record in LOANS.drop(columns="note").to_dict("records")
]
"""The loans without the keys of their missing values."""


def create_preprocessing(handle_unknown):
    encoder = OneHotEncoder(handle_unknown=handle_unknown)
    return ColumnTransformer(
        [
            ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), ["income", "rate"]),
            ("home", make_pipeline(SimpleImputer(strategy="most_frequent"), encoder), ["home"]),
            ("others", encoder, ["channel", "term"]),
        ],
        sparse_threshold=0,
    )


@cache
def fit_pipeline(name):
    """`name` is "ignore" or "error", for `handle_unknown`, or "calibrated" or "vectorizer"."""
    options = {"n_estimators": 12, "max_depth": 5, "n_jobs": 1}
    if name == "vectorizer":
        tree = DecisionTreeRegressor(max_depth=8, random_state=0)
        return make_pipeline(DictVectorizer(sparse=False), tree).fit(RECORDS, RISK)
    if name == "calibrated":
        pipeline = make_pipeline(create_preprocessing("ignore"), XGBClassifier(**options))
        return CalibratedClassifierCV(pipeline, method="isotonic", cv=2).fit(LOANS, RISK > 4)
    return make_pipeline(create_preprocessing(name), XGBRegressor(**options)).fit(LOANS, RISK)


@cache
def compile_pipeline(name, policy=None):
    return ts.compile(fit_pipeline(name), unseen_category=policy)
