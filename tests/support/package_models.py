"""Models with records that have missing and unseen values, for the tests of exported packages."""

from dataclasses import dataclass, field
from functools import cache

import catboost
import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn.ensemble import GradientBoostingRegressor
from sklearn.feature_extraction import DictVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import treesmith as ts
from tests.support.loan_pipelines import LOANS, RECORDS, RISK, fit_pipeline

# More than one chunk of a batch.
RECORD_COUNT = 600
AWKWARD_NAMES = [
    *("class", "type", "func", "self", "Self", "default", "toString", "wait", "constructor"),
    *("__proto__", "_", "-", "a b", "a_b", "aB", "A B", "a_b_2", "1", "1.5", "15", "setNumber"),
    *("年龄", "größe", "Ünï", "İ", "ǅ", "आयु", "😀", "\u202e", "\ufeff", "\u2028", "\0", "x" * 300),
    *('"', "'", "\\", "\\u000a", "*/", "/*", "//", "`", "${x}", "{{ x }}", "a\nb", "\r", "%s"),
    *("@deprecated", "{@code", "<b>&amp;", "-->", "[link]", "go:embed x"),
]
AWKWARD_LABELS = ['"*/\\u0022\n', "é😀", "${`}"]
HOMES = ["rent", "Own Home", "größe 年😀", "?"]
# The long one outgrows a package's first text buffer.
UNSEEN_HOMES = ["boat", "", " rent ", "é" * 700]


@dataclass(frozen=True)
class Case:
    source: object
    records: list[dict]
    refused: tuple[str, object, int] | None = None
    """A feature, a value of it that the model refuses, and the treesmith_status."""
    explain: bool = False
    options: dict = field(default_factory=dict)

    def load_ensemble(self):
        return ts.load(self.source, **self.options)


def generate_customers(seed, homes, shops):
    random = np.random.default_rng(seed)
    is_missing = random.random(RECORD_COUNT) < 0.1
    return pd.DataFrame(
        {
            "age": np.where(is_missing, np.nan, random.normal(40, 10, RECORD_COUNT)),
            "home": pd.Series(random.choice(np.array(homes, object), RECORD_COUNT), dtype=object),
            "shop": random.choice(shops, RECORD_COUNT),
            "member": random.random(RECORD_COUNT) < 0.5,
        }
    )


def to_records(frame):
    return [
        {name: None if pd.isna(value) else value for name, value in record.items()}
        for record in frame.to_dict("records")
    ]


@cache
def create_library_cases():
    training = generate_customers(0, HOMES, [101, 205, 307])
    risk = training.age.fillna(70) / 10 + training.home.str.len() % 3 + training.shop % 7
    risk = (risk + training.member).to_numpy()
    is_high, level = risk > np.median(risk), np.digitize(risk, np.quantile(risk, [0.3, 0.6]))
    categorical = training.astype(dict.fromkeys(["home", "shop", "member"], "category"))
    known = generate_customers(1, [*HOMES, None], [101, 205, 307])
    unseen = generate_customers(1, [*HOMES, *UNSEEN_HOMES, None], [101, 205, 307, 999])

    xgb = xgboost.XGBClassifier(n_estimators=20, max_depth=4, enable_categorical=True)
    xgb.fit(categorical.astype({"member": float}), is_high)
    lgb = lightgbm.LGBMClassifier(n_estimators=8, min_data_per_group=5, verbose=-1)
    lgb.fit(categorical, np.array(AWKWARD_LABELS)[level])
    cat = catboost.CatBoostClassifier(
        30, depth=4, one_hot_max_size=1, cat_features=["home", "shop"], thread_count=1
    )
    cat.set_params(verbose=False, allow_writing_files=False)
    cat.fit(training.astype({"member": float}), is_high)
    hashed = unseen.fillna({"home": "boat"}).astype({"shop": str, "member": float})
    return {
        "xgboost": Case(xgb, to_records(known.astype({"member": float})), ("home", "boat", 4)),
        "lightgbm": Case(lgb, to_records(unseen), ("home", "RENT", 4), explain=True),
        "catboost": Case(cat, to_records(hashed), ("shop", None, 3), explain=True),
    }


def create_pipeline_cases():
    loans = pd.concat([LOANS, LOANS.assign(home="boat", term=7, rate=LOANS.rate + 0.05)])
    sparse = [*RECORDS, *({**record, "home": "boat"} for record in RECORDS)]
    return {
        "calibrated": Case(fit_pipeline("calibrated"), to_records(loans)),
        "vectorizer": Case(fit_pipeline("vectorizer"), sparse),
    }


def create_numeric_cases():
    names = AWKWARD_NAMES + [f"f{index}" for index in range(1000 - len(AWKWARD_NAMES))]
    matrix = np.random.default_rng(2).normal(size=(150, len(names))).round(2)
    targets = np.stack([matrix[:, :30].sum(1) > 0, matrix[:, -1] > matrix[:, 40]], axis=1)
    matrix[::7, ::3] = np.nan
    wide = xgboost.XGBClassifier(n_estimators=20, max_depth=3, max_bin=8).fit(matrix, targets)
    dense = pd.concat([LOANS, LOANS])[["rate", "term"]].astype(float)
    strict = make_pipeline(FunctionTransformer(np.log1p), GradientBoostingRegressor())
    strict.fit(dense[: len(RISK)], RISK)
    # An absent key is zero. The keys differ only in letter case, which Go's JSON tags ignore.
    counts = np.random.default_rng(3).integers(-2, 4, (RECORD_COUNT, 2))
    sparse = [{k: v for k, v in zip("nN", row, strict=True) if v} for row in counts.tolist()]
    vectorized = make_pipeline(
        DictVectorizer(sparse=False), lightgbm.LGBMRegressor(n_estimators=8, verbose=-1)
    )
    vectorized.fit(sparse, counts @ [1, 2])
    return {
        "counts": Case(vectorized, sparse, explain=True),
        "wide": Case(
            wide, to_records(pd.DataFrame(matrix, columns=names)), options={"feature_names": names}
        ),
        "strict": Case(strict, to_records(dense), ("term", -2.0, 6)),
    }


@cache
def create_cases():
    return create_library_cases() | create_pipeline_cases() | create_numeric_cases()
