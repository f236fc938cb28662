"""`treesmith predict` beside pandas with XGBoost, from a file to a file, as whole processes.

python -m benchmarks.files [ROWS] [csv|parquet ...]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.workloads import CACHE, encode_table, load_flights_table, load_workload

WITH_PANDAS = """
import sys, pandas, xgboost
model, data, out = sys.argv[1:]
extension = data.rpartition(".")[2]
rows = getattr(pandas, f"read_{extension}")(data)
scores = pandas.DataFrame({"prediction": xgboost.Booster(model_file=model).inplace_predict(rows)})
getattr(scores, f"to_{extension}")(out, index=False)
"""

# A child starts with its parent's peak memory, so a small process in between does the measuring.
WITH_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def load_named_model() -> tuple[Any, Path]:
    """Return the xgb-d6 booster with feature names, and its file."""
    booster = load_workload("xgb-d6").model
    booster.feature_names = list(load_flights_table()[0])
    if not (path := CACHE / "xgb-d6-named.json").exists():
        booster.save_model(path)
    return booster, path


def write_flights_file(rows: int, extension: str) -> Path:
    """Write a random sample of flights, with categories as the codes that xgb-d6 expects."""
    if not (path := CACHE / f"flights-{rows}.{extension}").exists():
        table, _ = load_flights_table()
        frame = pl.DataFrame(encode_table(table), schema=list(table)).fill_nan(None)
        frame = frame.sample(rows, with_replacement=True, seed=0)
        getattr(frame, f"write_{extension}")(path)
    return path


def measure_process(*arguments: str | Path) -> tuple[float, int]:
    """Return the seconds and peak megabytes of Python with these arguments."""
    start = time.perf_counter()
    command = [sys.executable, "-Sc", WITH_PEAK_MEMORY, sys.executable, *arguments]
    peak = int(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    return time.perf_counter() - start, peak * (1 if sys.platform == "darwin" else 1024) // 10**6


def compare_readers(model: Path, rows: int, extension: str, directory: Path) -> None:
    data = write_flights_file(rows, extension)
    outputs = [directory / f"{name}.{extension}" for name in ("treesmith", "pandas")]
    actual = measure_process("-m", "treesmith", "predict", model, data, "-o", outputs[0])
    baseline = measure_process("-c", WITH_PANDAS, model, data, outputs[1])
    read = getattr(pl, f"read_{extension}")
    np.testing.assert_array_equal(*(read(path).to_numpy().astype(np.float32) for path in outputs))
    print(
        f"| {rows:,} rows, {extension} | {actual[0]:.2f} s, {actual[1]} MB "
        f"| {baseline[0]:.2f} s, {baseline[1]} MB | {baseline[0] / actual[0]:.1f}× |",
        flush=True,
    )


def main(rows: str = "5000000", *extensions: str) -> None:
    _, model = load_named_model()
    print("| File | treesmith | pandas and XGBoost | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        # The first run builds the library, and later ones find it in the cache.
        measure_process(
            "-m",
            "treesmith",
            "predict",
            model,
            write_flights_file(10, "csv"),
            "-o",
            directory / "out",
        )
        compare_readers(model, 10, "csv", directory)
        for extension in extensions or ("csv", "parquet"):
            compare_readers(model, int(rows), extension, directory)


if __name__ == "__main__":
    main(*sys.argv[1:])
