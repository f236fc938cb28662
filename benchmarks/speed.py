"""Trains the workloads, checks that raw scores are bit-identical, and times them against peers.

python -m benchmarks.speed [main|edges|unseen|WORKLOAD ...] [--prepare] [--json FILE] [--chart FILE]
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import treesmith as ts
from benchmarks import shapes, unseen
from benchmarks.peers import Scorer, create_peer_scorers, time_lleaves
from benchmarks.timing import format_markdown_table, measure_microseconds_per_row
from benchmarks.workloads import WORKLOAD_SPECS, Workload, load_workload
from treesmith.importers.oracles import create_oracle

BATCHES = [1, 100, 10_000]
REPEATS = 5
SUITES = {"main": WORKLOAD_SPECS, "edges": shapes.EDGE_SPECS, "unseen": unseen.UNSEEN}
ALL_SPECS = {name: spec for suite in SUITES.values() for name, spec in suite.items()}


def measure_workload(case: Workload) -> dict[str, Any]:
    source = case.source
    with tempfile.TemporaryDirectory() as directory:
        ts.compile(source, Path(directory, "first.so"))  # Caches the kernels that this model uses.
        start = time.perf_counter()
        ts.compile(source, path := Path(directory, "model.so"))
        build_seconds = time.perf_counter() - start
        predictors = {
            variant: _load_variant(path, variant)
            for variant in ts.Predictor(path).library.iter_variants()
        }

    oracle = create_oracle(case.model)
    expected = oracle.score(oracle.prepare(case.rows))
    for predictor in predictors.values():
        np.testing.assert_array_equal(predictor.predict_raw(case.rows).ravel(), np.ravel(expected))

    peers = create_peer_scorers(case)
    scorers = peers | {
        variant: _make_scorer(predictor) for variant, predictor in predictors.items()
    }
    times: dict[str, list[float]] = {name: [] for name in scorers}
    for batch in BATCHES:
        runs = {
            name: [measure_microseconds_per_row(scorer, case.rows, batch)]
            for name, scorer in scorers.items()
        }
        fastest = min(runs[name][0] for name in peers)
        # CPU frequency drifts, so interleave the runs of the scorers that decide the result.
        contenders = [
            name for name in scorers if name in predictors or runs[name][0] < 1.5 * fastest
        ]
        for name in contenders * (REPEATS - 1):
            runs[name].append(measure_microseconds_per_row(scorers[name], case.rows, batch))
        for name, samples in runs.items():
            times[name].append(float(np.median(samples)))
    result = {
        "build_seconds": build_seconds,
        "treesmith": {variant: times.pop(variant) for variant in predictors},
    }
    lleaves = time_lleaves(case, BATCHES)
    return result | {"peers": times | ({"lleaves": lleaves} if lleaves else {})}


def _load_variant(path: Path, variant: str) -> ts.Predictor:
    with patch.dict(os.environ, TREESMITH_VARIANT=variant):
        return ts.Predictor(path)


def _make_scorer(predictor: ts.Predictor) -> Scorer:
    return lambda rows: predictor.predict(rows, 1)


def compute_speedups(result: dict[str, Any], variant: str) -> Any:
    """Return the fastest peer's time divided by treesmith's, for each batch size."""
    return np.min(list(result["peers"].values()), axis=0) / result["treesmith"][variant]


def format_results(results: dict[str, Any]) -> str:
    """Format microseconds per row, and speedups over the fastest peer."""
    variants = list(next(iter(results.values()))["treesmith"])
    lines = [["Workload", "Rows", "Fastest peer", *variants, "Build"]]
    for name, result in results.items():
        for index, batch in enumerate(BATCHES):
            best, peer = min((times[index], peer) for peer, times in result["peers"].items())
            durations = [times[index] for times in result["treesmith"].values()]
            lines.append(
                [
                    "" if index else name,
                    f"{batch:,}",
                    f"{best:.3g} {peer}",
                    *(f"{duration:.3g} (**{best / duration:.1f}×**)" for duration in durations),
                    "" if index else f"{result['build_seconds']:.2f} s",
                ]
            )
    return format_markdown_table(lines)


def plot_speedups(results: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    positions = np.arange(len(results))
    panels = figure.subplots(1, len(BATCHES), sharey=True)
    vector_variants = list(next(iter(results.values()))["treesmith"])[:2]
    for index, panel in enumerate(panels):
        for shift, color, variant in zip(
            (-0.2, 0.2), ("#1f5f8b", "#8fb8d4"), vector_variants, strict=False
        ):
            speedups = [compute_speedups(result, variant)[index] for result in results.values()]
            bars = panel.barh(positions + shift, speedups, 0.4, color=color, label=variant)
            panel.bar_label(bars, fmt="%.1f×", padding=2, fontsize=8)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_title(f"{BATCHES[index]:,} row{'s' * (index > 0)}", loc="left", fontsize=10)
        panel.set(yticks=positions, yticklabels=list(results), xticks=[1], xticklabels=["1×"])
        panel.margins(x=0.2)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    panels[0].invert_yaxis()
    panels[-1].legend(frameon=False, loc="lower right")
    figure.suptitle("Times faster than the fastest peer, from Python on one thread")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["main"])
    parser.add_argument("--prepare", action="store_true", help="only train and build the peers")
    parser.add_argument("--json", type=Path, help="also write every timing here")
    parser.add_argument("--chart", type=Path, help="also draw the speed-ups here")
    options = parser.parse_args()
    names = [name for argument in options.names for name in SUITES.get(argument, [argument])]
    if options.prepare:
        for name in names:
            case = load_workload(name, ALL_SPECS)
            create_peer_scorers(case)
            time_lleaves(case, [])
        return
    results = {name: measure_workload(load_workload(name, ALL_SPECS)) for name in names}
    print(format_results(results))
    for variant in results[names[0]]["treesmith"]:
        speedups = np.array([compute_speedups(result, variant) for result in results.values()])
        mean = np.exp(np.log(speedups).mean())
        print(f"{variant}: least {speedups.min():.1f}×, geometric mean {mean:.1f}×")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    if options.chart:
        plot_speedups(results, options.chart)


if __name__ == "__main__":
    main()
