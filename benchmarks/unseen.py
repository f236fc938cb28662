"""Eight workloads on other public data, which were drawn after the kernels were tuned."""

from collections.abc import Callable

import numpy as np

from benchmarks.workloads import (
    WorkloadSpec,
    make_catboost_trainer,
    make_lightgbm_trainer,
    make_sklearn_trainer,
    make_xgboost_trainer,
)
from tests.support.public_data import encode_table, load_public_table
from treesmith.model.arrays import Array


def make_loader(
    package: str, name: str, target: str, drop: str = ""
) -> Callable[[], tuple[Array, Array]]:
    """Return a loader. `drop` holds the space-separated columns to omit."""

    def load_data() -> tuple[Array, Array]:
        table = (
            load_public_table(package, name).dropna(subset=target).sample(frac=1, random_state=0)
        )
        y = encode_table(table[[target]]).ravel()
        x = encode_table(table.drop(columns=[target, *drop.split()]))
        return x, y.astype(int) if len(np.unique(y)) < 20 else y

    return load_data


UNSEEN: dict[str, WorkloadSpec] = {
    "injury-cat-7class": (
        make_loader("DAAG", "nassCDS", "injSeverity", drop="caseid dead"),
        make_catboost_trainer(200, "MultiClass", depth=6),
    ),
    "earnings-xgb-3trees": (
        make_loader("AER", "CPSSW8", "earnings"),
        make_xgboost_trainer(3, "reg:squarederror", max_depth=6),
    ),
    "births-lgb-63": (
        make_loader("AER", "Fertility", "morekids"),
        make_lightgbm_trainer(150, num_leaves=63),
    ),
    "words-xgb-d4": (
        make_loader("carData", "GSSvocab", "vocab"),
        make_xgboost_trainer(400, "reg:squarederror", max_depth=4, eta=0.05),
    ),
    "doctor-cat-d8": (
        make_loader("COUNT", "rwm", "docvis"),
        make_catboost_trainer(300, "RMSE", depth=8),
    ),
    "income-forest": (
        make_loader("stevedata", "gss_wages", "realrinc"),
        make_sklearn_trainer("RandomForestRegressor", n_estimators=50, min_samples_leaf=3),
    ),
    "region-lgb-4class": (
        make_loader("AER", "CPS1988", "region"),
        make_lightgbm_trainer(60, "multiclass", num_class=4),
    ),
    "insured-xgb-d8": (
        make_loader("Ecdat", "VietNamI", "insurance"),
        make_xgboost_trainer(120, max_depth=8, eta=0.1),
    ),
}
