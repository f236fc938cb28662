"""Training time and memory compared with LightGBM and scikit-learn, on two threads.

python -m benchmarks.training [boosting] [forests] [scaling] [compiling]
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import workloads
from tests.support import public_data
from treesmith.model.arrays import Array

THREADS = 2
HELD_OUT = 50_000
FOREST_TREES = 20


def create_booster(name: str, rounds: int = 300) -> Any:
    settings: dict[str, Any] = {"n_estimators": rounds, "num_leaves": 31, "n_jobs": THREADS}
    if name == "treesmith":
        from treesmith.train import GradientBoostingClassifier

        return GradientBoostingClassifier(**settings)
    from lightgbm import LGBMClassifier

    return LGBMClassifier(**settings, verbose=-1, use_quantized_grad="quantized" in name)


def time_fit(model: Any, x: Array, y: Array) -> float:
    start = time.perf_counter()
    model.fit(x, y)
    return time.perf_counter() - start


def compare_models(
    models: dict[str, Any], x: Array, y: Array, test_count: int, repeats: int
) -> None:
    """Print each model's best time over interleaved repeats, after a warm-up fit."""
    from sklearn.metrics import r2_score, roc_auc_score

    times: dict[str, list[float]] = {name: [] for name in models}
    for model in models.values():
        model.fit(x[:1000], y[:1000])
    for _ in range(repeats):
        for name, model in models.items():
            times[name].append(time_fit(model, x[test_count:], y[test_count:]))
    for name, model in models.items():
        if hasattr(model, "predict_proba"):
            scores = model.predict_proba(x[:test_count])[:, 1]
            quality = f"AUC {roc_auc_score(y[:test_count], scores):.4f}"
        else:
            quality = f"R2 {r2_score(y[:test_count], model.predict(x[:test_count])):.4f}"
        ratio = min(times[name]) / min(times["treesmith"])
        print(f"  {name:20} {min(times[name]):6.2f} s  {ratio:4.1f}x  {quality}", flush=True)


def benchmark_boosting() -> None:
    print("flights, 300 trees of 31 leaves")
    names = ("treesmith", "LightGBM", "LightGBM, quantized")
    compare_models(
        {name: create_booster(name) for name in names},
        *public_data.load_flights(),
        HELD_OUT,
        repeats=3,
    )


def benchmark_forests() -> None:
    from sklearn import ensemble

    from treesmith import train

    for title, kind, data, test_count in (
        ("flights", "RandomForestClassifier", public_data.load_flights(), HELD_OUT),
        (
            "diamonds",
            "RandomForestRegressor",
            public_data.load_diamonds("price"),
            workloads.HELD_OUT,
        ),
    ):
        print(f"{title}, {kind} of {FOREST_TREES} full trees")
        settings = {"n_estimators": FOREST_TREES, "n_jobs": THREADS, "random_state": 0}
        libraries = {"treesmith": train, "scikit-learn": ensemble}
        compare_models(
            {name: getattr(library, kind)(**settings) for name, library in libraries.items()},
            *data,
            test_count,
            1,
        )


def benchmark_scaling() -> None:
    print("flights, resampled: time, and the peak memory of the whole process")
    x, y = (array[HELD_OUT:] for array in public_data.load_flights())
    with tempfile.TemporaryDirectory() as directory:
        for times in 1, 10:
            rows = np.random.default_rng(0).permutation(times * len(y)) % len(y)
            np.savez(path := Path(directory, "rows.npz"), x=x[rows], y=y[rows])
            for name in "treesmith", "LightGBM":
                seconds, before, peak = run_in_new_process(fit_saved, name, path)
                memory = f"{peak} MiB ({before} before the fit)"
                print(f"  {name:10} {len(rows):9,} rows {seconds:6.2f} s  {memory}", flush=True)


def fit_saved(name: str, path: Path) -> tuple[float, int, int]:
    x, y = np.load(path).values()
    create_booster(name, rounds=2).fit(x[:1000], y[:1000])
    before = read_peak_mebibytes()
    return time_fit(create_booster(name), x, y), before, read_peak_mebibytes()


def read_peak_mebibytes() -> int:
    """Return Linux's VmHWM, which unlike getrusage excludes the parent process."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) // 1024


def benchmark_compilation() -> None:
    print("first fits in a process")
    with tempfile.TemporaryDirectory() as directory:
        os.environ["NUMBA_CACHE_DIR"] = directory
        for cache in "empty", "full":
            times = run_in_new_process(time_first_fits)
            parts = ", ".join(f"{name} {seconds:.1f}" for name, seconds in times.items())
            print(f"  {cache} cache: {sum(times.values()):.1f} s ({parts})", flush=True)
        del os.environ["NUMBA_CACHE_DIR"]


def time_first_fits() -> dict[str, float]:
    from treesmith import train

    x, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) % 2
    settings: dict[str, Any] = {"n_estimators": 2}
    models = {
        "leaf-wise": train.GradientBoostingClassifier(**settings),
        "oblivious": train.GradientBoostingClassifier(growth="oblivious", **settings),
        "ordered": train.GradientBoostingClassifier(
            growth="oblivious", boosting_type="ordered", **settings
        ),
        "forest": train.RandomForestClassifier(ccp_alpha=0.01, **settings),
    }
    return {name: time_fit(model, x, y) for name, model in models.items()}


def run_in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    PARTS = {
        "boosting": benchmark_boosting,
        "forests": benchmark_forests,
        "scaling": benchmark_scaling,
        "compiling": benchmark_compilation,
    }
    for part_name in sys.argv[1:] or PARTS:
        PARTS[part_name]()
