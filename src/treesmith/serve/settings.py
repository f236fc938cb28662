"""The server's settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from treesmith.serve.security import Security

MIB = 1 << 20


@dataclass(frozen=True)
class PredictionLogSettings:
    directory: Path
    format: Literal["parquet", "jsonl"]
    sample: float
    max_bytes: int
    flush_seconds: float


@dataclass(frozen=True)
class Settings:
    """The options of `treesmith serve`; its `--help` describes them."""

    host: str
    port: int | None
    http_port: int | None
    unix_socket: Path | None
    http_unix_socket: Path | None
    socket_mode: int
    engine: str
    workers: int
    threads: int
    max_message_bytes: int
    max_pending_bytes: int
    poll_seconds: float
    drain_seconds: float
    json_logs: bool
    security: Security
    sources: list[Path]
    load_options: dict[str, object] = field(default_factory=dict)
    """Defaults for every model, which its settings file overrides."""
    prediction_log: PredictionLogSettings | None = None
    trace_exporters: tuple[str, ...] = ()
    """The supervisor sets these from OpenTelemetry's variables."""
