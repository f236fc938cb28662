"""Detects that a repository is unchanged, with one stat per directory and per file in use."""

import time
from collections.abc import Iterable
from pathlib import Path

from treesmith.serve.repository.files import get_file_stat

TIMESTAMP_RESOLUTION_NS = 2 * 10**9
"""Two changes this close together can have the same timestamp, on the coarsest file systems."""

LIFETIME_FACTOR = 100
"""A snapshot expires after this multiple of its scan's CPU time, because some file systems, such
as mounted object stores, do not update a directory's timestamps."""


class Snapshot:
    """The stats of the `paths` read by a scan that began at the Unix time `start_time_ns`."""

    def __init__(self, paths: Iterable[Path], start_time_ns: int, cpu_seconds: float) -> None:
        self._stats = {path: stat for path in paths if (stat := get_file_stat(path))}
        last_change_ns = max((stat[-1] for stat in self._stats.values()), default=start_time_ns)
        is_reliable = last_change_ns < start_time_ns - TIMESTAMP_RESOLUTION_NS
        self._expiry_time = time.monotonic() + (LIFETIME_FACTOR * cpu_seconds if is_reliable else 0)

    def is_current(self) -> bool:
        if time.monotonic() >= self._expiry_time:
            return False
        return all(get_file_stat(path) == stat for path, stat in self._stats.items())
