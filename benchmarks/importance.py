"""Time permutation importance against scikit-learn's on the source model, on one thread.

python -m benchmarks.importance [--repeats N] [--metric NAME] [WORKLOAD ...]
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import inspection
from sklearn.base import BaseEstimator, ClassifierMixin
from threadpoolctl import threadpool_limits

import treesmith as ts
from benchmarks.workloads import HELD_OUT, WORKLOAD_SPECS, Workload, load_workload
from treesmith.evaluate import permutation_importance
from treesmith.model.arrays import Array


class ClassifierAdapter(ClassifierMixin, BaseEstimator):
    """Adapts a booster's fastest prediction call to scikit-learn's classifier interface."""

    def __init__(self, probabilities: Callable[[Array], Array], classes: Array) -> None:
        self.probabilities, self.classes, self.classes_ = probabilities, classes, classes

    def fit(self, x: Array, y: Array) -> Self:
        return self

    def predict_proba(self, x: Array) -> Array:
        # CatBoost marks the array that it is given as read-only, and the shuffle must write to it.
        probabilities = self.probabilities(x.view())
        return (
            np.column_stack([1 - probabilities, probabilities])
            if probabilities.ndim == 1
            else probabilities
        )


def as_estimator(case: Workload, y: Array) -> Any:
    model = case.model
    if case.library == "XGBoost":
        model.set_param("nthread", 1)
        return ClassifierAdapter(model.inplace_predict, np.unique(y))
    if case.library == "LightGBM":
        return ClassifierAdapter(partial(model.predict, num_threads=1), np.unique(y))
    if case.library == "CatBoost":
        return ClassifierAdapter(partial(model.predict_proba, thread_count=1), np.unique(y))
    return model


def time_call(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOAD_SPECS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--metric", default="neg_log_loss", help="For the classifiers.")
    arguments = parser.parse_args()
    print("| Model | scikit-learn | treesmith | Ratio | Correlation |\n|---|---|---|---|---|")
    for name in arguments.workloads:
        case = load_workload(name)
        x, y = case.rows, WORKLOAD_SPECS[name][0]()[1][:HELD_OUT]
        predictor = ts.compile(case.source)
        scoring = arguments.metric if predictor.signature.labels else "neg_root_mean_squared_error"
        options = {"scoring": scoring, "n_repeats": arguments.repeats, "random_state": 0}
        run_treesmith = partial(permutation_importance, predictor, x, y, threads=1, **options)
        run_sklearn = partial(
            inspection.permutation_importance, as_estimator(case, y), x, y, **options
        )
        with threadpool_limits(1):
            sklearn_seconds, expected = time_call(run_sklearn)
            seconds, result = time_call(run_treesmith)
        correlation = np.corrcoef(result.importances_mean, expected.importances_mean)[0, 1]
        print(
            f"| {name} | {sklearn_seconds:.2f} s | {seconds:.3f} s "
            f"| {sklearn_seconds / seconds:.1f}× | {correlation:.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
