"""`treesmith serve`: serves models over gRPC and HTTP."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from treesmith.cli.options import with_load_options
from treesmith.errors import TreesmithError

DEFAULT_PORT = 8001


def _define_option(name: str, text: str, panel: str = "Serving", **details: Any) -> object:
    """Declare an option that can also be set in the environment."""
    variable = f"TREESMITH_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", help=text, envvar=variable, rich_help_panel=panel, **details)


_define_port = partial(_define_option, min=0, max=65535, metavar="PORT")
_define_limit = partial(_define_option, panel="Limits")
_define_log = partial(_define_option, panel="Prediction log")
_define_secret = partial(_define_option, panel="Security", metavar="FILE")


@with_load_options
def run(
    models: Annotated[
        list[Path],
        typer.Argument(
            metavar="MODEL_OR_DIRECTORY...",
            envvar="TREESMITH_MODELS",
            help="Model files, built libraries, or directories of them or of NAME/VERSION/FILE.",
        ),
    ],
    host: Annotated[str, _define_option("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None,
        _define_port(
            "port",
            "The gRPC port; 0 picks a free one.",
            show_default="8001, or none with --unix-socket",
        ),
    ] = None,
    http_port: Annotated[
        int | None, _define_port("http-port", "The REST and metrics port; 0 picks a free one.")
    ] = None,
    unix_socket: Annotated[
        Path | None,
        _define_option("unix-socket", "Serve gRPC on this Unix socket.", readable=False),
    ] = None,
    http_unix_socket: Annotated[
        Path | None,
        _define_option("http-unix-socket", "Serve REST on this Unix socket.", readable=False),
    ] = None,
    socket_mode: Annotated[
        Literal["600", "660", "666"], _define_option("socket-mode", "The sockets' permissions.")
    ] = "600",
    engine: Annotated[
        Literal["grpcio", "lean"], _define_option("engine", "The gRPC implementation.")
    ] = "grpcio",
    workers: Annotated[int, _define_option("workers", "Worker processes.", min=1, max=1024)] = 1,
    threads: Annotated[
        int | None,
        _define_option(
            "threads", "Threads for a large batch.", min=1, show_default="cores / workers"
        ),
    ] = None,
    explain: Annotated[
        bool, _define_option("explain", "Build every model to give `contributions`.")
    ] = False,
    poll_seconds: Annotated[
        float, _define_option("poll-seconds", "The model reload interval; 0 disables it.", min=0)
    ] = 0.5,
    log_format: Annotated[
        Literal["text", "json"], _define_option("log-format", "The log format.")
    ] = "text",
    max_message_mb: Annotated[
        int,
        _define_limit("max-message-mb", "The largest request or reply, in MiB.", min=1, max=2047),
    ] = 128,
    max_pending_mb: Annotated[
        int, _define_limit("max-pending-mb", "MiB of pending requests before load shedding.", min=1)
    ] = 256,
    drain_seconds: Annotated[
        float, _define_limit("drain-seconds", "The timeout for calls in flight at SIGTERM.", min=0)
    ] = 20,
    prediction_log: Annotated[
        Path | None,
        _define_log("prediction-log", "Record inputs and predictions here.", metavar="DIRECTORY"),
    ] = None,
    prediction_log_format: Annotated[
        Literal["parquet", "jsonl"] | None,
        _define_log(
            "prediction-log-format",
            "The format of its files.",
            show_default="parquet, or jsonl if DIRECTORY ends in .jsonl",
        ),
    ] = None,
    prediction_log_sample: Annotated[
        float, _define_log("prediction-log-sample", "The fraction of rows to record.", min=0, max=1)
    ] = 1.0,
    prediction_log_max_mb: Annotated[
        int, _define_log("prediction-log-max-mb", "MiB to keep; older files are deleted.", min=1)
    ] = 1024,
    prediction_log_seconds: Annotated[
        float,
        _define_log("prediction-log-seconds", "The longest time that a row is buffered.", min=0),
    ] = 10,
    tls_cert: Annotated[
        Path | None, _define_secret("tls-cert", "The server's PEM certificate.")
    ] = None,
    tls_key: Annotated[Path | None, _define_secret("tls-key", "Its private key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _define_secret("tls-client-ca", "Require client certificates from this CA.")
    ] = None,
    token_file: Annotated[
        Path | None,
        _define_secret("token-file", "Require this bearer token; or set TREESMITH_TOKEN."),
    ] = None,
    allow_unauthenticated: Annotated[
        bool,
        _define_option(
            "allow-unauthenticated",
            "Allow a non-loopback --host without a token or client certificates.",
            "Security",
        ),
    ] = False,
    **load_options: Any,
) -> None:
    """Serve models over the Open Inference Protocol, as Triton and MLServer do."""
    if sys.platform == "win32":
        raise TreesmithError(
            "serve does not run on Windows, which lacks the POSIX signals and shared ports that "
            "its workers use; run it in WSL or in a Linux container"
        )
    from treesmith.runtime.threading import count_allowed_cores
    from treesmith.serve.process.supervisor import serve
    from treesmith.serve.security import Security, read_token
    from treesmith.serve.settings import MIB, PredictionLogSettings, Settings
    from treesmith.serve.transports.ports import resolve_host

    security = Security(tls_cert, tls_key, tls_client_ca, read_token(token_file))
    address = resolve_host(host)  # Once, so that the server binds the address that was checked.
    if not allow_unauthenticated:
        security.require_authentication(address)
    log_settings = None
    if prediction_log:
        default_format: Literal["parquet", "jsonl"] = (
            "jsonl" if prediction_log.suffix == ".jsonl" else "parquet"
        )
        log_settings = PredictionLogSettings(
            directory=prediction_log,
            format=prediction_log_format or default_format,
            sample=prediction_log_sample,
            max_bytes=prediction_log_max_mb * MIB,
            flush_seconds=prediction_log_seconds,
        )
    elif prediction_log_format or prediction_log_sample != 1:
        raise TreesmithError("the prediction log is off; add --prediction-log DIRECTORY")
    serve(
        Settings(
            sources=list(dict.fromkeys(models)),
            load_options=load_options | ({"explain": True} if explain else {}),
            host=address,
            port=DEFAULT_PORT if port is None and not unix_socket else port,
            http_port=http_port,
            unix_socket=unix_socket,
            http_unix_socket=http_unix_socket,
            socket_mode=int(socket_mode, 8),
            engine=engine,
            workers=workers,
            threads=threads or max(1, count_allowed_cores() // workers),
            max_message_bytes=max_message_mb * MIB,
            max_pending_bytes=max_pending_mb * MIB,
            poll_seconds=poll_seconds,
            drain_seconds=drain_seconds,
            json_logs=log_format == "json",
            security=security,
            prediction_log=log_settings,
        )
    )
