"""The service on Unix sockets."""

import asyncio
import socket
import stat
import tempfile
from pathlib import Path

import httpx
import numpy as np
import pytest

import treesmith as ts
from tests.serve.support import DIABETES, PATIENTS, assert_same, get_startup_error
from tests.support.server import RunningServer, wait_until
from treesmith.serve import AsyncClient, Client, ServiceError


@pytest.fixture
def socket_directory():
    """pytest's own directories are too long for a socket's path."""
    with tempfile.TemporaryDirectory(prefix="a %20", dir="/tmp") as directory:
        yield Path(directory)


@pytest.mark.parametrize(("workers", "mode"), [(1, 0o600), (2, 0o660)])
def test_sockets_serve_with_their_mode_and_are_removed(engine, socket_directory, workers, mode):
    grpc_path, http_path = socket_directory / "grpc", socket_directory / "http"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(grpc_path))
    options = ["--engine", engine, "--workers", workers, "--unix-socket", grpc_path]
    options += ["--http-unix-socket", http_path, *(["--socket-mode", "660"] * (workers > 1))]
    x = np.resize(PATIENTS, (40_000, 10))
    expected = ts.compile(DIABETES).predict(x)

    async def predict_rows():
        async with AsyncClient(grpc_path, token="secret") as client:
            return np.concatenate(await asyncio.gather(*map(client.predict, x[:20])))

    with RunningServer(DIABETES, *options, environment={"TREESMITH_TOKEN": "secret"}) as server:
        assert {stat.S_IMODE(path.stat().st_mode) for path in socket_directory.iterdir()} == {mode}
        with Client(str(grpc_path), token="secret") as client:
            assert_same(client.predict(x), expected)
        with Client(grpc_path) as client, pytest.raises(ServiceError, match="UNAUTHENTICATED"):
            client.predict(x[0])
        if workers > 1:
            assert "another server" in get_startup_error(DIABETES, "--unix-socket", grpc_path)
        server.get_workers()[0].terminate()
        wait_until(lambda: server.find_events("worker restarted"))
        assert_same(asyncio.run(predict_rows()), expected[:20])
        with httpx.Client(transport=httpx.HTTPTransport(uds=str(http_path))) as http:
            assert http.get("http://localhost/v2/health/ready").status_code == 200
            assert http.get("http://localhost/v2").status_code == 401
    assert not list(socket_directory.iterdir())


def test_a_file_at_the_path_is_kept(socket_directory):
    (path := socket_directory / "notes").write_text("mine")
    assert "is not a socket" in get_startup_error(DIABETES, "--unix-socket", path)
    assert path.read_text() == "mine"
