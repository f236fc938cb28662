"""Runs `treesmith serve` on free loopback ports, for the tests and benchmarks."""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Self

import psutil

from treesmith.model.arrays import Array
from treesmith.serve.protocol.messages import InferRequest
from treesmith.serve.protocol.tensors import get_datatype


def wait_until[T](condition: Callable[[], T], seconds: float = 60) -> T:
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        time.sleep(0.01)
    return result


def serialize_infer_request(model: str, x: Array) -> bytes:
    """Serialize rows as tritonclient does."""
    tensor = {"name": "input", "datatype": get_datatype(x), "shape": x.shape}
    request = InferRequest(model_name=model, inputs=[tensor], raw_input_contents=[x.tobytes()])
    return request.SerializeToString()


class RunningServer:
    """A server subprocess. `log` holds its parsed log records."""

    def __init__(self, *arguments: object, environment: dict[str, str] | None = None) -> None:
        command = [sys.executable, "-m", "treesmith", "serve", "--port", "0", "--http-port", "0"]
        self.process = subprocess.Popen(
            [*command, "--log-format", "json", *map(str, arguments)],
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | (environment or {}),
        )
        self.log: list[dict[str, Any]] = []
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()
        try:
            wait_until(lambda: self.find_events("serving") or not self._reader.is_alive())
            if not self.find_events("serving"):
                raise RuntimeError(f"the server did not start: {self.log}")
        except BaseException:
            self.stop()
            raise
        self.grpc: str = self.find_events("serving")[0]["grpc"]
        self.http: str = self.find_events("serving")[0]["http"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def find_events(self, event: str) -> list[dict[str, Any]]:
        return [entry for entry in self.log if entry["event"] == event]

    def get_workers(self) -> list[psutil.Process]:
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "treesmith.serve.process.worker" in child.cmdline()]

    def stop(self) -> int:
        self.process.terminate()
        status = self.process.wait()
        self._reader.join()
        return status

    def _read_log(self) -> None:
        assert self.process.stderr
        with self.process.stderr as lines:
            for line in lines:
                try:
                    self.log.append(json.loads(line))
                except ValueError:
                    self.log.append({"event": "not JSON", "level": "error", "line": line})
