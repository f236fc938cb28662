"""Times loading 100 MB model files, against each source library's loader.

    python -m benchmarks.loading [CASE...]

Each file is a workload's model with its trees repeated, as its own library saves it.
"""

import json
import math
import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import treesmith as ts
from benchmarks.workloads import CACHE, load_workload

FILE_SIZE = 100_000_000
REPEATS = 3


def repeat_xgboost(booster: Any, count: int) -> Any:
    import xgboost

    document = json.loads(booster.save_raw("json"))
    model = document["learner"]["gradient_booster"]["model"]
    model["trees"] = [tree | {"id": index} for index, tree in enumerate(model["trees"] * count)]
    count = len(model["trees"])
    model |= {"tree_info": [0] * count, "iteration_indptr": list(range(count + 1))}
    model["gbtree_model_param"]["num_trees"] = str(count)
    return xgboost.Booster(
        model_file=bytearray(json.dumps(document, separators=(",", ":")).encode())
    )


def repeat_lightgbm(booster: Any, count: int) -> Any:
    import lightgbm

    trees, end, footer = booster.model_to_string().partition("end of trees")
    header, *blocks = re.split(r"Tree=\d+", re.sub(r"tree_sizes=.*\n", "", trees))
    body = "".join(f"Tree={index}{block}" for index, block in enumerate(blocks * count))
    return lightgbm.Booster(model_str=header + body + end + footer)


def repeat_catboost(model: Any, count: int) -> Any:
    import catboost

    return catboost.sum_models([model] * count)


def load_xgboost(path: Path) -> Any:
    import xgboost

    return xgboost.Booster({"nthread": 1}, model_file=path)


def load_lightgbm(path: Path) -> Any:
    import lightgbm

    return lightgbm.Booster(model_file=path)


def load_catboost(path: Path) -> Any:
    import catboost

    return catboost.CatBoost().load_model(str(path), format=path.suffix[1:])


@dataclass(frozen=True)
class Library:
    repeat: Callable[[Any, int], Any]
    save: Callable[[Any, Path], Any]
    load: Callable[[Path], Any]


def save_by_suffix(model: Any, path: Path) -> None:
    model.save_model(str(path))


LIBRARIES = {
    "xgb": Library(repeat_xgboost, save_by_suffix, load_xgboost),
    "lgb": Library(repeat_lightgbm, save_by_suffix, load_lightgbm),
    "cat": Library(
        repeat_catboost,
        lambda model, path: model.save_model(str(path), format=path.suffix[1:]),
        load_catboost,
    ),
}
CASES = (
    *("xgb-d6.json", "xgb-d10.json", "xgb-d6.ubj", "xgb-d10.ubj"),
    *("lgb-31.txt", "lgb-255-cat.txt", "cat-d6.cbm", "cat-d6.json"),
)


def create_large_file(case: str) -> Path:
    path = CACHE / f"large-{case}"
    if not path.exists():
        library, temporary_path = LIBRARIES[case[:3]], CACHE / f"draft-{case}"
        model = load_workload(Path(case).stem).model
        library.save(model, temporary_path)
        library.save(
            library.repeat(model, math.ceil(FILE_SIZE / temporary_path.stat().st_size)),
            temporary_path,
        )
        temporary_path.rename(path)
    return path


def time_load(load: Callable[[Path], Any], path: Path) -> float:
    """Return the minimum of REPEATS runs, excluding the time to free the model."""
    durations = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        model = load(path)
        durations.append(time.perf_counter() - start)
        del model
    return min(durations)


def main(cases: list[str]) -> None:
    print("| File | MB | Library (s) | treesmith (s) | Ratio |\n|---|---|---|---|---|")
    for case in cases or CASES:
        path = create_large_file(case)
        library_seconds, treesmith_seconds = (
            time_load(LIBRARIES[case[:3]].load, path),
            time_load(ts.load, path),
        )
        megabytes = path.stat().st_size / 1e6
        print(
            f"| {case} | {megabytes:.0f} | {library_seconds:.2f} | {treesmith_seconds:.2f} | "
            f"{treesmith_seconds / library_seconds:.2f} |"
        )


if __name__ == "__main__":
    main(sys.argv[1:])
