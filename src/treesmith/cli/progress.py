"""Progress bars, which are drawn only if standard error is a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from treesmith.io import Batch


def report_read_progress(batches: Iterable[Batch], output: Path | None) -> Iterator[Batch]:
    """Yield `batches` while drawing a bar, unless the results go to the terminal too."""
    if not sys.stderr.isatty() or (output is None and sys.stdout.isatty()):
        yield from batches
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), "{task.fields[rows]:,} rows", TimeRemainingColumn()
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task, row_count = progress.add_task("", total=None, rows=0), 0
        for batch in batches:
            yield batch
            row_count += batch.features.height
            total = None if batch.progress is None else 1
            progress.update(task, total=total, completed=batch.progress, rows=row_count)


@contextmanager
def report_fold_progress() -> Iterator[Callable[[int, int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    is_hidden = not sys.stderr.isatty()
    with Progress(console=Console(stderr=True), transient=True, disable=is_hidden) as progress:
        task = progress.add_task("Fitting folds", total=None)
        yield lambda completed, total: progress.update(task, completed=completed, total=total)
