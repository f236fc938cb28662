"""Opens the sockets that the workers inherit, and removes the socket files at exit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from treesmith.errors import TreesmithError
from treesmith.serve.process.worker_config import WorkerConfig
from treesmith.serve.settings import Settings
from treesmith.serve.transports import ports, unix_sockets


def check_addresses(settings: Settings) -> Settings:
    """Raise if a port or path is in use. Return `settings` with a free port for each port 0."""
    paths = _list_socket_paths(settings)
    if len({path.resolve() for path in paths}) < len(paths):
        raise TreesmithError("--unix-socket and --http-unix-socket need different paths")
    for path in filter(None, (settings.unix_socket, settings.http_unix_socket)):
        unix_sockets.check_path_length(path)
    for path in paths:
        unix_sockets.check_socket_path(path)
    port, http_port = ports.check_ports(settings.host, [settings.port, settings.http_port])
    return replace(settings, port=port, http_port=http_port)


@contextmanager
def open_listeners(settings: Settings, metrics_file: int) -> Iterator[list[WorkerConfig]]:
    """Yield each worker's configuration. The caller closes their descriptors."""

    def open_descriptors(port: int | None, path: Path | None) -> list[list[int]]:
        """Each worker has its own TCP listener, and a duplicate of the one Unix listener."""
        descriptors: list[list[int]] = [[] for _ in range(settings.workers)]
        if port is not None:
            for worker_descriptors in descriptors:
                worker_descriptors.append(
                    ports.create_listener(settings.host, port, settings.workers > 1).detach()
                )
        if path is not None:
            with unix_sockets.create_unix_listener(path, settings.socket_mode) as listener:
                for worker_descriptors in descriptors:
                    worker_descriptors.append(listener.dup().detach())
        return descriptors

    try:
        if settings.engine == "lean":
            grpc_sockets = open_descriptors(settings.port, settings.unix_socket)
        else:  # grpcio opens its own listeners.
            grpc_sockets = open_descriptors(
                None, settings.unix_socket if settings.workers > 1 else None
            )
        http_sockets = open_descriptors(settings.http_port, settings.http_unix_socket)
        yield [
            WorkerConfig(
                settings, index + 1, metrics_file, grpc_sockets[index], http_sockets[index]
            )
            for index in range(settings.workers)
        ]
    finally:
        for path in _list_socket_paths(settings):
            unix_sockets.remove_stale_socket(path)


def describe_addresses(settings: Settings) -> dict[str, str]:
    """Return the log fields that name each address."""
    tcp_ports = {"grpc": settings.port, "http": settings.http_port}
    paths = {"grpc_socket": settings.unix_socket, "http_socket": settings.http_unix_socket}
    return {
        name: ports.format_address(settings.host, port) for name, port in tcp_ports.items() if port
    } | {name: str(path) for name, path in paths.items() if path}


def _list_socket_paths(settings: Settings) -> list[Path]:
    paths = [path for path in (settings.unix_socket, settings.http_unix_socket) if path]
    if settings.unix_socket and settings.engine == "grpcio" and settings.workers > 1:
        for number in range(1, settings.workers + 1):
            paths.append(unix_sockets.get_worker_socket_path(settings.unix_socket, number))
    return paths
