"""Workloads with extreme model shapes."""

from collections.abc import Callable

import numpy as np

from benchmarks.workloads import (
    WorkloadSpec,
    make_catboost_trainer,
    make_lightgbm_trainer,
    make_sklearn_trainer,
    make_xgboost_trainer,
)
from tests.support.public_data import load_diamonds, load_flights
from treesmith.model.arrays import Array


def make_synthetic_loader(
    row_count: int, feature_count: int, classes: int = 0
) -> Callable[[], tuple[Array, Array]]:
    """Return a loader of normally distributed, informative features and a noisy target."""

    def load_data() -> tuple[Array, Array]:
        random = np.random.default_rng(0)
        x = random.normal(size=(row_count, feature_count)).astype(np.float32)
        scores = np.sin(x) @ random.normal(size=(feature_count, max(classes, 1)))
        scores += random.normal(size=scores.shape)
        return x, scores.argmax(axis=1) if classes else scores.ravel()

    return load_data


def limit_rows(
    data: Callable[[], tuple[Array, Array]], row_count: int
) -> Callable[[], tuple[Array, Array]]:
    def load_data() -> tuple[Array, Array]:
        x, y = data()
        return x[:row_count], y[:row_count]

    return load_data


EDGE_SPECS: dict[str, WorkloadSpec] = {
    "30-stumps": (load_flights, make_xgboost_trainer(30, max_depth=1)),
    "1000-features": (
        make_synthetic_loader(14_000, 1000),
        make_lightgbm_trainer(200, "regression", feature_fraction=0.1, max_bin=63),
    ),
    "1000-thresholds": (
        make_synthetic_loader(50_000, 8),
        make_lightgbm_trainer(400, "regression", max_bin=1023, num_leaves=63),
    ),
    "10000-trees": (
        limit_rows(load_flights, 20_000),
        make_xgboost_trainer(10_000, max_depth=3, eta=0.02),
    ),
    "100-classes": (
        make_synthetic_loader(20_000, 12, classes=100),
        make_xgboost_trainer(20, "multi:softprob", num_class=100, max_depth=4),
    ),
    "vector-leaves": (
        lambda: load_diamonds("cut"),
        make_catboost_trainer(300, "MultiClass", depth=6),
    ),
    "forest-10-classes": (
        make_synthetic_loader(25_000, 12, classes=10),
        make_sklearn_trainer("RandomForestClassifier", n_estimators=50),
    ),
    "100000-leaves": (
        make_synthetic_loader(110_000, 8),
        make_sklearn_trainer("ExtraTreesRegressor", n_estimators=20),
    ),
}
