"""Decorators that compile functions with Numba and cache them on disk."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import event

from treesmith.compiler.toolchain.cache import open_private_directory

NUMBA_SETTINGS: Any = numba.config

signed: Callable[[object], int] = np.int64  # type: ignore[assignment]
"""Also prevents Numba from specializing a function on a constant argument."""
unsigned: Callable[[object], int] = np.uint64  # type: ignore[assignment]
"""An unsigned index needs no check for negative wraparound."""

_njit: Any = numba.njit
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def _find_cache_directory() -> Path | None:
    """Return a directory keyed by the source of all inlined functions, which Numba ignores."""
    package = Path(__file__).parent.parent
    paths = sorted([*package.glob("jit/*.py"), *package.glob("tree/*.py")])
    sources = b"".join(path.read_bytes() for path in paths)
    version = hashlib.sha256(sources).hexdigest()[:16]
    if NUMBA_SETTINGS.CACHE_DIR:
        return Path(NUMBA_SETTINGS.CACHE_DIR, version)
    with suppress(OSError):
        if directory := open_private_directory("trainer"):
            return directory / version
    return None


_CACHE_DIRECTORY = _find_cache_directory()


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and cache it on disk if possible."""
    compiled = _njit(**_OPTIONS)(function)
    if _CACHE_DIRECTORY:
        previous, NUMBA_SETTINGS.CACHE_DIR = NUMBA_SETTINGS.CACHE_DIR, str(_CACHE_DIRECTORY)
        with suppress(RuntimeError):
            compiled.enable_caching()
        NUMBA_SETTINGS.CACHE_DIR = previous
    return compiled


def compile_inline(function: Callable[..., Any]) -> Any:
    """Compile a function that is inlined into kernels and cannot be called from Python."""
    return _njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


class _CompileListener(event.Listener):
    has_reported = False

    def on_start(self, compile_event: event.Event) -> None:
        module = compile_event.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("treesmith.train.") and not self.has_reported:
            self.has_reported = True
            print("treesmith: compiling the trainer; later runs skip this step", file=sys.stderr)

    def on_end(self, compile_event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileListener())
