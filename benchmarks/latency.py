"""Measures the percentiles of one row's latency from C.

python -m benchmarks.latency
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import treesmith as ts
from benchmarks.shapes import limit_rows
from benchmarks.timing import format_markdown_table
from benchmarks.workloads import WorkloadSpec, load_flights, load_workload, make_xgboost_trainer
from treesmith.model.arrays import Array

PERCENTILES = [50, 99, 99.9]
ROUNDS = 20
# A small learning rate keeps the late trees as large as the early ones.
LATENCY_SPECS: dict[str, WorkloadSpec] = {
    f"{tree_count}-trees-d{depth}": (
        limit_rows(load_flights, 30_000),
        make_xgboost_trainer(tree_count, "reg:squarederror", max_depth=depth, eta=0.01),
    )
    for tree_count, depth in [(1000, 5), (4096, 8)]
}


def build_row_caller(directory: Path) -> Path:
    """Link row_call.c with the model.so in `directory`, and return the program."""
    source, program = Path(__file__).with_name("row_call.c"), directory / "row_call"
    subprocess.run(
        ["cc", "-O2", f"-I{directory}", source, directory / "model.so", "-o", program], check=True
    )
    return program


def time_row_calls(program: Path, rows: Array, rounds: int) -> Array:
    """Return the microseconds of every call, for `rounds` passes over `rows`."""
    return np.frombuffer(subprocess.check_output([program, str(rounds)], input=rows.tobytes()))


def main() -> None:
    lines = [["µs for one row", "Splits", *(f"p{percentile:g}" for percentile in PERCENTILES)]]
    for name in LATENCY_SPECS:
        workload = load_workload(name, LATENCY_SPECS)
        ensemble = ts.load(workload.source)
        with tempfile.TemporaryDirectory() as directory:
            ts.compile(ensemble, Path(directory, "model.so"))
            durations = time_row_calls(build_row_caller(Path(directory)), workload.rows, ROUNDS)
        figures = (f"{value:.2f}" for value in np.percentile(durations, PERCENTILES))
        lines.append([name, f"{len(ensemble.trees.signal):,}", *figures])
    print(format_markdown_table(lines))


if __name__ == "__main__":
    main()
