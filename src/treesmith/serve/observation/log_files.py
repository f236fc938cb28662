"""The prediction log's files: private, complete or absent, and bounded in total size."""

import errno
import os
import re
import secrets
import tempfile
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

from treesmith.errors import TreesmithError

MAX_FILE_COUNT = 100_000

_FILENAME = re.compile(r"(\.)?\d{8}T\d{12}Z-worker(\d+)-[0-9a-f]{8}\.(?:parquet|jsonl)(?(1)\.tmp)")
"""Only files of this name are ever deleted."""


def prepare_log_directory(directory: Path, sources: list[Path]) -> None:
    """Create `directory` and check that it is usable. A full disk is not an error."""
    for source in sources:
        if directory.resolve().is_relative_to(source.resolve()):
            raise TreesmithError(
                f"--prediction-log {directory} is inside the model repository {source}; "
                "name a directory outside it"
            )
    try:
        # `parents=True` would not apply the mode to the parents.
        for path in reversed([directory, *directory.parents]):
            if not path.is_dir():
                path.mkdir(0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise TreesmithError(
                f"cannot write to --prediction-log {directory}: {error.strerror}; "
                "name a writable directory"
            ) from None


class LogFiles:
    """One worker's files, under ROOT/MODEL/VERSION/BUILD. Each worker has an equal share."""

    def __init__(self, root: Path, max_bytes: int, worker_number: int, worker_count: int) -> None:
        self._root, self._worker_number = root, worker_number
        self.max_bytes = max_bytes // worker_count
        self._max_file_count = MAX_FILE_COUNT // worker_count
        self._files: deque[tuple[str, int]] = deque()
        """Each file's path and size, oldest first."""
        for path in sorted(root.glob("*/*/*/*-worker*"), key=lambda path: path.name):
            match = _FILENAME.fullmatch(path.name)
            # An earlier run may have had more workers.
            if match and (int(match[2]) - worker_number) % worker_count == 0:
                with suppress(OSError):
                    if match[1]:
                        path.unlink()  # The worker was killed while it wrote this file.
                    else:
                        self._files.append((str(path), path.stat().st_size))
        self._total_bytes = sum(size for _, size in self._files)

    def write_file(self, names: tuple[str, str, str], suffix: str, content: bytes) -> None:
        """Add a file, deleting the oldest as needed. Raises OSError, leaving no partial file."""
        if len(content) > self.max_bytes:
            raise OSError(errno.EFBIG, "one file would exceed --prediction-log-max-mb")
        while self._files and (
            self._total_bytes + len(content) > self.max_bytes
            or len(self._files) >= self._max_file_count
        ):
            self._delete_oldest()
        directory = self._root
        for name in ("", *map(_escape_name, names)):
            directory /= name
            directory.mkdir(0o700, exist_ok=True)
        stem = f"{datetime.now(UTC):%Y%m%dT%H%M%S%fZ}-worker{self._worker_number}"
        path = directory / f"{stem}-{secrets.token_hex(4)}.{suffix}"
        temporary_path = path.with_name(f".{path.name}.tmp")
        try:
            descriptor = os.open(temporary_path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
            with open(descriptor, "wb") as file:  # noqa: PTH123
                file.write(content)
            temporary_path.rename(path)
        finally:
            temporary_path.unlink(missing_ok=True)
        self._files.append((str(path), len(content)))
        self._total_bytes += len(content)

    def _delete_oldest(self) -> None:
        name, size = self._files.popleft()
        self._total_bytes -= size
        (path := Path(name)).unlink(missing_ok=True)
        with suppress(OSError):  # The directory is not empty.
            path.parent.rmdir()


def _escape_name(name: str) -> str:
    """A model's name or version may hold `/`, be `..` or be empty."""
    return re.sub(r"^\.", "%2E", quote(name, safe="")) or "%"
