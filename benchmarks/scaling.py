"""Times treesmith by batch size, interface, thread count and model size.

python -m benchmarks.scaling [batches|interfaces|builds|forest ...]
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import treesmith as ts
from benchmarks.latency import build_row_caller, time_row_calls
from benchmarks.shapes import make_synthetic_loader
from benchmarks.timing import format_markdown_table, measure_microseconds_per_row
from benchmarks.workloads import CACHE, WORKLOAD_SPECS, load_workload, make_sklearn_trainer
from treesmith.model.arrays import Array

SIZES = [1, 2, 8, 16, 32, 64, 100, 256, 1000, 100_000]
LARGE_ROW_COUNT = 200_000
REPEATS = 9


def benchmark_batches() -> None:
    lines = [["µs a call", *(f"{size:,}" for size in SIZES)]]
    for name in WORKLOAD_SPECS:
        case = load_workload(name)
        score = partial(ts.compile(case.source).predict, threads=1)
        rows = np.resize(case.rows, (SIZES[-1], case.rows.shape[1]))
        times = [
            size * measure_microseconds_per_row(score, rows[: size * 10_000], size)
            for size in SIZES
        ]
        lines.append(
            [name, *(f"{value:,.1f}" if value < 100 else f"{value:,.0f}" for value in times)]
        )
    print(format_markdown_table(lines))


def benchmark_interfaces() -> None:
    import pyarrow

    lines = [["µs a row", "1 row, C", "Python", "with `out=`", "float32", "float64"]]
    lines[0] += ["column-major", "Arrow", "2 threads"]
    for name in WORKLOAD_SPECS:
        case = load_workload(name)
        rows = np.resize(case.rows, (LARGE_ROW_COUNT, case.rows.shape[1]))
        with tempfile.TemporaryDirectory() as directory:
            predictor = ts.compile(case.source, Path(directory, "model.so"))
            names = [feature.name for feature in predictor.signature.inputs.features]
            table = pyarrow.table(dict(zip(names, rows.T.copy(), strict=True)))
            inputs = [rows, rows.astype(np.float64), np.asfortranarray(rows), table]
            calls = [partial(predictor.predict, x, 1) for x in inputs]
            calls.append(partial(predictor.predict, rows, 2))
            program = build_row_caller(Path(directory))
            # CPU frequency drifts, so interleave the interfaces.
            samples = [
                _time_single_rows(program, predictor, case.rows)
                + [_time_call(call, rounds=1) / LARGE_ROW_COUNT * 1e6 for call in calls]
                for _ in range(REPEATS)
            ]
        *times, two_threads = np.median(samples, axis=0)
        figures = [f"{value:.2f}" for value in times[:3]] + [f"{value:.3f}" for value in times[3:]]
        lines.append([name, *figures, f"{times[3] / two_threads:.2f}×"])
    print(format_markdown_table(lines))


def benchmark_builds() -> None:
    lines = [["", "First build", "Later builds", "Library", "`Predictor(path)`", "Cached build"]]
    for name in WORKLOAD_SPECS:
        source = load_workload(name).source
        with tempfile.TemporaryDirectory() as directory:
            if not isinstance(source, Path):
                ts.load(source).save(source := Path(directory, "model.treesmith"))
            path = Path(directory, "model.so")
            command = [sys.executable, "-m", "treesmith", "compile", source, "-o", path]
            environment = os.environ | {"TREESMITH_CACHE": f"{directory}/cache"}
            run = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
            seconds = [f"{_time_call(run, rounds=1):.2f} s" for _ in range(2)]
            ts.compile(source)
            loads = [
                _time_call(partial(ts.Predictor, path)),
                _time_call(partial(ts.compile, source)),
            ]
            size = f"{path.stat().st_size / 1e6:.1f} MB"
            lines.append([name, *seconds, size, *(f"{value * 1e3:.1f} ms" for value in loads)])
    print(format_markdown_table(lines))
    for code in ("import treesmith", "from treesmith import Predictor"):
        program = f"import numpy, time; t = time.time(); {code}; print(time.time() - t)"
        runs = [float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(5)]
        print(f"`{code}` adds {statistics.median(runs) * 1e3:.0f} ms to NumPy's import.")


def benchmark_forest() -> None:
    """Build ten million nodes in a subprocess, to measure its peak memory."""
    saved = CACHE / "forest.treesmith"
    if not saved.exists():
        _, fit = make_sklearn_trainer("ExtraTreesRegressor", n_estimators=50)
        ts.load(fit(*make_synthetic_loader(100_001, 8)())).save(saved)
    with tempfile.TemporaryDirectory() as directory:
        command = [
            sys.executable,
            "-m",
            "treesmith",
            "compile",
            saved,
            "-o",
            f"{directory}/model.so",
        ]
        seconds = _time_call(partial(subprocess.run, command, check=True), rounds=1)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"A forest of 10 million nodes builds in {seconds:.1f} s and {peak:.2f} GiB.")


def _time_call(call: Callable[[], object], rounds: int = 5) -> float:
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _time_single_rows(program: Path, predictor: ts.Predictor, rows: Array) -> list[float]:
    out = predictor.predict(rows[:1])
    return [
        float(np.median(time_row_calls(program, rows, rounds=2))),
        measure_microseconds_per_row(predictor.predict, rows, 1),
        measure_microseconds_per_row(lambda row: predictor.predict(row, out=out), rows, 1),
    ]


if __name__ == "__main__":
    benchmarks = benchmark_batches, benchmark_interfaces, benchmark_builds, benchmark_forest
    parts = {part.__name__.removeprefix("benchmark_"): part for part in benchmarks}
    for name in sys.argv[1:] or parts:
        parts[name]()
        print()
