"""Verify every response of a long run with a canary, a shadow, the prediction log and traces.

python -m benchmarks.serving_soak
"""

import time
from typing import Annotated

import typer

from benchmarks.timing import format_markdown_table
from tests.support.soak import Outcome, run_soak_test

MAX_GROWTH_MB = 16
"""From three tenths of the run, when the queues and buffers have filled, to its end."""


def compute_growth(outcome: Outcome) -> int:
    start, end = outcome.megabytes[len(outcome.megabytes) * 2 // 10], outcome.megabytes[-1]
    return max(after - before for before, after in zip(start, end, strict=True))


def main(
    engine: Annotated[list[str] | None, typer.Option(show_default="both")] = None,
    requests: int = 1_000_000,
    swaps: int = 100,
) -> None:
    rows, has_passed = [], True
    for name in engine or ["grpcio", "lean"]:
        start_time = time.monotonic()
        outcome = run_soak_test(name, requests, swaps)
        print(f"{name}, {time.monotonic() - start_time:.0f} s: {outcome}\n")
        has_passed &= outcome.is_correct and compute_growth(outcome) <= MAX_GROWTH_MB
        counts = outcome.requests, outcome.wrong, outcome.failed, outcome.lost_with_killed_worker
        megabytes = ", ".join(str(worker) for _, worker in outcome.megabytes[::3])
        replay = f"{outcome.log_rows_wrong} of {outcome.log_rows_replayed:,}"
        rows.append([f"`{name}`", *(f"{count:,}" for count in counts), replay, megabytes])
    header = ["Engine", "Requests", "Wrong", "Failed", "Lost with the killed worker"]
    header += ["Logged rows that differ on replay", "Worker's MiB at 10, 40, 70 and 100%"]
    print(format_markdown_table([header, *rows]))
    raise typer.Exit(not has_passed)


if __name__ == "__main__":
    typer.run(main)
