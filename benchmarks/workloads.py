"""The benchmark workloads: models trained on public data, and cached."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.public_data import CACHE
from tests.support.public_data import FLIGHT_CATEGORIES as FLIGHT_CATEGORIES
from tests.support.public_data import encode_table as encode_table
from tests.support.public_data import load_cached as load_cached
from tests.support.public_data import load_diamonds as load_diamonds
from tests.support.public_data import load_flights as load_flights
from tests.support.public_data import load_flights_table as load_flights_table
from tests.support.public_data import load_public_table as load_public_table
from treesmith.model.arrays import Array

HELD_OUT = 10_000
TRAINING_ROWS = 100_000


@dataclass(frozen=True)
class Workload:
    name: str
    library: str
    model: Any
    """An XGBoost or LightGBM Booster, a CatBoost model or a scikit-learn estimator."""
    rows: Array
    """Held-out float32 rows."""

    @property
    def source(self) -> Any:
        """The model's file, or the object for a library without a file format."""
        if self.library == "scikit-learn":
            return self.model
        suffix = {"XGBoost": "json", "LightGBM": "txt", "CatBoost": "cbm"}[self.library]
        path: Path = CACHE / f"{self.name}.{suffix}"
        if not path.exists():
            self.model.save_model(str(path))
        return path


Trainer = tuple[str, Callable[[Array, Array], Any]]
WorkloadSpec = tuple[Callable[[], tuple[Array, Array]], Trainer]


def make_xgboost_trainer(
    rounds: int, objective: str = "binary:logistic", **settings: Any
) -> Trainer:
    def fit(x: Array, y: Array) -> Any:
        import xgboost

        return xgboost.train({"objective": objective, **settings}, xgboost.DMatrix(x, y), rounds)

    return "XGBoost", fit


def make_lightgbm_trainer(
    rounds: int, objective: str = "binary", categorical: int = 0, **settings: Any
) -> Trainer:
    def fit(x: Array, y: Array) -> Any:
        import lightgbm

        data = lightgbm.Dataset(x, y, categorical_feature=list(range(categorical)))
        return lightgbm.train({"objective": objective, "verbose": -1, **settings}, data, rounds)

    return "LightGBM", fit


def make_catboost_trainer(rounds: int, loss: str = "Logloss", **settings: Any) -> Trainer:
    def fit(x: Array, y: Array) -> Any:
        import catboost

        regression = loss == "RMSE"
        estimator_class = catboost.CatBoostRegressor if regression else catboost.CatBoostClassifier
        quiet = {"verbose": False, "allow_writing_files": False}
        return estimator_class(iterations=rounds, loss_function=loss, **quiet, **settings).fit(x, y)

    return "CatBoost", fit


def make_sklearn_trainer(estimator: str, **settings: Any) -> Trainer:
    def fit(x: Array, y: Array) -> Any:
        import sklearn.ensemble

        return getattr(sklearn.ensemble, estimator)(random_state=0, **settings).fit(x, y)

    return "scikit-learn", fit


WORKLOAD_SPECS: dict[str, WorkloadSpec] = {
    "xgb-d6": (load_flights, make_xgboost_trainer(500, max_depth=6, eta=0.1)),
    "xgb-d10": (load_flights, make_xgboost_trainer(200, max_depth=10, eta=0.1)),
    "xgb-5class": (
        lambda: load_diamonds("cut"),
        make_xgboost_trainer(100, "multi:softprob", num_class=5),
    ),
    "lgb-31": (load_flights, make_lightgbm_trainer(500, num_leaves=31)),
    "lgb-255-cat": (load_flights, make_lightgbm_trainer(200, categorical=3, num_leaves=255)),
    "cat-d6": (load_flights, make_catboost_trainer(1000, depth=6)),
    "rf-deep": (
        lambda: load_diamonds("price"),
        make_sklearn_trainer("RandomForestRegressor", n_estimators=100, min_samples_leaf=5),
    ),
}


def load_workload(name: str, specs: dict[str, WorkloadSpec] = WORKLOAD_SPECS) -> Workload:
    data, (library, fit) = specs[name]

    def train_model() -> tuple[Any, Array]:
        x, y = data()
        training = slice(HELD_OUT, HELD_OUT + TRAINING_ROWS)
        return fit(x[training], y[training]), x[:HELD_OUT].copy()

    model, rows = load_cached(name, train_model)
    # An unpickled array has a non-singleton dtype object, which slows every engine's type checks.
    return Workload(name, library, model, rows.view(np.float32))
