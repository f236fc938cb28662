"""Times first builds: each runs in a new process with an empty cache.

    python -m benchmarks.first_build [WORKLOAD...]

The times include importing treesmith, loading the model and the self-check.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import treesmith as ts
from benchmarks.workloads import load_workload

EXAMPLE = Path(__file__).parents[1] / "examples" / "diabetes" / "model.txt"
WORKLOADS = ("diabetes", "xgb-d6", "lgb-31", "cat-d6")
REPEATS = 3
STATEMENTS = {"In process": "ts.compile(model)", "Library file": "ts.compile(model, 'model.so')"}


def time_statement(statement: str, model: Path, directory: str) -> tuple[float, float]:
    """Return the elapsed seconds and the CPU seconds, which include the C compiler's."""
    code = f"import sys, treesmith as ts; model = sys.argv[1]; {statement}"
    environment = os.environ | {"TREESMITH_CACHE": directory}
    start, start_cpu = time.perf_counter(), get_child_cpu_seconds()
    subprocess.run([sys.executable, "-c", code, model], cwd=directory, env=environment, check=True)
    return time.perf_counter() - start, get_child_cpu_seconds() - start_cpu


def get_child_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_first_build(statement: str, model: Path) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as directory:
        return time_statement(statement, model, directory)


def main(workloads: list[str]) -> None:
    columns = [f"{title}: {unit}" for title in STATEMENTS for unit in ("s", "CPU s")]
    print(f"| Model | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    with tempfile.TemporaryDirectory() as directory:
        for name in workloads or WORKLOADS:
            model = EXAMPLE if name == "diabetes" else Path(directory, f"{name}.treesmith")
            if model != EXAMPLE:
                ts.load(load_workload(name).model).save(model)
            times = [
                min(time_first_build(statement, model) for _ in range(REPEATS))
                for statement in STATEMENTS.values()
            ]
            print(f"| {name} | {' | '.join(f'{value:.2f}' for pair in times for value in pair)} |")


if __name__ == "__main__":
    main(sys.argv[1:])
