"""Listening sockets. A server's workers share a port, but two servers never do."""

import socket
from collections.abc import Iterable
from contextlib import ExitStack

from treesmith.errors import TreesmithError

BACKLOG = 2048


def resolve_host(host: str) -> str:
    """Resolve `host` to one numeric address, preferring IPv4."""
    try:
        addresses = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise TreesmithError(
            f"cannot resolve --host {host!r}; give an address of this machine, or 0.0.0.0 for all"
        ) from error
    return str(min(addresses, key=lambda entry: entry[0])[4][0])


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def create_listener(host: str, port: int, reuse_port: bool = False) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port),
            family=family,
            backlog=BACKLOG,
            reuse_port=reuse_port,
            dualstack_ipv6=host == "::",
        )
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise TreesmithError(
            f"cannot listen on {format_address(host, port)}: {cause}; choose another port or host"
        ) from error
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return listener


def check_ports(host: str, ports: Iterable[int | None]) -> list[int | None]:
    """Check that the ports are unused, even with SO_REUSEPORT. Replace port 0 with a free port."""
    with ExitStack() as stack:
        return [
            None
            if port is None
            else stack.enter_context(create_listener(host, port)).getsockname()[1]
            for port in ports
        ]
