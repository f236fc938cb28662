"""A bounded queue whose items a background thread handles in bulk."""

import logging
import threading
from collections import deque
from collections.abc import Callable

logger = logging.getLogger(__name__)

INTERVAL_SECONDS = 0.1
MAX_ITEMS_PER_CALL = 2048


class WorkQueue[T]:
    """Has one producer, which never waits: it takes no lock and wakes no thread.

    handle_items: called once or more per INTERVAL_SECONDS, with no items if there are none.
    max_size: the queue refuses items while the sizes of the unhandled ones sum to more.
    """

    def __init__(self, name: str, handle_items: Callable[[list[T]], None], max_size: int) -> None:
        self._name, self._handle_items, self._max_size = name, handle_items, max_size
        self._items: deque[T] = deque()
        self._enqueued_size, self._size_limit = 0, max_size
        self._lock, self._wakeup = threading.Lock(), threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._flush_periodically, name=self._name, daemon=True).start()

    def enqueue_item(self, item: T, size: int) -> bool:
        """Return False, and drop `item`, if the queue is full."""
        if self._enqueued_size > self._size_limit:
            return False
        self._items.append(item)
        self._enqueued_size += size
        return True

    def wake_thread(self) -> None:
        self._wakeup.set()

    def flush(self) -> None:
        """Handle, in the calling thread, every item that was enqueued before this call."""
        with self._lock:
            enqueued_size, item_count = self._enqueued_size, len(self._items)
            pop_item = self._items.popleft
            for start in range(0, max(item_count, 1), MAX_ITEMS_PER_CALL):
                count = min(MAX_ITEMS_PER_CALL, item_count - start)
                try:
                    self._handle_items([pop_item() for _ in range(count)])
                except Exception:
                    logger.exception("background work failed", extra={"queue": self._name})
            self._size_limit = enqueued_size + self._max_size

    def _flush_periodically(self) -> None:
        while True:
            self._wakeup.wait(INTERVAL_SECONDS)
            self._wakeup.clear()
            self.flush()
