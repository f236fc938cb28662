"""Timing for all scorers. Uses only the standard library, so that any environment can run it."""

import statistics
import time
from collections.abc import Callable
from typing import Any

ROUNDS = 3
ROUND_SECONDS = 0.015


def measure_microseconds_per_row(score: Callable[[Any], object], rows: Any, batch: int) -> float:
    """Return the median microseconds per row over ROUNDS rounds. Each call gets new rows."""
    batches = [rows[first : first + batch] for first in range(0, len(rows) - batch + 1, batch)]
    call_seconds = _time_batches(score, batches[-1:])
    if call_seconds > 10 * ROUND_SECONDS:
        return min(call_seconds, _time_batches(score, batches[:1])) / batch * 1e6
    # The first call is cold, so it would underestimate the calls per round.
    trial = batches[: 1 + int(ROUND_SECONDS / call_seconds / 4)]
    call_seconds = _time_batches(score, trial) / len(trial)
    call_count = max(1, min(int(ROUND_SECONDS / call_seconds), 20_000))
    rounds = [
        _time_batches(
            score,
            [batches[(round * call_count + call) % len(batches)] for call in range(call_count)],
        )
        for round in range(ROUNDS)
    ]
    return statistics.median(rounds) / call_count / batch * 1e6


def _time_batches(score: Callable[[Any], object], batches: list[Any]) -> float:
    start = time.perf_counter()
    for rows in batches:
        score(rows)
    return time.perf_counter() - start


def format_markdown_table(lines: list[list[str]]) -> str:
    """Format a table whose first line is its header."""
    rows_with_rule = [lines[0], ["---"] * len(lines[0]), *lines[1:]]
    return "\n".join(f"| {' | '.join(line)} |" for line in rows_with_rule)
