"""Measures a worker's resident memory above its idle baseline."""

import asyncio
import ctypes

import psutil

TRIM_BYTES = 64 << 20
TRIM_SECONDS = 1.0


class MemoryMonitor:
    def __init__(self, model_bytes: int) -> None:
        self.model_bytes = model_bytes
        self._process = psutil.Process()
        self._baseline_bytes = self._process.memory_info().rss - model_bytes

    def get_excess_bytes(self) -> int:
        return self._process.memory_info().rss - self._baseline_bytes - self.model_bytes

    async def trim_periodically(self) -> None:
        """Call `malloc_trim`, since glibc retains the memory that large requests have freed."""
        trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        while trim:
            await asyncio.sleep(TRIM_SECONDS)
            if self.get_excess_bytes() > TRIM_BYTES:
                await asyncio.to_thread(trim, ctypes.c_size_t(0))
