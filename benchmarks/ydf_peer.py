"""Times YDF with its own C++ benchmark, beside treesmith called from Python.

YDF imports neither XGBoost nor LightGBM models, so it trains one of the same size on the same data.

python -m benchmarks.ydf_peer
"""

from functools import partial

import ydf

import treesmith as ts
from benchmarks.speed import BATCHES
from benchmarks.timing import format_markdown_table, measure_microseconds_per_row
from benchmarks.workloads import CACHE, HELD_OUT, load_flights, load_workload
from treesmith.model.arrays import Array

TRAINING_ROWS = 30_000
# YDF's depth counts the leaves as a level.
SHAPES: dict[str, dict[str, int | str]] = {
    "xgb-d6": {"max_depth": 7},
    "lgb-31": {"max_depth": -1, "max_num_nodes": 31, "growing_strategy": "BEST_FIRST_GLOBAL"},
}


def convert_to_columns(rows: Array) -> dict[str, Array]:
    return {f"f{index}": column.copy() for index, column in enumerate(rows.T)}


def load_ydf_model(name: str, tree_count: int) -> ydf.GradientBoostedTreesModel:
    directory = CACHE / f"{name}-ydf"
    if not directory.exists():
        x, y = (array[HELD_OUT : HELD_OUT + TRAINING_ROWS] for array in load_flights())
        learner = ydf.GradientBoostedTreesLearner(
            label="y",
            num_trees=tree_count,
            early_stopping="NONE",
            validation_ratio=0.0,
            **SHAPES[name],
        )
        learner.train(convert_to_columns(x) | {"y": y}).save(str(directory))
    return ydf.load_model(str(directory))


def main() -> None:
    ydf.verbose(0)
    lines = [["µs per row", "Engine", "Nodes", *(f"{batch:,}" for batch in BATCHES)]]
    for name in SHAPES:
        workload = load_workload(name)
        ensemble = ts.load(workload.source)
        model, columns = (
            load_ydf_model(name, len(ensemble.trees)),
            convert_to_columns(workload.rows),
        )
        benchmark = partial(
            model.benchmark, columns, benchmark_duration=0.5, warmup_duration=0.1, num_threads=1
        )
        predict = partial(ts.compile(ensemble).predict, threads=1)
        ydf_times = [benchmark(batch_size=batch).duration_per_example * 1e6 for batch in BATCHES]
        times = [measure_microseconds_per_row(predict, workload.rows, batch) for batch in BATCHES]
        node_count = len(ensemble.trees.signal) + len(ensemble.trees.value)
        lines.append([name, "YDF", f"{model.num_nodes():,}", *(f"{t:.3g}" for t in ydf_times)])
        lines.append(["", "treesmith", f"{node_count:,}", *(f"{t:.3g}" for t in times)])
    print(format_markdown_table(lines))


if __name__ == "__main__":
    main()
