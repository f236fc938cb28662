"""Splits a large batch over threads."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import pairwise, starmap
from pathlib import Path, PurePosixPath
from queue import SimpleQueue
from threading import Lock, Thread
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from concurrent.futures import Future

BLOCK_ROWS = 512
MIN_TASK_NANOSECONDS = 150_000
"""Several times the cost of waking a thread."""
MIN_PARALLEL_NANOSECONDS = 2 * MIN_TASK_NANOSECONDS
MAX_TASK_NANOSECONDS = 50_000_000
"""Bounds the delay before Python handles Ctrl-C."""
SLOW_ROW_NANOSECONDS = 10_000
MAX_THREADS = 256


def count_allowed_cores() -> int:
    """Count the cores in the process's affinity mask, limited by its CPU quota rounded up."""
    core_count = os.process_cpu_count() or 1
    return math.ceil(min(core_count, read_cpu_quota()))


@cache
def read_cpu_quota(root: Path = Path("/")) -> float:
    """Return the lowest quota, in cores, of the process's cgroups and their ancestors, or inf."""
    try:
        memberships = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return math.inf
    quota = math.inf
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            mount, file_names = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount = root / "sys/fs/cgroup/cpu"
            file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may mount its own cgroup as the root, so that only the last ancestor exists.
        cgroup = PurePosixPath(path.lstrip("/"))
        for directory in cgroup, *cgroup.parents:
            with suppress(OSError, ValueError):  # No such file, or the limit is "max".
                text = " ".join((mount / directory / name).read_text() for name in file_names)
                limit, period = map(int, text.split())
                if limit > 0:
                    quota = min(quota, limit / period)
    return quota


def get_unit_rows(row_nanoseconds: float) -> int:
    """Threads take whole blocks, unless rows are so slow that fewer justify a thread."""
    return BLOCK_ROWS if row_nanoseconds < SLOW_ROW_NANOSECONDS else BLOCK_ROWS // 8


def run_in_parallel(
    score_slice: Callable[[slice], object], row_count: int, nanoseconds: float, threads: int | None
) -> None:
    """Call `score_slice` on slices that cover the rows. The calling thread also runs tasks."""
    from concurrent.futures import Future

    unit_rows = get_unit_rows(nanoseconds / row_count)
    unit_count = -(-row_count // unit_rows)
    max_threads = min(int(nanoseconds / MIN_TASK_NANOSECONDS), unit_count, MAX_THREADS)
    threads = min(threads or count_allowed_cores(), max_threads)
    boundaries = _generate_boundaries(unit_count, nanoseconds / unit_count, threads)
    tasks = deque(starmap(slice, pairwise(unit * unit_rows for unit in boundaries)))

    def run_tasks() -> None:
        try:
            while True:
                try:
                    rows = tasks.popleft()
                except IndexError:
                    return
                score_slice(rows)
        finally:
            tasks.clear()

    futures = [Future[None]() for _ in range(threads - 1)]
    pending = futures.copy()
    submit_task(lambda: _run_future(pending.pop(), run_tasks), len(futures))
    try:
        run_tasks()
    finally:
        errors = [future.exception() for future in futures if not future.cancel()]
    for error in filter(None, errors):
        raise error


def _generate_boundaries(unit_count: int, unit_nanoseconds: float, threads: int) -> Iterator[int]:
    """Use guided scheduling: tasks shrink, so they are few and threads finish together."""
    min_size = math.ceil(MIN_TASK_NANOSECONDS / unit_nanoseconds)
    max_size = math.ceil(MAX_TASK_NANOSECONDS / unit_nanoseconds)
    boundary = 0
    while boundary < unit_count:
        yield boundary
        size = (unit_count - boundary) // (2 * threads) if threads > 1 else max_size
        boundary += min(max(size, min_size), max_size)
    yield unit_count


def _run_future(future: Future[None], function: Callable[[], None]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            function()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)


class _WorkerPool:
    """Daemon threads that sleep on a queue. A ThreadPoolExecutor takes far longer to submit to."""

    def __init__(self) -> None:
        self.tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.worker_count = 0
        self._lock = Lock()

    def grow(self, worker_count: int) -> None:
        # RuntimeError: no thread can start, since the process is at its limit, or exiting.
        with self._lock, suppress(RuntimeError):
            while self.worker_count < min(worker_count, MAX_THREADS):
                name = f"treesmith_{self.worker_count}"
                Thread(target=self._run_tasks, name=name, daemon=True).start()
                self.worker_count += 1

    def _run_tasks(self) -> None:
        while True:
            self.tasks.get()()


_get_worker_pool = cache(_WorkerPool)


def submit_task(task: Callable[[], None], worker_count: int) -> None:
    """Have up to `worker_count` workers call `task`, which must not raise, at some later time."""
    pool = _get_worker_pool()
    if pool.worker_count < worker_count:
        pool.grow(worker_count)
    for _ in range(min(worker_count, pool.worker_count)):
        pool.tasks.put(task)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_get_worker_pool.cache_clear)
