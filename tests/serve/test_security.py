import ipaddress
import os
import ssl
from types import SimpleNamespace

import grpc
import httpx
import psutil
import pytest
import trustme
import typer
from grpc_health.v1 import health_pb2, health_pb2_grpc
from typer.testing import CliRunner

import treesmith as ts
from tests.serve.support import (
    DIABETES,
    PATIENTS,
    assert_same,
    bind_stream_infer,
    build_request,
    get_rpc_error,
    get_startup_error,
)
from tests.support.server import RunningServer
from treesmith.cli import serve as serve_command
from treesmith.errors import TreesmithError
from treesmith.serve import Client, ServiceError
from treesmith.serve.security import TOKEN_VARIABLE, Security, read_token

TOKEN = "s3cret-token"


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tls")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "ca")
    for name, issuer in [("server", authority), ("client", authority), ("stranger", trustme.CA())]:
        issued = issuer.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(directory / f"{name}_cert")
        issued.private_key_pem.write_to_path(directory / f"{name}_key")
    return SimpleNamespace(**{path.name: path for path in directory.iterdir()})


@pytest.fixture(scope="module")
def secure_server(engine, pems):
    """Mutual TLS and a token, all set through the environment."""
    settings = {"TLS_CERT": pems.server_cert, "TLS_KEY": pems.server_key, "TLS_CLIENT_CA": pems.ca}
    settings |= {"TOKEN": TOKEN, "ENGINE": engine, "MODELS": DIABETES}
    environment = {f"TREESMITH_{name}": str(value) for name, value in settings.items()}
    with RunningServer(environment=environment) as running_server:
        yield running_server
    assert TOKEN not in str(running_server.log)


def open_https_client(server, pems, identity="client"):
    context = ssl.create_default_context(cafile=pems.ca)
    if identity:
        context.load_cert_chain(getattr(pems, f"{identity}_cert"), getattr(pems, f"{identity}_key"))
    return httpx.Client(base_url=f"https://{server.http}", verify=context)


def test_grpc_needs_the_certificate_and_the_token(secure_server, pems):
    credentials = {"tls_ca": pems.ca, "tls_cert": pems.client_cert, "tls_key": pems.client_key}
    credentials["token"] = TOKEN
    x = PATIENTS.repeat(20_000 // len(PATIENTS), axis=0)
    with Client(secure_server.grpc, **credentials) as client:
        assert_same(client.predict(x), ts.compile(DIABETES).predict(x))
    for code, change in [
        ("UNAUTHENTICATED", {"token": None}),
        ("UNAUTHENTICATED", {"token": TOKEN[:-1]}),
        ("UNAVAILABLE", {"tls_cert": None, "tls_key": None}),
        ("UNAVAILABLE", {"tls_cert": pems.stranger_cert, "tls_key": pems.stranger_key}),
        ("UNAVAILABLE", {"tls_ca": None, "tls_cert": None, "tls_key": None}),
    ]:
        with (
            Client(secure_server.grpc, "model", **credentials | change) as client,
            pytest.raises(ServiceError, match=code),
        ):
            client.predict(x)


def test_only_health_checks_go_without_the_token(secure_server, pems):
    keys = (path.read_bytes() for path in (pems.ca, pems.client_key, pems.client_cert))
    with grpc.secure_channel(secure_server.grpc, grpc.ssl_channel_credentials(*keys)) as channel:
        assert (
            health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
        )
        replies = bind_stream_infer(channel)(iter([build_request("model", PATIENTS)]))
        assert get_rpc_error(list, replies)[0] == "UNAUTHENTICATED"
        paths = ["/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"] + [
            f"/inference.GRPCInferenceService/{name}"
            for name in ("ServerMetadata", "ModelReady", "ModelConfig", "RepositoryIndex")
        ]
        for path in paths:
            assert get_rpc_error(channel.unary_unary(path), b"")[0] == "UNAUTHENTICATED"


def test_http_needs_the_certificate_and_the_token(secure_server, pems):
    with open_https_client(secure_server, pems) as client:
        assert client.get("/v2/health/ready").status_code == 200
        for path in ("/v2", "/metrics", "/v2/models/model", "/v2/models/model/config"):
            assert client.get(path).status_code == 401
            assert client.get(path, headers={"Authorization": "Bearer no"}).status_code == 401
            assert client.get(path, headers={"Authorization": f"bearer {TOKEN}"}).is_success
        assert client.post("/v2/models/model/infer", json={}).status_code == 401
    for identity in (None, "stranger"):
        with (
            open_https_client(secure_server, pems, identity) as client,
            pytest.raises(httpx.TransportError),
        ):
            client.get("/v2/health/ready")


def test_the_default_is_loopback(server):
    (worker,) = server.get_workers()
    listening = [
        connection
        for connection in worker.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]
    assert [connection.laddr.ip.removeprefix("::ffff:") for connection in listening] == [
        "127.0.0.1"
    ] * 2


@pytest.fixture
def run_without_listening(monkeypatch):
    """Runs the command up to the point where it would bind, and returns its settings."""
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)
    started = []
    monkeypatch.setattr("treesmith.serve.process.supervisor.serve", started.append)
    app = typer.Typer()
    app.command()(serve_command.run)

    def run(*arguments):
        CliRunner().invoke(app, [str(DIABETES), *map(str, arguments)], catch_exceptions=False)
        return started.pop()

    return run


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "[::]", "0"])
def test_a_public_host_needs_authentication(run_without_listening, monkeypatch, pems, host):
    tls = ["--tls-cert", pems.server_cert, "--tls-key", pems.server_key]
    for options in ([], tls):
        with pytest.raises(TreesmithError, match="--allow-unauthenticated"):
            run_without_listening("--host", host, *options)
    assert run_without_listening("--host", host, "--allow-unauthenticated").security.token is None
    assert run_without_listening("--host", host, *tls, "--tls-client-ca", pems.ca)
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    assert run_without_listening("--host", host).security.token == TOKEN.encode()


@pytest.mark.parametrize("host", ["localhost", "127.0.0.2", "::1"])
def test_a_loopback_host_needs_no_authentication(run_without_listening, host):
    assert ipaddress.ip_address(run_without_listening("--host", host).host).is_loopback


def test_an_incomplete_tls_setup_is_rejected(pems):
    for cause, files in {
        "both": (pems.server_cert,),
        "needs --tls-cert": (None, None, pems.ca),
        "its own private key": (pems.server_cert, pems.client_key),
        "No such file": (pems.ca.with_name("absent"), pems.server_key),
        "give PEM certificates": (pems.server_cert, pems.server_key, DIABETES),
    }.items():
        with pytest.raises(TreesmithError, match=cause):
            Security(*files)


@pytest.mark.parametrize("saved", [b"abc", b"abc\r\n", b"\xef\xbb\xbf abc \n\n"])
def test_a_token_file_as_editors_save_it(tmp_path, saved):
    (tmp_path / "token").write_bytes(saved)
    assert read_token(tmp_path / "token") == b"abc"


def test_an_empty_token_does_not_open_the_server():
    assert "must hold one token" in get_startup_error(
        DIABETES, env=os.environ | {TOKEN_VARIABLE: ""}
    )
