"""Time SHAP values against the peers on one thread, and measure the maximum difference.

    python -m benchmarks.explain [WORKLOAD ...] [--large ROWS]

CatBoost and Woodelf prepare tables at each call, so only they gain from the large batch.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import treesmith as ts
from benchmarks.peers import Scorer
from benchmarks.shapes import EDGE_SPECS
from benchmarks.timing import measure_microseconds_per_row
from benchmarks.workloads import WORKLOAD_SPECS, Workload, load_workload
from treesmith.model.arrays import Array

BATCH_SIZE, CHECKED_ROWS = 128, 8
# Above this many microseconds per row, a peer's batch is limited to CHECKED_ROWS.
SLOW_PEER_MICROSECONDS = 15_000


def create_source_explainer(case: Workload) -> Scorer | None:
    model = case.model
    if case.library == "XGBoost":
        import xgboost

        model.set_param({"nthread": 1})
        return lambda rows: model.predict(xgboost.DMatrix(rows, nthread=1), pred_contribs=True)
    if case.library == "LightGBM":
        return partial(model.predict, pred_contrib=True, num_threads=1)
    if case.library == "CatBoost":
        from catboost import Pool

        explain = partial(model.get_feature_importance, type="ShapValues", thread_count=1)
        return lambda rows: explain(Pool(rows, thread_count=1))
    return None


def create_shap_explainer(case: Workload) -> Scorer | None:
    """For the boosting libraries, shap only calls their own code."""
    import shap

    if case.library != "scikit-learn":
        return None
    explainer = shap.TreeExplainer(case.model)
    return lambda rows: explainer.shap_values(rows, check_additivity=False).swapaxes(1, -1)


def create_onedal_explainer(case: Workload) -> Scorer | None:
    import daal4py
    import daal4py.mb

    daal4py.daalinit(1)
    return partial(daal4py.mb.convert_model(case.model).predict, pred_contribs=True)


def create_woodelf_explainer(case: Workload) -> Scorer | None:
    import pandas as pd
    from woodelf import WoodelfExplainer

    if ts.load(case.source).outputs > 1:
        raise ValueError("it gives the values of one output only")
    explainer = WoodelfExplainer(case.model)

    def explain(rows: Array, trees: int | None = None) -> Array:
        return explainer.shap_values(pd.DataFrame(rows).rename(columns=str), trees, verbose=False)

    explain(case.rows[:1], trees=1)
    return explain


def create_peers(case: Workload) -> dict[str, Scorer]:
    """Return each peer's explain function. The first is the reference for the error."""
    factories: dict[str, Callable[[Workload], Scorer | None]]
    factories = {
        case.library: create_source_explainer,
        "shap": create_shap_explainer,
        "oneDAL": create_onedal_explainer,
    }
    peers = {}
    for name, factory in (factories | {"Woodelf": create_woodelf_explainer}).items():
        try:
            if explain := factory(case):
                if name != "Woodelf":  # It would prepare all its tables.
                    explain(case.rows[:1])
                peers[name] = explain
        except Exception as error:  # The peers raise different exception types.
            print(f"{name} cannot explain {case.name}: {str(error)[:100]}", file=sys.stderr)
    return peers


def time_once(explain: Scorer, rows: Array) -> float:
    start = time.perf_counter()
    explain(rows)
    return (time.perf_counter() - start) / len(rows) * 1e6


def measure_workload(case: Workload, large: int) -> None:
    predictor = ts.compile(case.source, explain=True, all_variants=True)
    treesmith_call, peers = partial(predictor.explain, threads=1), create_peers(case)
    rows = case.rows[:CHECKED_ROWS]
    peer_result = next(iter(peers.values()))(rows)
    error = np.abs(treesmith_call(rows)[..., : peer_result.shape[-1]] - peer_result).max()
    print(f"{case.name}: error {error / predictor.predict_raw(case.rows).std():.1e} of the scale")

    by_row = {name: explain for name, explain in peers.items() if name != "Woodelf"}
    single_row_times = {
        name: measure_microseconds_per_row(explain, case.rows, 1)
        for name, explain in by_row.items()
    }
    batch = {
        name: time_once(
            explain,
            rows if single_row_times[name] > SLOW_PEER_MICROSECONDS else case.rows[:BATCH_SIZE],
        )
        for name, explain in by_row.items()
    }
    for size, times in ((1, single_row_times), (BATCH_SIZE, batch)):
        variants = predictor.library.iter_variants()
        print_timings(
            size,
            times,
            {
                name: measure_microseconds_per_row(treesmith_call, case.rows, size)
                for name in variants
            },
        )
    if large and (precomputing_peers := peers.keys() & {"CatBoost", "Woodelf"}):
        large_batch = np.resize(case.rows, (large, case.rows.shape[1]))
        times = {name: time_once(peers[name], large_batch) for name in precomputing_peers}
        print_timings(large, times, {predictor.variant: time_once(treesmith_call, large_batch)})


def print_timings(rows: int, peers: dict[str, float], variants: dict[str, float]) -> None:
    """Print microseconds per row, and the speedup over the fastest peer."""
    best = min(peers.values(), default=np.nan)
    cells = [
        f"{name} {duration:,.1f} ({best / duration:.0f}×)" for name, duration in variants.items()
    ]
    cells += [f"{name} {duration:,.0f}" for name, duration in peers.items()]
    print(f"  {rows:>7,} rows: {', '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOAD_SPECS))
    parser.add_argument("--large", type=int, default=100_000, help="0 leaves that batch out")
    options = parser.parse_args()
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        for name in options.names:
            measure_workload(load_workload(name, WORKLOAD_SPECS | EDGE_SPECS), options.large)


if __name__ == "__main__":
    main()
