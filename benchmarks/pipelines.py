"""Times folded pipelines beside their bare trees and beside ONNX Runtime, on one thread.

python -m benchmarks.pipelines
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import treesmith as ts
from benchmarks.timing import format_markdown_table, measure_microseconds_per_row
from benchmarks.workloads import load_cached, load_flights_table, load_public_table
from treesmith.model.arrays import Array

TREE_COUNT = 500
MAX_TRAINING_ROWS = 20_000
FRAME_ROWS = 10_000
BATCH_SIZES = (1, 100, FRAME_ROWS)
RECORD_COUNT = 1000
REPEATS = 3
ONNX_TOLERANCE = 1e-4
WIDE_NUMBERS, WIDE_TEXTS, WIDE_CATEGORIES = 40, 10, 100

Dataset = tuple[pd.DataFrame, Array]


def load_labelled_table(package: str, name: str, target: str, positive_label: str) -> Dataset:
    table = load_public_table(package, name).sample(frac=1, random_state=0, ignore_index=True)
    return table.drop(columns=target), (table[target] == positive_label).to_numpy(int)


def generate_wide_table() -> Dataset:
    """Return 50 columns with 1,000 categories between them, which all affect the target."""
    random = np.random.default_rng(0)
    numbers = random.normal(size=(MAX_TRAINING_ROWS, WIDE_NUMBERS))
    codes = random.integers(WIDE_CATEGORIES, size=(MAX_TRAINING_ROWS, WIDE_TEXTS))
    scores = numbers.sum(axis=1) + 3 * random.normal(size=WIDE_CATEGORIES)[codes].sum(axis=1)
    numbers[random.random(numbers.shape) < 0.05] = np.nan
    texts = pd.DataFrame(codes).map("value{}".format).add_prefix("text")
    return pd.DataFrame(numbers).add_prefix("number").join(texts), (scores > np.median(scores)) * 1


DATASETS: dict[str, Callable[[], Dataset]] = {
    "credit": partial(load_labelled_table, "modeldata", "credit_data", "Status", "bad"),
    "flights": load_flights_table,
    "loans": partial(load_labelled_table, "openintro", "loans_full_schema", "grade", "A"),
}
LEAKING_COLUMNS = ["sub_grade", "interest_rate", "emp_title"]
"""Of the loans: two restate the grade, and the job title is free text."""


def fit_pipeline(load_dataset: Callable[[], Dataset]) -> tuple[Pipeline, pd.DataFrame]:
    """Return the fitted pipeline, and FRAME_ROWS rows that are sampled from its table."""
    table, targets = load_dataset()
    table = table.drop(columns=LEAKING_COLUMNS, errors="ignore")
    numbers = list(table.select_dtypes(["number", "bool"]))
    texts = [name for name in table if name not in numbers]
    # skl2onnx cannot impute NaN in text, so the missing categories get a name beforehand.
    table = table.astype(dict.fromkeys(numbers, float)).fillna(dict.fromkeys(texts, "unknown"))
    preprocessor = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), texts),
    )
    pipeline = make_pipeline(
        preprocessor, XGBClassifier(n_estimators=TREE_COUNT, learning_rate=0.05)
    )
    pipeline.fit(table[:MAX_TRAINING_ROWS], targets[:MAX_TRAINING_ROWS])
    return pipeline, table.sample(FRAME_ROWS, replace=True, random_state=0, ignore_index=True)


def create_onnx_scorer(pipeline: Pipeline, frame: pd.DataFrame) -> Callable[[Any], Array]:
    """Return a function from a dict or frame to probabilities, which builds the input tensors."""
    import onnxruntime
    import skl2onnx
    from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
    from skl2onnx.common.data_types import FloatTensorType, StringTensorType
    from skl2onnx.common.shape_calculator import calculate_linear_classifier_output_shapes

    skl2onnx.update_registered_converter(
        XGBClassifier,
        "XGBoostXGBClassifier",
        calculate_linear_classifier_output_shapes,
        convert_xgboost,
        options={"nocl": [True, False], "zipmap": [True, False]},
    )
    dtypes = {name: np.float32 if frame[name].dtype == float else object for name in frame}
    types = [
        (name, (StringTensorType if dtype is object else FloatTensorType)([None, 1]))
        for name, dtype in dtypes.items()
    ]
    model = skl2onnx.convert_sklearn(
        pipeline,
        "pipeline",
        types,
        # By default a scaler multiplies by the reciprocal, which moves values across thresholds.
        options={XGBClassifier: {"zipmap": False}, StandardScaler: {"div": "div"}},
        target_opset={"": 18, "ai.onnx.ml": 3},
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )

    def score(x: Any) -> Array:
        tensors = {
            name: np.asarray(x[name], dtype).reshape(-1, 1) for name, dtype in dtypes.items()
        }
        return session.run(["probabilities"], tensors)[0][:, 1]

    return score


def measure_pair(*cases: tuple[Callable[[Any], object], Any], batch_size: int) -> list[float]:
    """Return the microseconds per call of each scorer on its rows: the best of alternating runs."""
    runs = [
        [measure_microseconds_per_row(score, rows, batch_size) for score, rows in cases]
        for _ in range(REPEATS)
    ]
    return list(np.min(runs, axis=0) * batch_size)


def compare_with_bare_trees(
    pipeline: Pipeline, predictor: ts.Predictor, frame: pd.DataFrame
) -> list[str]:
    bare = ts.compile(pipeline[-1])
    transformed = np.ascontiguousarray(pipeline[:-1].transform(frame))
    encoded = np.stack(predictor.encode(frame).to_columns(), axis=1, dtype=np.float64)
    np.testing.assert_array_equal(predictor.predict(encoded), bare.predict(transformed))
    cases = (
        (partial(predictor.predict, threads=1), encoded),
        (partial(bare.predict, threads=1), transformed),
    )
    cells = [f"{encoded.shape[1]} → {transformed.shape[1]}"]
    for size in BATCH_SIZES:
        folded_time, bare_time = measure_pair(*cases, batch_size=size)
        cells.append(f"{folded_time:,.1f} / {bare_time:,.1f} ({folded_time / bare_time:.2f}×)")
    return cells


def compare_with_onnx(
    pipeline: Pipeline, predictor: ts.Predictor, frame: pd.DataFrame
) -> list[str]:
    predict, predict_onnx = (
        partial(predictor.predict, threads=1),
        create_onnx_scorer(pipeline, frame),
    )
    expected, records = pipeline.predict_proba(frame)[:, 1], frame[:RECORD_COUNT].to_dict("records")
    np.testing.assert_array_equal(predict(frame), expected)
    np.testing.assert_array_equal(
        np.concatenate(list(map(predict, records))), expected[:RECORD_COUNT]
    )
    cells = []
    for inputs in records, [frame]:
        cases = [
            (lambda batch, score=score: score(batch[0]), inputs)
            for score in (predict, predict_onnx)
        ]
        own_time, onnx_time = measure_pair(*cases, batch_size=1)
        cells.append(f"{own_time:,.1f} / {onnx_time:,.1f} (**{onnx_time / own_time:.1f}×**)")
    narrowed = frame.astype(dict.fromkeys(frame.select_dtypes(float), np.float32))
    errors = np.abs(predict_onnx(frame) - [pipeline.predict_proba(narrowed)[:, 1], expected])
    return [*cells, " / ".join(f"{share:.1%}" for share in (errors > ONNX_TOLERANCE).mean(axis=1))]


def measure_build_time() -> str:
    """The kernels are compiled once per machine, and the earlier builds have done that."""
    pipeline, frame = load_cached("pipeline-wide", partial(fit_pipeline, generate_wide_table))
    durations = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        predictor = ts.compile(pipeline, cache=False)
        durations.append(time.perf_counter() - start)
    np.testing.assert_array_equal(predictor.predict(frame), pipeline.predict_proba(frame)[:, 1])
    category_count = sum(len(item.categories or ()) for item in predictor.signature.inputs.features)
    return (
        f"Building {TREE_COUNT} trees behind {frame.shape[1]} columns with {category_count:,} "
        f"categories takes {np.median(durations):.2f} s."
    )


def main() -> None:
    bare_table = [["µs per call: folded / bare", "Columns", "1 row", "100 rows", "10,000 rows"]]
    onnx_table = [
        [
            "µs per call: treesmith / ONNX Runtime",
            "One dict",
            "Frame of 10,000 rows",
            "ONNX rows that differ: float32 / float64",
        ]
    ]
    for name, load_dataset in DATASETS.items():
        pipeline, frame = load_cached(f"pipeline-{name}", partial(fit_pipeline, load_dataset))
        predictor = ts.compile(pipeline)
        bare_table.append([name, *compare_with_bare_trees(pipeline, predictor, frame)])
        onnx_table.append([name, *compare_with_onnx(pipeline, predictor, frame)])
    print(*map(format_markdown_table, (bare_table, onnx_table)), sep="\n\n", end="\n\n", flush=True)
    print(measure_build_time())


if __name__ == "__main__":
    main()
