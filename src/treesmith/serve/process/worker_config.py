"""The configuration that the supervisor sends to a new worker."""

from dataclasses import dataclass

from treesmith.serve.settings import Settings


@dataclass(frozen=True)
class WorkerConfig:
    settings: Settings
    number: int
    """Starts at 1. A restarted worker keeps its number."""

    # File descriptors that the worker inherits.
    metrics_file: int
    grpc_sockets: list[int]
    """grpcio opens its own, and inherits only a Unix socket that several workers share."""
    http_sockets: list[int]

    @property
    def sockets(self) -> list[int]:
        return [*self.grpc_sockets, *self.http_sockets]
