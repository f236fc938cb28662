"""Times `treesmith serve` beside MLServer and the transport's floors, with h2load, on loopback.

python -m benchmarks.serving --mlserver ENVIRONMENT/bin/mlserver
"""

import json
import os
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

import joblib
import numpy as np
import typer

import treesmith as ts
from benchmarks import serving_peers
from benchmarks.pipelines import DATASETS, fit_pipeline
from benchmarks.serving_load import Load
from benchmarks.timing import format_markdown_table
from benchmarks.workloads import load_cached, load_workload
from tests.support.server import RunningServer, serialize_infer_request
from treesmith.model.arrays import Array
from treesmith.serve.protocol.messages import InferRequest
from treesmith.serve.protocol.tensors import to_raw

BATCH_ROWS = 1000
MIN_TAIL_SAMPLES = 3
"""A percentile is shown if at least this many calls were slower."""
MLSERVER_DURATION_FACTOR = 3
"""MLServer answers a pipeline's calls too slowly for a short measurement."""

LATENCY, THROUGHPUT = "median µs", "requests/s"
ROW, BATCH, RECORD = "1 row", "1,000 rows", "1 record"
BARE_TCP, EMPTY = "bare TCP, in C", "grpc.aio, empty handler"
UNIX_LEAN, UNMETERED_LEAN = "`lean`, Unix socket", "`lean`, without metrics"

Case = tuple[str, str]
"""A request and a server."""

TARGETS: list[tuple[Case, str, Case, str, float]] = [
    ((RECORD, "REST, `/records`"), LATENCY, (RECORD, "MLServer, REST"), "at most", 0.1),
    ((RECORD, "REST, `/records`"), THROUGHPUT, (RECORD, "MLServer, REST"), "at least", 20),
    ((RECORD, "`grpcio`"), LATENCY, (RECORD, "MLServer, gRPC"), "at most", 0.1),
    ((RECORD, "`grpcio`"), THROUGHPUT, (RECORD, "MLServer, gRPC"), "at least", 20),
    ((RECORD, "`lean`"), LATENCY, (RECORD, "`lean`, as a matrix"), "at most", 1.3),
    ((ROW, "`lean`"), LATENCY, (ROW, BARE_TCP), "at most", 1.5),
    ((ROW, "`lean`"), LATENCY, (ROW, UNMETERED_LEAN), "at most", 1.05),
    ((ROW, "`lean`"), THROUGHPUT, (ROW, UNMETERED_LEAN), "at least", 0.95),
    ((ROW, "`lean`"), THROUGHPUT, (ROW, "MLServer, gRPC"), "at least", 25),
    ((ROW, "`grpcio`"), THROUGHPUT, (ROW, "MLServer, gRPC"), "at least", 3),
    ((ROW, "`grpcio`"), LATENCY, (ROW, EMPTY), "at most", 1.25),
    ((BATCH, "`grpcio`"), LATENCY, (BATCH, "MLServer, gRPC"), "at most", 0.2),
    ((BATCH, "`lean`"), LATENCY, (BATCH, "MLServer, gRPC"), "at most", 0.2),
]


def build_record_requests(record: dict[str, object], outputs: list[str]) -> tuple[bytes, bytes]:
    """Return `record` as one tensor per column, in MLServer's form, for gRPC and for REST."""
    message = InferRequest(model_name="credit", outputs=[{"name": name} for name in outputs])
    message.parameters["content_type"].string_param = "pd"
    tensors = []
    for name, value in record.items():
        datatype, content_type = ("BYTES", "str") if isinstance(value, str) else ("FP64", "np")
        tensor = message.inputs.add(name=name, datatype=datatype, shape=[1])
        tensor.parameters["content_type"].string_param = content_type
        message.raw_input_contents.append(to_raw(np.array([value])))
        metadata = {"name": name, "datatype": datatype, "shape": [1]}
        tensors.append(metadata | {"data": [value], "parameters": {"content_type": content_type}})
    document = {"parameters": {"content_type": "pd"}, "inputs": tensors}
    text = json.dumps(document | {"outputs": [{"name": name} for name in outputs]})
    return message.SerializeToString(), text.encode()


def start_servers(stack: ExitStack, directory: Path, mlserver: Path | None) -> dict[Case, Load]:
    job = load_workload("xgb-d6")
    pipeline, frame = load_cached("pipeline-credit", partial(fit_pipeline, DATASETS["credit"]))
    frame = frame.dropna().head(1)
    record, probability = frame.to_dict("records")[0], pipeline.predict_proba(frame)[:, 1]
    predictor = ts.compile(pipeline)
    (library := directory / "credit.so").write_bytes(predictor.library.content)

    def start_server(*options: object, **keywords: dict[str, str]) -> RunningServer:
        return stack.enter_context(RunningServer(job.source, library, *options, **keywords))

    grpcio = start_server()
    lean = start_server("--engine", "lean", "--unix-socket", directory / "lean.sock")
    unmetered = start_server(
        "--engine", "lean", environment=serving_peers.disable_metrics(directory)
    )
    engines = {"`grpcio`": grpcio.grpc, "`lean`": lean.grpc}
    loads: dict[Case, Load] = {}
    if mlserver:
        joblib.dump(pipeline, directory / "credit.joblib")
        runtimes = {
            job.source: "mlserver_xgboost.XGBoostModel",
            directory / "credit.joblib": "mlserver_sklearn.SKLearnModel",
        }
        grpc_address, http_address = stack.enter_context(
            serving_peers.start_mlserver(mlserver, runtimes, directory / "mlserver")
        )
        message, text = build_record_requests(record, ["predict_proba"])
        loads[RECORD, "MLServer, REST"] = Load(
            http_address, text, probability, "/v2/models/credit/infer"
        )
        loads[RECORD, "MLServer, gRPC"] = Load(grpc_address, message, probability)
        engines = {"MLServer, gRPC": grpc_address} | engines

    message, text = build_record_requests(record, [])
    records = json.dumps({"records": [record]}).encode()
    for route, body in ("infer", text), ("records", records):
        path = f"/v2/models/credit/{route}"
        loads[RECORD, f"REST, `/{route}`"] = Load(grpcio.http, body, probability, path)
    for name, server in ("`grpcio`", grpcio), ("`lean`", lean):
        loads[RECORD, name] = Load(server.grpc, message, probability)
    codes = np.column_stack(predictor.encode(frame).to_columns()).astype(np.float64)
    matrix = serialize_infer_request("credit", codes)
    loads[RECORD, "`lean`, as a matrix"] = Load(lean.grpc, matrix, probability)

    others = {UNIX_LEAN: f"unix:{directory}/lean.sock", UNMETERED_LEAN: unmetered.grpc}
    for label, x in (ROW, job.rows[:1]), (BATCH, job.rows[:BATCH_ROWS]):
        request, expected = serialize_infer_request(job.name, x), job.model.inplace_predict(x)
        if label == ROW:
            loads[ROW, EMPTY] = Load(
                stack.enter_context(serving_peers.start_empty_server()), request, None
            )
        for name, address in (engines | others if label == ROW else engines).items():
            loads[label, name] = Load(address, request, expected)
    return loads


def print_report(latencies: dict[Case, list[Array]], throughputs: dict[Case, list[float]]) -> None:
    medians = {case: list(map(np.median, rounds)) for case, rounds in latencies.items()}
    lines = [["Request", "Server", LATENCY, "p99", "p99.9", THROUGHPUT]]
    for case in sorted(latencies, key=lambda case: [RECORD, ROW, BATCH].index(case[0])):
        calls = np.concatenate(latencies[case])
        tails = [
            f"{np.quantile(calls, 1 - tail):,.0f}" if len(calls) * tail >= MIN_TAIL_SAMPLES else ""
            for tail in (0.01, 0.001)
        ]
        throughput = f"{np.median(throughputs[case]):,.0f}" if case in throughputs else ""
        lines.append([*case, f"{np.median(medians[case]):,.0f}", *tails, throughput])
    print(format_markdown_table(lines), end="\n\n")
    for case, column, peer, bound, target in TARGETS:
        if peer in (rounds := medians if column == LATENCY else throughputs):
            ratios = np.divide(rounds[case], rounds[peer])
            ratio = np.median(ratios)
            is_met = ratio >= target if bound == "at least" else ratio <= target
            print(
                f"{', '.join(case)}, {column}: {ratio:.3g} of {peer[1]} ({min(ratios):.3g} to "
                f"{max(ratios):.3g}); {bound} {target}: {'met' if is_met else 'MISSED'}"
            )


def main(
    mlserver: Annotated[Path | None, typer.Option(help="The mlserver program.")] = None,
    rounds: Annotated[int, typer.Option(help="Servers take turns; medians are shown.")] = 6,
    milliseconds: Annotated[int, typer.Option(help="The length of each measurement.")] = 400,
) -> None:
    latencies: dict[Case, list[Array]] = defaultdict(list)
    throughputs: dict[Case, list[float]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as temporary_directory, ExitStack() as stack:
        directory = Path(temporary_directory)
        source = Path(__file__).with_name("serving_tcp.c")
        subprocess.check_call([os.environ.get("CC", "cc"), "-O2", source, "-o", directory / "tcp"])
        loads = start_servers(stack, directory, mlserver)
        for load in loads.values():
            load.check_response()
        echo_command: list[str | Path] = [
            directory / "tcp",
            str(20 * milliseconds),
            str(len(loads[ROW, EMPTY].request)),
        ]
        for _ in range(rounds):
            round_trips = subprocess.check_output(echo_command).split()
            latencies[ROW, BARE_TCP].append(np.array(round_trips, float))
            for case, load in loads.items():
                is_slow = case[0] == RECORD and case[1].startswith("MLServer")
                duration = milliseconds * (MLSERVER_DURATION_FACTOR if is_slow else 1)
                latencies[case].append(load.measure_latencies(directory, duration))
                if case[0] != BATCH:
                    throughputs[case].append(load.measure_throughput(directory, duration))
    print_report(latencies, throughputs)


if __name__ == "__main__":
    typer.run(main)
