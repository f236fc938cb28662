"""Loads a private copy of a shared library, so that changes to its file cannot affect it."""

import itertools
import os
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import _cffi_backend

from treesmith.errors import BuildError
from treesmith.runtime.abi import ffi

_MFD_CLOEXEC = 1
MIN_STALE_SECONDS = 60
"""A newer copy may belong to a process that is about to load it."""
_load_counter = itertools.count()


def load_image(image: memoryview, source_name: str) -> Any:
    """Return a cffi handle. The library stays loaded until the handle is freed."""
    descriptor = _create_memory_file()
    try:
        if sys.platform == "win32":
            return _load_on_windows(image)
        if descriptor is None:
            return _load_from_temporary_file(image)
        return _load_from_memory(image, descriptor)
    except OSError as error:
        remedy = "compile the model here"
        if descriptor is None:
            remedy = f"set TMPDIR to a writable directory that is not mounted noexec, or {remedy}"
        raise BuildError(f"cannot load {source_name}: {error}; {remedy}") from error


def _create_memory_file() -> int | None:
    """Return the descriptor of an anonymous file, or None if the system offers none.

    This calls the C library, since a Python built against an old glibc lacks `os.memfd_create`.
    """
    if sys.platform != "linux" or not Path("/proc/self/fd").is_dir():
        return None
    process = _cffi_backend.load_library(None)
    try:
        create = process.load_function(ffi.typeof("int(*)(char *, unsigned)"), "memfd_create")
    except AttributeError:
        return None
    descriptor: int = create(b"treesmith", _MFD_CLOEXEC)
    return descriptor if descriptor >= 0 else None


def _load_from_memory(image: memoryview, descriptor: int) -> Any:
    """Load through /proc, which works even if every directory is read-only or mounted noexec."""
    with os.fdopen(descriptor, "wb") as file:
        file.write(image)
        file.flush()
        # dlopen caches libraries by path and descriptors are reused, so each load encodes a
        # counter in redundant path separators.
        separators = f"{next(_load_counter):b}".replace("0", "/").replace("1", "./")
        return _cffi_backend.load_library(f"/proc/self/fd/{separators}{file.fileno()}")


def _load_from_temporary_file(image: memoryview) -> Any:
    import tempfile

    with tempfile.TemporaryDirectory(prefix="treesmith-", ignore_cleanup_errors=True) as directory:
        path = Path(directory, f"model{next(_load_counter)}.library")
        path.write_bytes(image)
        return _cffi_backend.load_library(str(path))


def _load_on_windows(image: memoryview) -> Any:
    """Windows cannot delete a loaded DLL, so each load deletes the copies that are not in use."""
    import tempfile

    for stale_path in Path(tempfile.gettempdir()).glob("treesmith-copy-*.dll"):
        with suppress(OSError):
            if stale_path.stat().st_mtime < time.time() - MIN_STALE_SECONDS:
                stale_path.unlink()
    descriptor, path = tempfile.mkstemp(".dll", "treesmith-copy-")
    with os.fdopen(descriptor, "wb") as file:
        file.write(image)
    return _cffi_backend.load_library(path)
