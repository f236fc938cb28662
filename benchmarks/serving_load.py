"""Sends one request repeatedly with h2load, and checks the response that it gets."""

import json
import re
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path
from urllib.request import Request, urlopen

import grpc
import numpy as np

from treesmith.model.arrays import Array
from treesmith.serve.protocol.messages import SERVICE, InferResponse
from treesmith.serve.protocol.tensors import Tensor

GRPC_PATH = f"/{SERVICE}/ModelInfer"
TIMEOUT_SECONDS = 60


@dataclass
class Load:
    """A request, and the server that it is sent to.

    path: that of a JSON request over HTTP/1.1; by default, the request is gRPC's ModelInfer.
    expected: the last values of the response's first output; None for an empty handler.
    """

    address: str
    request: bytes
    expected: Array | None
    path: str = GRPC_PATH

    def check_response(self) -> None:
        """h2load ignores gRPC's status, and would time errors too."""
        if self.path != GRPC_PATH:
            headers = {"content-type": "application/json"}
            request = Request(f"http://{self.address}{self.path}", self.request, headers)
            with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
                reply = json.load(response)
            records = reply.get("records", ())
            actual = [record["prediction"] for record in records] or reply["outputs"][0]["data"]
        else:
            with grpc.insecure_channel(self.address) as channel:
                call = channel.unary_unary(GRPC_PATH, None, InferResponse.FromString)
                reply = call(self.request, TIMEOUT_SECONDS)
            if self.expected is None:
                return
            output = reply.outputs[0]
            tensor = Tensor(output.name, output.datatype, output.shape)
            raw = reply.raw_output_contents
            actual = tensor.from_raw(raw[0]) if raw else tensor.from_typed(output.contents)
        assert self.expected is not None
        values = np.ravel(actual).astype(self.expected.dtype)[-self.expected.size :]
        np.testing.assert_array_equal(values, self.expected)

    def measure_latencies(self, directory: Path, milliseconds: int) -> Array:
        """Return the microseconds of each of a series of sequential calls."""
        (log := directory / "latencies").unlink(missing_ok=True)
        self._run_h2load(directory, milliseconds, "--log-file", str(log))
        return np.loadtxt(log, usecols=2, ndmin=1)

    def measure_throughput(self, directory: Path, milliseconds: int) -> float:
        """Return requests per second, with 32 calls in flight."""
        connections = ("-c", "4", "-m", "8") if self.path == GRPC_PATH else ("-c", "32")
        report = self._run_h2load(directory, milliseconds, *connections)
        self.check_response()  # It queues behind the abandoned calls, so the server is then idle.
        return float(re.findall(r"([\d.]+) req/s", report)[0])

    def _run_h2load(self, directory: Path, milliseconds: int, *options: str) -> str:
        body, authority = directory / "body", self.address
        if self.path == GRPC_PATH:
            body.write_bytes(struct.pack(">BI", 0, len(self.request)) + self.request)
            options += "-H", "content-type: application/grpc", "-H", "te: trailers"
        else:
            body.write_bytes(self.request)
            options += "--h1", "-H", "content-type: application/json"
        if self.address.startswith("unix:"):
            options, authority = (*options, "--base-uri", self.address), "localhost"
        timing = ["--warm-up-time", f"{milliseconds // 4}ms", "--duration", f"{milliseconds}ms"]
        command = ["h2load", *timing, "-d", str(body), *options, f"http://{authority}{self.path}"]
        report = subprocess.check_output(command, text=True)
        if " 0 failed, 0 errored" not in report:
            raise RuntimeError(report)
        return report
