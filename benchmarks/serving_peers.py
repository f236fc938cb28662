"""The baselines for `treesmith serve`: MLServer, an empty handler, and itself without metrics."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import grpc
import httpx
import uvloop

from tests.support.server import wait_until
from treesmith.serve.protocol.messages import SERVICE

HOST = "127.0.0.1"
STARTUP_TIMEOUT_SECONDS = 300


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _run_server(command: list[Any], port: int, **options: Any) -> Iterator[str]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        try:
            with grpc.insecure_channel(f"{HOST}:{port}") as channel:
                grpc.channel_ready_future(channel).result(STARTUP_TIMEOUT_SECONDS)
            yield f"{HOST}:{port}"
        finally:
            process.terminate()


@contextmanager
def start_mlserver(
    program: Path, runtimes: dict[Path, str], directory: Path
) -> Iterator[tuple[str, str]]:
    """Start MLServer in its fastest configuration: in-process, without logs, metrics or tracing.

    `runtimes` has the implementation for each model file. Yields the gRPC and HTTP addresses.
    """
    for path, implementation in runtimes.items():
        (model_directory := directory / path.stem).mkdir(parents=True)
        shutil.copy(path, model_directory / f"model{path.suffix}")
        model_settings = {"name": path.stem, "implementation": implementation}
        (model_directory / "model-settings.json").write_text(json.dumps(model_settings))
    port, http_port = find_free_port(), find_free_port()
    settings = {"host": HOST, "grpc_port": port, "http_port": http_port}
    settings |= {"metrics_port": find_free_port(), "metrics_endpoint": None}
    settings |= {"parallel_workers": 0, "debug": False, "tracing_server": None}
    (directory / "settings.json").write_text(json.dumps(settings))
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OTEL_SDK_DISABLED": "true"}
    options = {"cwd": directory, "env": environment, "stderr": subprocess.DEVNULL}
    with _run_server([program, "start", directory], port, **options) as address:
        for path in runtimes:
            wait_until(partial(_is_ready, f"http://{HOST}:{http_port}/v2/models/{path.stem}/ready"))
        yield address, f"{HOST}:{http_port}"


def _is_ready(url: str) -> bool:
    try:
        return httpx.get(url).is_success
    except httpx.ConnectError:
        return False


def disable_metrics(directory: Path) -> dict[str, str]:
    """Return the environment for a server that records nothing about its answers."""
    (directory / "sitecustomize.py").write_text(
        "from treesmith.serve.inference.service import Service\n"
        "assert Service._record_answer\n"
        "Service._record_answer = lambda *arguments: None\n"
    )
    paths = [str(directory), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths)}


@contextmanager
def start_empty_server() -> Iterator[str]:
    port = find_free_port()
    with _run_server([sys.executable, "-m", __name__, str(port)], port) as address:
        yield address


async def _serve_empty_responses(port: str) -> None:
    async def handle_request(request: bytes, context: Any) -> bytes:
        return b""

    methods = {"ModelInfer": grpc.unary_unary_rpc_method_handler(handle_request)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(SERVICE, methods)])
    server.add_insecure_port(f"{HOST}:{port}")
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(_serve_empty_responses(sys.argv[1]))
