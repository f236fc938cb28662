"""Runs large requests in thread pools, within a memory budget."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from treesmith.serve.protocol.errors import OverloadedError

INLINE_MAX_BYTES = 1 << 17
INLINE_MAX_SECONDS = 0.001
"""A request below both limits runs on the event loop, and is never shed."""

LONG_JOB_BYTES = 1 << 21
LONG_JOB_SECONDS = 0.03
"""A job above either limit uses a separate pool, so that short jobs never queue behind it."""

THREADS_PER_POOL = 2

STALL_TIMEOUT_SECONDS = 30
"""A call that holds reserved memory is cancelled after this long without sending or reading."""


class AdmissionController:
    """Not thread-safe: call it only from the event loop."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.reserved_bytes = 0
        self._pools = [ThreadPoolExecutor(THREADS_PER_POOL, pool) for pool in ("short", "long")]

    def reserve_bytes(self, size: int, reserved_bytes: int = 0) -> None:
        """Add `size` bytes to a request's `reserved_bytes`. The only active request always fits."""
        if self.reserved_bytes + size > self.budget_bytes and self.reserved_bytes > reserved_bytes:
            raise OverloadedError()
        self.reserved_bytes += size

    def release_bytes(self, size: int) -> None:
        self.reserved_bytes -= size

    async def run_job[T](
        self, job: Callable[[threading.Event], T], size: int, seconds: float = 0
    ) -> T:
        """Run `job` in a pool. Cancellation drops a queued job, or sets a running job's event."""
        loop = asyncio.get_running_loop()
        size = max(size, INLINE_MAX_BYTES)
        self.reserve_bytes(size)
        cancelled = threading.Event()
        # A cancelled future stays in the pool's queue, so it must not reference the request.
        holder = [job]
        pool = self._pools[size > LONG_JOB_BYTES or seconds > LONG_JOB_SECONDS]
        future = pool.submit(lambda: holder.pop()(cancelled))
        future.add_done_callback(lambda _: loop.call_soon_threadsafe(self.release_bytes, size))
        try:
            return await asyncio.wrap_future(future)
        finally:
            cancelled.set()
            holder.clear()
            del future  # Break the cycle through an error's traceback, which retains the request.
