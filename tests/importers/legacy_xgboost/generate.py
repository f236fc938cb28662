"""Writes the fixtures of the installed XGBoost release, with that release's own margins.

Run it with XGBoost 0.90, 1.0.2, 1.2.1 and 1.7.6, and an output directory as its argument.
"""

import json
import sys
from pathlib import Path

import numpy as np
import xgboost

CASES = {
    "logistic": {"objective": "binary:logistic", "base_score": 0.3},
    "logitraw": {"objective": "binary:logitraw", "base_score": 0.3},
    "hinge": {"objective": "binary:hinge"},
    "poisson": {"objective": "count:poisson", "base_score": 0.7, "eval_metric": "rmse"},
    "softprob": {"objective": "multi:softprob", "num_class": 3},
    "pruned": {"gamma": 3, "max_depth": 4, "tree_method": "exact"},
    "forest": {"num_parallel_tree": 2, "subsample": 0.7},
    "dart": {"booster": "dart", "rate_drop": 0.5, "one_drop": 1},
    "linear": {"booster": "gblinear", "objective": "multi:softprob", "num_class": 3},
}
# These releases differ from their neighbors in a few respects only.
CASE_SUBSETS = {"1.0.2": ["logistic"], "1.2.1": ["logitraw", "forest"]}

random = np.random.RandomState(0)
rows = random.normal(size=(120, 3)).round(2).astype(np.float32)
classes = np.digitize(rows[:, 0] + rows[:, 1] * rows[:, 2], [-0.4, 0.4])
rows[random.rand(*rows.shape) < 0.15] = np.nan
test_rows = rows[:12]
version = xgboost.__version__
output_directory = Path(sys.argv[1])
expected = {"rows": test_rows.tolist(), "margins": {}}

for name in CASE_SUBSETS.get(version, CASES):
    parameters = CASES[name]
    targets = classes == 2 if "binary" in parameters.get("objective", "") else classes
    booster = xgboost.train(
        {"max_depth": 2, "nthread": 1, **parameters}, xgboost.DMatrix(rows, targets), 3
    )
    path = output_directory / f"{version}-{name}.model"
    booster.save_model(str(path))
    # In 0.90, dart drops trees during prediction unless ntree_limit is set.
    limit = {"ntree_limit": 3} if name == "dart" else {}
    margins = xgboost.Booster(model_file=str(path)).predict(
        xgboost.DMatrix(test_rows), output_margin=True, **limit
    )
    expected["margins"][path.name] = margins.tolist()
    if name == "forest" and version == "1.2.1":
        path = path.with_suffix(".snapshot")
        path.write_bytes(booster.__getstate__()["handle"])
        expected["margins"][path.name] = margins.tolist()

if version == "1.7.6":
    classifier = xgboost.XGBClassifier(
        max_depth=2, learning_rate=1, early_stopping_rounds=2, n_jobs=1
    ).fit(rows[:60], classes[:60] == 2, eval_set=[(rows[60:], classes[60:] == 2)], verbose=False)
    regressor = xgboost.XGBRegressor(n_estimators=2, max_depth=2, n_jobs=1)
    regressor.fit(rows, np.column_stack([classes, -classes]))
    for name, estimator in {"stopped": classifier, "two_targets": regressor}.items():
        path = output_directory / f"{version}-{name}.model"
        estimator.save_model(path)
        expected["margins"][path.name] = estimator.predict(test_rows, output_margin=True).tolist()

(output_directory / f"{version}.json").write_text(json.dumps(expected) + "\n")
