"""Reads from OpenTelemetry's variables whether traces are on, without importing its SDK."""

import logging
from collections.abc import Mapping
from importlib.util import find_spec

from treesmith.extras import format_install_hint

logger = logging.getLogger(__name__)

_EXPORTER_MODULES = {
    "grpc": "opentelemetry.exporter.otlp.proto.grpc",
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http",
    "console": "opentelemetry.sdk",
}
_GRPC_PORT = ":4317"


def select_trace_exporters(environment: Mapping[str, str]) -> tuple[str, ...]:
    """Return the usable exporters: "console", or an OTLP protocol.

    Platforms set these variables for every container, so an unusable one is only a warning.
    """

    def get_otlp_variable(suffix: str) -> str:
        specific = environment.get(f"OTEL_EXPORTER_OTLP_TRACES_{suffix}")
        return (specific or environment.get(f"OTEL_EXPORTER_OTLP_{suffix}", "")).strip()

    if environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return ()
    endpoint = get_otlp_variable("ENDPOINT")
    names = environment.get("OTEL_TRACES_EXPORTER") or ("otlp" if endpoint else "none")
    default_protocol = "grpc" if endpoint.rstrip("/").endswith(_GRPC_PORT) else "http/protobuf"
    protocol = get_otlp_variable("PROTOCOL").lower() or default_protocol
    exporters = []
    for name in dict.fromkeys(map(str.strip, names.lower().split(","))):
        exporter = protocol if name == "otlp" else name
        if exporter == "none":
            continue
        if exporter not in _EXPORTER_MODULES:
            cause = (
                f"{exporter!r} is not supported; use console, or otlp with grpc or http/protobuf"
            )
        elif not _is_installed(_EXPORTER_MODULES[exporter]):
            cause = f"OpenTelemetry is not installed: {format_install_hint('otel')}"
        else:
            exporters.append(exporter)
            continue
        logger.warning("traces are not exported", extra={"error": cause})
    return tuple(exporters)


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # A parent package is missing.
        return False
