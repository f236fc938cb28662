"""Estimator specifications in text: `[NAME=]KIND[:PARAMETER=VALUE,...]`.

KIND must be a key of `KINDS`, and a value is only ever a number, a boolean, none or text. Values
joined by `/` form a tuning grid.
"""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Self

import numpy as np
import polars as pl
from sklearn import compose, impute, linear_model, pipeline, preprocessing
from sklearn.base import BaseEstimator

from treesmith.errors import DataError, TreesmithError
from treesmith.evaluate.comparison.candidates import Candidate
from treesmith.evaluate.comparison.estimators import PARAMETER_ALIASES
from treesmith.model.arrays import Array
from treesmith.train.boosting.settings import build_tree_params
from treesmith.train.jobs import Job

_PATTERN = re.compile(r"(?:(?P<name>[^=:]+)=)?(?P<kind>\w+)(?::(?P<parameters>.*))?", re.DOTALL)
_LITERALS = {"true": True, "false": False, "none": None}
_SHARED_PARAMETERS = ("n_estimators", "learning_rate", "early_stopping_rounds")


@dataclass(frozen=True)
class _Context:
    job: Job
    seed: int
    threads: int | None
    overridden: frozenset[str]
    """The common names of the parameters that the user set."""

    @property
    def is_classification(self) -> bool:
        return self.job.task == "classification"

    @property
    def categorical_indices(self) -> list[int]:
        dtypes = (pl.String, pl.Categorical, pl.Enum)
        return [index for index, dtype in enumerate(self.job.features.dtypes) if dtype in dtypes]

    def build_estimator(self, method: str) -> BaseEstimator:
        """Return the estimator that `treesmith train --method` would fit."""
        options = {"oob_score": False} if method == "forest" else {}
        estimator = self.job.create_estimator(method, {"random_state": self.seed} | options)
        if method == "boosting":  # Its default scales with the row count; LightGBM needs a number.
            min_rows = build_tree_params(estimator, len(self.job.target)).min_rows
            estimator.set_params(min_child_samples=min_rows)
        return estimator

    def get_shared_parameters(self, *extra_names: str) -> dict[str, object]:
        """Return the seed and training budget of `boosting`, for another library's booster."""
        parameters = self.build_estimator("boosting").get_params()
        names = {"random_state", *_SHARED_PARAMETERS, *extra_names} - self.overridden
        return {name: parameters[name] for name in sorted(names)}

    def import_estimator(self, module: str, prefix: str) -> type[BaseEstimator]:
        suffix = "Classifier" if self.is_classification else "Regressor"
        return getattr(_import_optional(module), prefix + suffix)

    def encode_categories(self) -> list[pl.Series]:
        """Replace each category with its alphabetical rank, which is independent of the target."""
        columns = self.job.features.get_columns()
        for index in self.categorical_indices:
            columns[index] = columns[index].cast(pl.String).rank("dense") - 1
        return columns

    def to_matrix(self) -> Array:
        columns = self.encode_categories()
        for column in columns:
            if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
                raise DataError(f"the column {column.name!r} is {column.dtype}; leave it out")
        return np.column_stack([column.cast(pl.Float64).to_numpy() for column in columns])

    def to_pandas(self, missing_code: int | None = None) -> object:
        """Return a frame with categorical dtypes. CatBoost needs a code for missing categories."""
        frame = _import_optional("pandas").DataFrame(self.to_matrix())
        for index in self.categorical_indices:
            if missing_code is not None:
                frame[index] = frame[index].fillna(missing_code).astype(int)
            frame[index] = frame[index].astype("category")
        return frame.add_prefix("f")


def _import_optional(module: str) -> ModuleType:
    if find_spec(module) is None:
        raise TreesmithError(f"this needs the package {module}; install it")
    return import_module(module)


def _build_treesmith(method: str, context: _Context) -> Candidate:
    if method == "adaboost" and not context.is_classification:
        raise DataError("adaboost only classifies; choose boosting for a numeric target")
    estimator = context.build_estimator(method)
    if "n_jobs" in estimator.get_params():
        estimator.set_params(n_jobs=context.threads)
    # Every kind gets the same category codes. As text, they keep their order and stay categorical.
    columns = context.encode_categories()
    for index in context.categorical_indices:
        columns[index] = "c" + columns[index].cast(pl.String).str.zfill(10)
    features = pl.DataFrame(dict(zip(context.job.features.columns, columns, strict=True)))
    return Candidate(estimator, x=features)


def _build_xgboost(context: _Context) -> Candidate:
    types = np.full(context.job.features.width, "q")
    types[context.categorical_indices] = "c"
    estimator = context.import_estimator("xgboost", "XGB")(
        n_jobs=context.threads,
        enable_categorical=True,
        feature_types=types.tolist(),
        **context.get_shared_parameters(),
    )
    return Candidate(estimator, x=context.to_matrix())


def _build_lightgbm(context: _Context) -> Candidate:
    options = {"n_jobs": context.threads, "verbose": -1, "early_stopping_rounds": 0}
    parameters = options | context.get_shared_parameters("min_child_samples")
    estimator = context.import_estimator("lightgbm", "LGBM")(**parameters)
    return Candidate(estimator, x=context.to_pandas())


def _build_catboost(context: _Context) -> Candidate:
    estimator = context.import_estimator("catboost", "CatBoost")(
        thread_count=context.threads or -1,
        verbose=False,
        allow_writing_files=False,
        cat_features=context.categorical_indices,
        **context.get_shared_parameters(),
    )
    return Candidate(estimator, x=context.to_pandas(missing_code=-1))


def _build_linear(context: _Context) -> Candidate:
    numeric = pipeline.make_pipeline(
        impute.SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True),
        preprocessing.StandardScaler(),
    )
    categorical = preprocessing.OneHotEncoder(handle_unknown="ignore"), context.categorical_indices
    columns = compose.make_column_transformer(categorical, remainder=numeric)
    classifier = linear_model.LogisticRegression(max_iter=1000)
    model = classifier if context.is_classification else linear_model.Ridge()
    estimator = pipeline.Pipeline([("columns", columns), ("model", model)])
    return Candidate(estimator, x=context.to_matrix())


def _build_constant(context: _Context) -> Candidate:
    estimator = context.import_estimator("sklearn.dummy", "Dummy")()
    return Candidate(estimator, x=np.zeros((context.job.features.height, 1)))


KINDS: dict[str, Callable[[_Context], Candidate]] = {
    **{
        kind: partial(_build_treesmith, kind) for kind in ("boosting", "forest", "tree", "adaboost")
    },
    "xgboost": _build_xgboost,
    "lightgbm": _build_lightgbm,
    "catboost": _build_catboost,
    "linear": _build_linear,
    "constant": _build_constant,
}


@dataclass(frozen=True)
class EstimatorSpecification:
    name: str
    kind: str
    parameters: dict[str, list[object]]

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _PATTERN.fullmatch(text)) or match["kind"] not in KINDS:
            raise DataError(
                f"{text!r} is neither a file nor an estimator; give a model's path, or "
                f"KIND:PARAMETER=VALUE,... where KIND is one of {', '.join(KINDS)}"
            )
        parameters: dict[str, list[object]] = {}
        for assignment in filter(None, (match["parameters"] or "").split(",")):
            key, _, values = map(str.strip, assignment.partition("="))
            if not values or key in parameters:
                raise DataError(f"in {text!r}, give {key!r} once, as {key}=VALUE or {key}=A/B/C")
            parameters[key] = [_parse_value(value.strip()) for value in values.split("/")]
        return cls(match["name"] or text, match["kind"], parameters)

    def build_candidate(self, job: Job, seed: int, threads: int | None) -> Candidate:
        overridden = frozenset(PARAMETER_ALIASES.get(name, name) for name in self.parameters)
        base = KINDS[self.kind](_Context(job, seed, threads, overridden))
        step, prefix = (base.model[-1], "model__") if self.kind == "linear" else (base.model, "")
        # The boosters accept any keyword, and would silently ignore a misspelled one.
        known = {*step.get_params(), *inspect.signature(type(step)).parameters} - {"kwargs"}
        grid = {}
        for key, values in self.parameters.items():
            if key not in known:
                matches = ", ".join(get_close_matches(key, known, n=3, cutoff=0))
                raise DataError(f"{self.kind} has no parameter {key!r}; the closest are {matches}")
            if len(values) > 1:
                grid[prefix + key] = values
            else:
                step.set_params(**{key: values[0]})
        return Candidate(base.model, grid, base.x, self.name)


def _parse_value(text: str) -> object:
    for number_type in int, float:
        with suppress(ValueError):
            return number_type(text)
    return _LITERALS.get(text.lower(), text)
