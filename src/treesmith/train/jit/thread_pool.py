"""A thread pool whose threads run one kernel together and synchronize at spin barriers."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import joblib
import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import NUMBA_SETTINGS, compile_inline
from treesmith.train.jit.intrinsics import increment_atomic, load_atomic, sched_yield

_ARRIVALS, _SIZE, _ABORTED = range(3)
_SPINS_BEFORE_YIELDING = 20_000


def get_thread_count(n_jobs: int | None) -> int:
    """Interpret `n_jobs` as scikit-learn does, but None is all cores, which is also the limit."""
    cores = joblib.cpu_count()
    if n_jobs is None:  # joblib limits NUMBA_NUM_THREADS in its worker processes.
        return min(cores, NUMBA_SETTINGS.NUMBA_NUM_THREADS)
    return min(n_jobs, cores) if n_jobs > 0 else max(cores + 1 + n_jobs, 1)


class ThreadPool:
    """The calling thread, as worker 0, and `size - 1` background threads."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.barrier = np.array([0, size, 0], np.int64)
        self._executor = ThreadPoolExecutor(max(size - 1, 1), "treesmith-train")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.barrier[_ABORTED] = 1
        self._executor.shutdown()

    def run[R](self, task: Callable[[int], R]) -> list[R]:
        """Call `task(rank)` on all threads concurrently."""

        def run_task(rank: int) -> R:
            try:
                return task(rank)
            except BaseException:
                self.barrier[_ABORTED] = 1
                raise

        futures = [self._executor.submit(run_task, rank) for rank in range(1, self.size)]
        return [run_task(0), *(future.result() for future in futures)]

    def map_items[T, R](self, task: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return `task(item)` for each item, in order. Idle threads take the next item."""
        pending = iter(list(enumerate(items)))
        results = {}

        def process_items(rank: int) -> None:
            for index, item in pending:
                if self.barrier[_ABORTED]:
                    return
                results[index] = task(item)

        self.run(process_items)
        return [results[index] for index in range(len(items))]


@compile_inline
def wait_at_barrier(barrier: Array) -> bool:
    """Wait for all workers. If this returns False, one has failed and the caller must return."""
    size = barrier[_SIZE]
    expected = (increment_atomic(barrier, _ARRIVALS) // size + 1) * size
    spins = 0
    while load_atomic(barrier, _ARRIVALS) < expected and not load_atomic(barrier, _ABORTED):
        spins += 1
        if spins > _SPINS_BEFORE_YIELDING:
            sched_yield()
    return not load_atomic(barrier, _ABORTED)
