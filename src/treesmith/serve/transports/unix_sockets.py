"""Unix socket files: their permissions, and what a previous server left behind."""

import os
import secrets
import socket
import stat
from contextlib import suppress
from pathlib import Path

from treesmith.errors import TreesmithError
from treesmith.serve.transports.ports import BACKLOG

MAX_PATH_BYTES = 94
"""macOS allows 103 bytes, and a temporary or per-worker name adds a suffix of up to 9."""


def check_path_length(path: Path) -> None:
    if len(os.fsencode(path)) > MAX_PATH_BYTES:
        raise _build_error(path, f"the path is longer than {MAX_PATH_BYTES} bytes")


def check_socket_path(path: Path) -> None:
    """Raise unless `path` is free, or is a socket on which no process listens."""
    try:
        if not path.parent.is_dir():
            raise _build_error(path, "its directory does not exist")
        if not stat.S_ISSOCK(path.lstat().st_mode):
            raise _build_error(path, "it exists and is not a socket")
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            probe.connect(str(path))
    except FileNotFoundError, ConnectionRefusedError:
        return
    except BlockingIOError:
        pass  # The listener's backlog is full.
    except OSError as error:
        raise _build_error(path, str(error.strerror)) from error
    raise _build_error(path, "another server listens on it")


def create_unix_listener(path: Path, mode: int) -> socket.socket:
    """Listen on `path`, replacing a stale socket. It never has permissions other than `mode`.

    The socket is bound under a temporary name. That also stops a worker's event loop from
    unlinking the file, which other workers share, when it closes its listener.
    """
    check_socket_path(path)
    temporary_path = path.with_name(f"{path.name}.{secrets.token_hex(4)}")
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(temporary_path))
        try:
            temporary_path.chmod(mode)
            listener.listen(BACKLOG)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        listener.close()
        raise _build_error(path, str(error.strerror)) from error
    return listener


def get_worker_socket_path(path: Path, worker_number: int) -> Path:
    return path.with_name(f"{path.name}.{worker_number}")


def remove_stale_socket(path: Path) -> None:
    """Remove `path`, unless it has since been replaced with a live socket or another file."""
    with suppress(TreesmithError, OSError):
        check_socket_path(path)
        path.unlink()


def _build_error(path: Path, cause: str) -> TreesmithError:
    return TreesmithError(f"cannot listen on {path}: {cause}; choose another path")
