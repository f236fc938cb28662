"""Progress reporting and callbacks during a fit."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

_DELAY_SECONDS = 1.0
_REFRESH_SECONDS = 0.1


@dataclass(frozen=True)
class Round:
    """The argument of a fit's `callback`, after each boosting round or tree of a forest."""

    number: int
    total: int
    metric: str = ""
    validation_score: float | None = None


Callback = Callable[[Round], bool | None]
"""Returning True stops training and keeps the completed rounds."""


class Progress:
    """Calls the callback and maintains a progress line on standard error.

    If `verbose` is None, the line appears only on a terminal, after `_DELAY_SECONDS`.
    """

    def __init__(self, verbose: bool | int | None, callback: Callback | None) -> None:
        self._callback = callback
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._is_enabled = self._is_terminal if verbose is None else verbose > 0
        self._next_refresh = time.monotonic() + (_DELAY_SECONDS if verbose is None else 0)
        self._last: Round | None = None
        self._is_visible = False
        self.stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._is_visible and self._last:
            self._print_line(self._last, "\n")

    def __call__(self, current: Round) -> bool:
        self._last = current
        if self._is_enabled and time.monotonic() >= self._next_refresh:
            self._is_visible, self._next_refresh = True, time.monotonic() + _REFRESH_SECONDS
            if self._is_terminal:
                self._print_line(current, "")
        if self._callback and self._callback(current):
            self.stopped = True
        return self.stopped

    def _print_line(self, current: Round, end: str) -> None:
        line = f"round {current.number}/{current.total}"
        if current.validation_score is not None:
            line += f", validation {current.metric} {current.validation_score:.6g}"
        if self._is_terminal:
            line = f"\r{'#' * (20 * current.number // current.total):.<20} {line}\x1b[K"
        print(line, end=end, file=sys.stderr, flush=True)
