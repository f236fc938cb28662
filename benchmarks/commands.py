"""Times every command and top-level call as a whole process, on a small and a large input.

python -m benchmarks.commands prepare    writes the inputs and fills the caches
python -m benchmarks.commands [WORD...]  times all, or those that hold one of the words
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

import treesmith as ts
from benchmarks.workloads import CACHE, TRAINING_ROWS, load_flights, load_workload
from treesmith.model.arrays import Array

DIRECTORIES = {size: CACHE / "commands" / size for size in ("small", "large")}
DIABETES = Path(__file__).parents[1] / "examples" / "diabetes" / "model.txt"
QUICK_SECONDS = 0.6
"""A process that is faster than this runs twice, and the minimum is reported."""

COMMANDS = [
    "--help",
    "compile model -o out.so",
    "predict model.so rows.csv -o out.csv",
    "serve model --port 0",
    "export model --to c -o out",
    "export model --to onnx -o out.onnx",
    "train rows.csv --target y --rounds 100 -o out.treesmith",
    "explain model rows.csv -o out.csv",
    "importance model rows.csv --target y",
    "compare baseline model rows.csv --target y",
    "inspect model",
    "verify model",
    "verify model rows.csv",
    "bench model --seconds 0.01",
]
CALLS = [
    "ts.load('model')",
    "ts.compile('model', cache=False)",
    "ts.compile('model')",
    "ts.Predictor('model.so')",
    "ts.Predictor('model.so').predict(x)",
    "ts.Predictor('model.so').predict_leaves(x)",
    "ts.Predictor('shap.so').explain(x)",
    "ts.export_c('model', 'out')",
    "ts.export_onnx('model', 'out.onnx')",
]
PRELUDE = "import numpy, treesmith as ts; x = numpy.load('rows.npy'); "
JOBS = {f"treesmith {line}": ["-m", "treesmith", *line.split()] for line in COMMANDS}
JOBS |= {call: ["-c", PRELUDE + call] for call in CALLS}


def prepare_inputs() -> None:
    from sklearn.datasets import load_diabetes

    small, large = DIRECTORIES.values()
    for directory in small, large:
        directory.mkdir(parents=True, exist_ok=True)
    shutil.copy(DIABETES, small / "model")
    write_inputs(small, *load_diabetes(return_X_y=True, scaled=False))

    x, y = load_flights()
    booster = load_workload("xgb-d6").model
    booster.feature_names = [f"x{index}" for index in range(x.shape[1])]
    (large / "model").write_bytes(booster.save_raw("json"))
    write_inputs(large, x[-TRAINING_ROWS:], y[-TRAINING_ROWS:])
    for title, arguments in JOBS.items():
        if any(word in title for word in ("train", "importance", "compare")):
            time_process(arguments, small)


def write_inputs(directory: Path, x: Array, y: Array) -> None:
    import polars as pl

    model = directory / "model"
    features = ts.compile(model, directory / "model.so").signature.inputs.features
    ts.compile(model, directory / "shap.so", explain=True)
    ts.load(model, rounds=20).save(directory / "baseline")
    for source, explain in (model, False), (model, True), (directory / "baseline", False):
        ts.compile(source, explain=explain)
    np.save(directory / "rows.npy", x)
    table = pl.DataFrame(x, [feature.name for feature in features], orient="row")
    table.with_columns(y=y).write_csv(directory / "rows.csv")


def time_process(arguments: list[str], directory: Path) -> float:
    """Return the seconds until the process exits or, for a server, logs its address."""
    start = time.perf_counter()
    streams: dict[str, Any] = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *arguments], cwd=directory, text=True, **streams) as job:
        stderr = ""
        for line in job.stderr or ():
            stderr += line
            if "grpc=" in line:
                job.terminate()
                return time.perf_counter() - start
    if job.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed:\n{stderr}")
    return time.perf_counter() - start


def time_best_run(arguments: list[str], directory: Path) -> float:
    first = time_process(arguments, directory)
    return min(first, time_process(arguments, directory)) if first < QUICK_SECONDS else first


def main(words: list[str]) -> None:
    if words == ["prepare"] or not (DIRECTORIES["large"] / "rows.csv").exists():
        prepare_inputs()
    if words == ["prepare"]:
        return
    print("| | Small (s) | Large (s) |\n|---|---|---|")
    for title, arguments in JOBS.items():
        if not words or any(word in title for word in words):
            times = [
                f"{time_best_run(arguments, directory):.2f}" for directory in DIRECTORIES.values()
            ]
            print(f"| `{title}` | {' | '.join(times)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
