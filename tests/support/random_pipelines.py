"""Draws scikit-learn pipelines, with their training data, from all supported steps and options."""

import warnings
from dataclasses import dataclass

import catboost
import category_encoders
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import xgboost
from sklearn import ensemble, feature_selection, impute, preprocessing, tree
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.feature_extraction import DictVectorizer
from sklearn.model_selection import KFold
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline

from treesmith import train
from treesmith.importers.pipelines.arithmetic import MONOTONE_FUNCTIONS
from treesmith.importers.pipelines.steps import CATEGORY_ENCODERS

ROW_COUNT = 200
NUMBERS = ["normal", "amount", "count", "ratio", "empty"]
TEXTS = ["city", "plan"]
CATEGORIES = [*TEXTS, "grade", "flag"]
RAW_SCORE_OPTIONS = {
    "xgboost": {"output_margin": True},
    "lightgbm": {"raw_score": True},
    "catboost": {"prediction_type": "RawFormulaVal", "thread_count": 1},
}


@dataclass
class Case:
    pipeline: Pipeline
    training: pd.DataFrame
    container: str
    """What the pipeline was fitted on: pandas, polars, array or dicts."""

    def convert_rows(self, frame):
        if self.container == "array":
            return frame.to_numpy()
        if self.container == "dicts":
            return frame.to_dict("records")
        if self.container == "polars":
            return pl.DataFrame({name: convert_to_polars(frame[name]) for name in frame})
        return frame

    def predict(self, frame):
        """Return the raw scores, since a link function may differ in the last bit."""
        estimator, options = self.pipeline[-1], {}
        package = type(estimator).__module__.partition(".")[0]
        if package in RAW_SCORE_OPTIONS:
            method, options = "predict", RAW_SCORE_OPTIONS[package]
        else:
            names = ("decision_function", "predict_proba", "predict")
            method = next(name for name in names if hasattr(estimator, name))
        with warnings.catch_warnings(action="ignore"):
            scores = getattr(self.pipeline, method)(self.convert_rows(frame), **options)
        return np.asarray(scores).reshape(len(frame), -1)


def convert_to_polars(series):
    if series.dtype.kind in "fib":
        return pl.Series(series.to_numpy())
    return pl.Series([None if pd.isna(value) else value for value in series], dtype=pl.String)


def draw_case(seed):
    """Return the seed's first pipeline that the libraries can fit and score."""
    rng = np.random.default_rng(seed)
    while True:
        case, target = Generator(rng).draw_unfitted_case()
        try:
            with warnings.catch_warnings(action="ignore"):
                case.pipeline.fit(case.convert_rows(case.training), target)
            case.predict(case.training)
        except Exception:  # Many combinations of options and data are invalid.
            continue
        return case


class Generator:
    def __init__(self, rng):
        self.rng = rng
        self.container = self.choose(*["pandas"] * 6, "polars", "polars", "array", "array", "dicts")
        self.class_count = self.choose(0, 0, 0, 2, 3)
        self.marker = self.choose(*[np.nan] * 5, -1)

    def choose(self, *options):
        return options[self.rng.integers(len(options))]

    def flip(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def draw_unfitted_case(self):
        frame, target = self.draw_data()
        if self.container == "dicts":
            dtype = self.choose(np.float64, np.float32)
            steps = [DictVectorizer(dtype=dtype, sparse=self.flip(), sort=self.flip())]
            steps += [self.draw_imputer()] * self.flip() + self.draw_tail()
            return Case(make_pipeline(*steps, self.draw_estimator()), frame, "dicts"), target
        layouts = ["columns"] * 4 + ["numbers"] + ["native"] * (self.container == "pandas")
        layout = self.choose(*layouts)
        if layout == "native":
            return self.draw_native_case(frame), target
        if layout == "numbers":
            frame = frame[[*NUMBERS[: self.choose(4, 5)], "grade"]]
            steps = [self.draw_numeric_branch(), *self.draw_tail()]
        else:
            steps = [self.draw_column_transformer(list(frame)), *self.draw_tail()]
        pipeline = make_pipeline(*steps, self.draw_estimator())
        if self.flip(0.3):
            pipeline.set_output(transform=self.choose("pandas", "polars"))
        return Case(pipeline, frame, self.container), target

    def draw_data(self):
        rng, count = self.rng, ROW_COUNT
        cities = ["Oslo", "Lima", "a=b", "São Paulo", "Rare"]
        frame = pd.DataFrame(
            {
                "normal": rng.normal(size=count).round(self.choose(1, 2, 15)),
                "amount": rng.lognormal(6, 1, count).round(self.choose(0, 2)) + 1,
                "count": rng.poisson(2, count),
                "ratio": rng.uniform(0.01, 0.99, count).round(3),
                "empty": np.nan if self.flip(0.15) else 1e6 + rng.integers(0, 50, count) / 8,
                "city": pd.Series(rng.choice(cities, count, p=[0.4, 0.3, 0.17, 0.1, 0.03])),
                "plan": pd.Series(rng.choice(["basic", "plus"], count)),
                "grade": rng.integers(1, 5, count) * 100,
                "flag": rng.random(count) < 0.4,
            }
        ).astype(dict.fromkeys(TEXTS, object))
        if self.flip(0.6):
            for name in "normal", "ratio":
                frame.loc[rng.random(count) < 0.1, name] = self.marker
        for missing in self.choose([], [], [np.nan], [np.nan], [None], [np.nan, None]):
            frame.loc[rng.random(count) < 0.1, "city"] = missing
        target = sum(
            np.sin(rng.uniform(1, 9) * frame[name].astype(str).rank(na_option="top") / count)
            for name in frame
        ).to_numpy()
        if self.container == "pandas":
            frame["count"] = frame["count"].astype(self.choose("int64", "Int64", "float64"))
            frame["grade"] = frame["grade"].astype(self.choose("int64", "float64", "category"))
            frame["flag"] = frame["flag"].astype(self.choose("bool", "boolean"))
            for name in TEXTS:
                frame[name] = frame[name].astype(self.choose(object, object, "str", "category"))
        if self.flip(0.2):
            frame = frame.astype({"normal": "float32", "amount": "float32", "ratio": "float32"})
        if self.class_count:
            target = pd.qcut(target, self.class_count, labels=False)
        return frame, target

    def draw_column_transformer(self, names):
        numbers = [name for name in NUMBERS if self.flip(0.7)] or ["normal"]
        split = self.rng.integers(len(numbers))
        branches = [
            ("first", self.draw_numeric_branch(), numbers[split:]),
            ("second", self.draw_numeric_branch(), numbers[: split + self.flip(0.2)]),
            ("texts", self.choose(*[self.draw_category_branch("Lima")] * 9, "drop"), TEXTS),
            ("others", self.draw_category_branch(np.nan), CATEGORIES[2 : self.choose(2, 3, 4)]),
        ]
        if self.flip(0.15):
            inner = ColumnTransformer(
                [("inner", self.draw_numeric_branch(), [0])], remainder="passthrough"
            )
            branches[0] = ("first", inner, branches[0][2])
        remainder = self.choose("drop", "drop", "passthrough", self.draw_imputer())
        return ColumnTransformer(
            [(name, step, self.draw_selector(names, columns)) for name, step, columns in branches],
            remainder=remainder,
            sparse_threshold=self.choose(0, 0.3, 1),
            transformer_weights=self.choose(None, None, {"first": -2.5, "texts": 3}),
        )

    def draw_selector(self, names, columns):
        indices = [names.index(name) for name in columns]
        selectors = [indices, [name in columns for name in names], lambda _: indices]
        if indices and indices == list(range(indices[0], indices[-1] + 1)):
            selectors.append(slice(indices[0], indices[-1] + 1))
        if self.container != "array":
            selectors += [columns, columns]
        if self.container == "pandas" and columns:
            selectors.append(make_column_selector(f"^(?:{'|'.join(columns)})$"))
        return self.choose(*selectors)

    def draw_numeric_branch(self, depth=0):
        if depth == 0 and self.flip(0.15):
            indicator = impute.MissingIndicator(
                missing_values=self.marker,
                features=self.choose("all", "missing-only"),
                error_on_new=self.flip() and self.marker != -1,
            )
            second = self.choose(indicator, "passthrough", "drop", self.draw_numeric_branch(1))
            return FeatureUnion(
                [("left", self.draw_numeric_branch(1)), ("right", second)],
                transformer_weights=self.choose(None, {"left": 0.1}),
            )
        steps = [self.draw_imputer()] * self.flip(0.6)
        steps += [self.draw_numeric_step() for _ in range(self.choose(0, 1, 1, 1, 2))]
        return make_pipeline(*steps) if steps else "passthrough"

    def draw_imputer(self):
        strategy = self.choose("mean", "median", "most_frequent", "constant")
        return impute.SimpleImputer(
            missing_values=self.marker,
            strategy=strategy,
            fill_value=self.choose(None, -7) if strategy == "constant" else None,
            add_indicator=self.flip(0.4),
            keep_empty_features=self.flip(),
        )

    def draw_scaler(self):
        return self.choose(
            preprocessing.StandardScaler(with_mean=self.flip(0.7), with_std=self.flip(0.8)),
            preprocessing.MinMaxScaler(self.choose((0, 1), (1, 3), (-1, 1)), clip=self.flip()),
            preprocessing.MaxAbsScaler(clip=self.flip()),
            preprocessing.RobustScaler(with_centering=self.flip(0.7), unit_variance=self.flip()),
        )

    def draw_numeric_step(self):
        function = self.choose(np.log1p, np.sqrt, self.choose(*MONOTONE_FUNCTIONS))
        return self.choose(
            self.draw_scaler(),
            self.draw_scaler(),
            preprocessing.QuantileTransformer(
                n_quantiles=self.choose(10, 200),
                output_distribution=self.choose("uniform", "normal"),
            ),
            preprocessing.PowerTransformer(
                self.choose("yeo-johnson", "box-cox"), standardize=self.flip()
            ),
            preprocessing.FunctionTransformer(
                function, validate=self.flip(0.2), feature_names_out="one-to-one"
            ),
            self.choose(
                preprocessing.Binarizer(threshold=self.choose(0, 0.3, 2)),
                preprocessing.KBinsDiscretizer(
                    self.choose(3, 8),
                    encode=self.choose("onehot", "onehot-dense", "ordinal"),
                    strategy=self.choose("uniform", "quantile"),
                    dtype=self.choose(None, np.float32),
                ),
            ),
        )

    def draw_category_branch(self, marker):
        imputer = impute.SimpleImputer(
            missing_values=self.choose(np.nan, np.nan, np.nan, None, pd.NA, marker),
            strategy=self.choose("most_frequent", "constant"),
            add_indicator=self.flip(0.2),
        )
        steps = [imputer] * self.flip(0.4) + [self.draw_encoder()]
        return make_pipeline(*steps, *[self.draw_scaler()] * self.flip(0.15))

    def draw_encoder(self):
        infrequent = self.choose({}, {}, {"min_frequency": 25}, {"max_categories": 3})
        one_hot = preprocessing.OneHotEncoder(
            drop=self.choose(None, None, "first", "if_binary"),
            sparse_output=self.flip(),
            dtype=self.choose(np.float64, np.float32, np.int64, bool),
            handle_unknown=self.choose("error", "ignore", "infrequent_if_exist", "warn"),
            **infrequent,
        )
        unknown = self.choose(None, -1, np.nan)
        ordinal = preprocessing.OrdinalEncoder(
            handle_unknown="error" if unknown is None else "use_encoded_value",
            unknown_value=unknown,
            encoded_missing_value=self.choose(np.nan, -2),
            dtype=self.choose(np.float64, np.float32, np.int64),
            **infrequent,
        )
        target = preprocessing.TargetEncoder(
            target_type="auto" if self.class_count else "continuous",
            smooth=self.choose("auto", 5.0),
            cv=KFold(3),
        )
        contributed = getattr(category_encoders, self.choose(*CATEGORY_ENCODERS))(
            handle_unknown=self.choose("value", "value", "error", "return_nan", "indicator"),
            handle_missing=self.choose("value", "value", "error", "return_nan", "indicator"),
            drop_invariant=self.flip(0.2),
        )
        return self.choose(one_hot, one_hot, ordinal, target, contributed)

    def draw_tail(self):
        """Return the steps that apply to all columns."""
        selection = feature_selection
        selector = self.choose(
            selection.VarianceThreshold(0.1),
            selection.SelectKBest(selection.f_regression, k=4),
            selection.SelectPercentile(selection.f_regression, percentile=70),
            selection.SelectFromModel(tree.DecisionTreeRegressor(max_depth=5, random_state=0)),
            selection.RFE(tree.DecisionTreeRegressor(max_depth=3, random_state=0), step=5),
        )
        return [self.draw_numeric_step()] * self.flip(0.2) + [selector] * self.flip(0.2)

    def draw_native_case(self, frame):
        """Return a pipeline whose estimator handles the categories itself."""
        library = self.choose("xgboost", "lightgbm", "histogram", "catboost", "catboost")
        names = CATEGORIES[: self.choose(2, 3)]
        branch = "passthrough"
        if library == "catboost":
            frame = frame.astype(dict.fromkeys(TEXTS, object) | {"grade": "int64"})
            branch = self.choose(
                branch,
                impute.SimpleImputer(strategy=self.choose("constant", "most_frequent")),
                preprocessing.OrdinalEncoder(
                    dtype=np.int64,
                    handle_unknown="use_encoded_value",
                    unknown_value=-1,
                    encoded_missing_value=-2,
                ),
            )
            options = {"cat_features": names, "one_hot_max_size": self.choose(2, 10)}
        else:
            frame = frame.astype(dict.fromkeys(names, "category"))
            options = {"enable_categorical": True} if library == "xgboost" else {}
        columns = ColumnTransformer(
            [("numbers", self.draw_numeric_branch(1), NUMBERS[:4]), ("categories", branch, names)],
            verbose_feature_names_out=False,
        ).set_output(transform="pandas")
        return Case(
            make_pipeline(columns, self.draw_estimator(library, **options)), frame, "pandas"
        )

    def draw_estimator(self, library=None, **options):
        libraries = ["xgboost"] * 3 + ["lightgbm"] * 2 + ["catboost", "histogram", "sklearn", "own"]
        module, name, defaults = {
            "xgboost": (xgboost, "XGB", {"n_estimators": 8, "max_depth": 4, "n_jobs": 1}),
            "lightgbm": (
                lightgbm,
                "LGBM",
                {"n_estimators": 8, "min_child_samples": 4, "min_data_per_group": 4}
                | {"zero_as_missing": self.flip(0.2), "verbose": -1, "n_jobs": 1},
            ),
            "catboost": (
                catboost,
                "CatBoost",
                {"iterations": 10, "depth": 4, "thread_count": 1}
                | {"verbose": 0, "allow_writing_files": False},
            ),
            "histogram": (ensemble, "HistGradientBoosting", {"max_iter": 6, "min_samples_leaf": 8}),
            "sklearn": (
                ensemble,
                self.choose("RandomForest", "ExtraTrees", "GradientBoosting"),
                {"n_estimators": 4, "max_depth": 6, "random_state": 0},
            ),
            "own": (train, self.choose("RandomForest", "GradientBoosting"), {"n_estimators": 4}),
        }[library or self.choose(*libraries)]
        role = "Classifier" if self.class_count else "Regressor"
        return getattr(module, name + role)(**defaults, **options)
