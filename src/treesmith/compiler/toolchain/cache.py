"""The build cache: private to its user, bounded, and never needed.

Entries are native code, so a directory that others can write to is not used. A damaged entry,
a full disk and a read-only directory each cause a rebuild.
"""

import hashlib
import os
import time
import zlib
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path

import platformdirs

from treesmith.errors import TreesmithError
from treesmith.files import replace_atomically
from treesmith.version import __version__

_PACKAGE_ROOT = Path(__file__).parents[2]
_CODEGEN_ROOT = Path(str(import_module("treesmith.codegen").__file__)).parent
MAX_BYTES = 2 * 2**30
MAX_ENTRIES = 2000
ABANDONED_SECONDS = 3600
SUFFIX = ".cached"

KERNEL_SOURCES = ("codegen", "compiler/toolchain")
BUILD_SOURCES = ("codegen", "compiler", "importers", "model", "options.py", "runtime")
# No cached build reads the templates in codegen/packages.
_UNHASHED_DIRECTORIES = {"__pycache__", "packages"}


def compute_key(*parts: bytes | str, sources: tuple[str, ...] = BUILD_SOURCES) -> str:
    """Return a key for what the package's files and directories in `sources` build from `parts`."""
    digest = hashlib.sha256(_hash_sources(sources))
    for part in parts:
        digest.update(hashlib.sha256(os.fsencode(part)).digest())
    return digest.hexdigest()


def fetch_entry(key: str) -> memoryview | None:
    with suppress(OSError):
        if directory := open_private_directory():
            path = directory / f"{key}{SUFFIX}"
            stored = memoryview(path.read_bytes())
            with suppress(OSError):
                path.touch()
            if len(stored) > 4 and stored[-4:] == _compute_checksum(stored[:-4]):
                return stored[:-4]
    return None


def store_entry(key: str, content: bytes) -> None:
    with suppress(OSError, TreesmithError):
        if directory := open_private_directory():
            with (
                replace_atomically(directory / f"{key}{SUFFIX}") as temporary_path,
                temporary_path.open("wb") as file,
            ):
                file.writelines([content, _compute_checksum(content)])
            _evict_entries(directory)


def _compute_checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(4, "little")


def open_private_directory(name: str = "builds") -> Path | None:
    directory = Path(os.environ.get("TREESMITH_CACHE") or platformdirs.user_cache_path("treesmith"))
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = directory.stat()
    if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
        return None
    # Entries hold users' models, and the directory that they chose may be readable by others.
    entries = directory / name
    entries.mkdir(mode=0o700, exist_ok=True)
    return entries


def _evict_entries(directory: Path) -> None:
    """Evict the least recently used entries, and temporary files that a killed build left."""
    entries = []
    for path in directory.iterdir():
        with suppress(OSError):
            status = path.stat()
            if path.suffix == SUFFIX:
                entries.append((status.st_mtime, status.st_size, path))
            elif path.suffix == ".part" and status.st_mtime < time.time() - ABANDONED_SECONDS:
                path.unlink()
    total = 0
    for index, (_, size, path) in enumerate(sorted(entries, reverse=True)):
        total += size
        if total > MAX_BYTES or index >= MAX_ENTRIES:
            path.unlink(missing_ok=True)


@cache
def _hash_sources(sources: tuple[str, ...]) -> bytes:
    digest = hashlib.sha256(__version__.encode())
    for name in sources:
        top, _, subpath = name.partition("/")
        root = _CODEGEN_ROOT / subpath if top == "codegen" else _PACKAGE_ROOT / name
        paths = [root] if root.is_file() else []
        for directory, subdirectories, files in os.walk(root):
            subdirectories[:] = sorted(set(subdirectories) - _UNHASHED_DIRECTORIES)
            paths += [Path(directory, file) for file in sorted(files)]
        for path in paths:
            with suppress(FileNotFoundError):
                digest.update(path.name.encode() + path.read_bytes())
    return digest.digest()
