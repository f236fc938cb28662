"""Times frames with string categories in treesmith and the source library, on one thread.

python -m benchmarks.frames [LIBRARY ...]
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl

import treesmith as ts
from benchmarks.workloads import FLIGHT_CATEGORIES, TRAINING_ROWS, load_cached, load_flights_table

ROWS = 1_000_000
ROUNDS = 100
REPEATS = 3
LIBRARIES = ("XGBoost", "LightGBM", "CatBoost")


def with_categories(table: Any) -> Any:
    return table.astype(dict.fromkeys(FLIGHT_CATEGORIES, "category"))


def train(library: str) -> Any:
    """Train the library's classifier with its default settings."""
    import catboost
    import lightgbm
    import xgboost

    table, targets = load_flights_table()
    options = {"verbose": False, "allow_writing_files": False}
    model = {
        "XGBoost": xgboost.XGBClassifier(n_estimators=ROUNDS, enable_categorical=True),
        "LightGBM": lightgbm.LGBMClassifier(n_estimators=ROUNDS, verbose=-1),
        "CatBoost": catboost.CatBoostClassifier(ROUNDS, cat_features=FLIGHT_CATEGORIES, **options),
    }[library]
    return model.fit(with_categories(table)[:TRAINING_ROWS], targets[:TRAINING_ROWS])


def create_library_predict(library: str, model: Any) -> Callable[[Any], Any]:
    if library == "XGBoost":
        model.get_booster().set_param("nthread", 1)
        return partial(model.get_booster().inplace_predict, predict_type="margin")
    if library == "LightGBM":
        return partial(model.booster_.predict, raw_score=True, num_threads=1)
    return partial(model.predict, prediction_type="RawFormulaVal", thread_count=1)


def time_call(predict: Callable[[Any], Any], x: Any) -> tuple[float, Any]:
    """Return the minimum time of a call, and its result. Stop repeating after two seconds."""
    seconds: list[float] = []
    while len(seconds) < REPEATS and sum(seconds) < 2:
        start = time.perf_counter()
        result = predict(x)
        seconds.append(time.perf_counter() - start)
    return min(seconds), result


def convert_and_predict(library: str, library_predict: Callable[[Any], Any], x: Any) -> Any:
    """Call the library on `x`, after the minimal conversion that makes it accept `x`."""
    if isinstance(x, pl.DataFrame) and library != "CatBoost":
        x = x.to_pandas()
    return library_predict(x if library == "CatBoost" else with_categories(x))


def main(*libraries: str) -> None:
    table, _ = load_flights_table()
    texts = table.sample(ROWS, replace=True, random_state=0, ignore_index=True)
    categorical = with_categories(texts)
    forms = {
        "pandas, categorical": categorical,
        "pandas, text": texts,
        "Polars, text": pl.from_pandas(texts),
    }
    print("| Library | Input | treesmith | The library | Ratio |\n|---|---|---|---|---|")
    for library in libraries or LIBRARIES:
        model = load_cached(f"frames-{library}", partial(train, library))
        treesmith_predict = partial(ts.compile(model).predict_raw, threads=1)
        library_predict = create_library_predict(library, model)
        for name, x in forms.items():
            baseline_predict = (
                library_predict
                if name.endswith("categorical")
                else partial(convert_and_predict, library, library_predict)
            )
            seconds, result = time_call(treesmith_predict, x)
            baseline_seconds, expected = time_call(baseline_predict, x)
            np.testing.assert_array_equal(result, expected)
            print(
                f"| {library} | {name} | {seconds * 1e3:,.0f} ms "
                f"| {baseline_seconds * 1e3:,.0f} ms | {baseline_seconds / seconds:.1f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
