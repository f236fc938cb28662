"""Times the exported packages against the C calls, and Node's against ONNX Runtime's.

Needs zig, cc, go, cargo and node, and a JDK that `find_jdk` finds. Builds are kept in the cache.
"""

import argparse
from pathlib import Path

import jinja2
import numpy as np

import treesmith as ts
from benchmarks.peers import convert_to_onnx
from benchmarks.timing import format_markdown_table
from benchmarks.workloads import WORKLOAD_SPECS, Workload, load_workload, make_lightgbm_trainer
from tests.support.package_toolchains import build_java_packages, find_jdk, run_command
from tests.support.public_data import CACHE, load_cached, load_flights
from treesmith.compiler.toolchain.targets import get_host
from treesmith.exporters.packages.interface import Interface
from treesmith.exporters.packages.languages import LANGUAGES

# The small model's time is mostly the cost of the call itself.
WORKLOADS = {"lgb-small": (load_flights, make_lightgbm_trainer(10, num_leaves=8))} | {
    name: WORKLOAD_SPECS[name] for name in ("xgb-d6", "lgb-31", "cat-d6")
}
ROUND_COUNT = 20
CALLS = {
    "single": "One record",
    "batch": "Batch of records",
    "matrix": "Matrix",
    "segment": "Segment",
}
DRIVERS = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "package_drivers"), trim_blocks=True
)
Command = list[str | Path]


def write_project(workload: Workload, directory: Path, language: str, driver: str) -> Path:
    """Write the package or C library, its rows and its driver, and return their directory."""
    directory /= language
    ensemble, host = ts.load(workload.source), get_host().platform
    fields = {}
    if language == "c":
        ts.compile(ensemble, directory / "model.a", target=host)
    else:
        targets = None if language == "node" else [host]
        ts.export_package(ensemble, directory, language, targets=targets)
        interface = Interface.from_signature(ensemble.signature)
        fields = LANGUAGES[language]("model", targets).assign_field_identifiers(interface)
    workload.rows.astype(np.float64).tofile(directory / "rows.bin")
    source = DRIVERS.get_template(f"{Path(driver).name}.j2").render(
        fields=fields,
        row_count=len(workload.rows),
        round_count=ROUND_COUNT,
        score_size=np.dtype(ensemble.signature.precision).itemsize * ensemble.signature.outputs,
    )
    (directory / driver).parent.mkdir(exist_ok=True)
    (directory / driver).write_text(source)
    return directory


def build_drivers(workload: Workload, node_modules: Path) -> dict[str, tuple[Command, Path]]:
    """Return each caller's command and working directory."""
    root = CACHE / "packages" / workload.name
    c = write_project(workload, root, "c", "driver.c")
    run_command(["cc", "-O2", "driver.c", "model.a", "-lm", "-o", "driver"], c)

    java, jdk = write_project(workload, root, "java", "Driver.java"), find_jdk()
    jar = build_java_packages(jdk, root, ["java"])[0]
    java_options = ["--enable-native-access=ALL-UNNAMED", "-Xbatch", "-cp", jar]

    go = write_project(workload, root, "go", "cmd/main.go")
    run_command(["go", "build", "-o", "driver", "./cmd"], go, {"CGO_ENABLED": "1", "CC": "cc"})

    rust = write_project(workload, root, "rust", "src/main.rs")
    run_command(["cargo", "build", "--offline", "--release"], rust)

    node = write_project(workload, root, "node", "driver.mjs")
    graph = load_cached(f"{workload.name}-onnx", lambda: convert_to_onnx(workload))
    (node / "model.onnx").write_bytes(graph)
    return {
        "C": ([c / "driver"], c),
        "Java": ([jdk / "bin/java", *java_options, "Driver.java"], java),
        "Go": ([go / "driver"], go),
        "Rust": ([rust / "target/release/model"], rust),
        "Node": (["node", "driver.mjs"], node),
        "onnxruntime-node": (["node", "driver.mjs", node_modules.resolve()], node),
    }


def measure_driver(command: Command, directory: Path) -> dict[str, float]:
    """Return the least microseconds per row of each call that the driver times."""
    output = run_command(command, directory, {"ORT_DISABLE_TELEMETRY": "1"})
    least: dict[str, float] = {}
    for call, microseconds in map(str.split, output.splitlines()):
        least[call] = min(least.get(call, np.inf), float(microseconds))
    return least


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("node_modules", type=Path, help="a directory that holds onnxruntime-node")
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    arguments = parser.parse_args()
    lines = [["Model", "Caller", *CALLS.values()]]
    for name in arguments.workloads:
        workload = load_workload(name, WORKLOADS)
        for caller, driver in build_drivers(workload, arguments.node_modules).items():
            timings = measure_driver(*driver)
            cells = [f"{timings[call]:.3f}" if call in timings else "" for call in CALLS]
            lines.append([name, caller, *cells])
    print(format_markdown_table(lines))


if __name__ == "__main__":
    main()
