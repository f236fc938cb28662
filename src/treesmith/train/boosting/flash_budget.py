"""Searches for the best validated model whose edge export fits in `max_flash` bytes."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from functools import partial

from treesmith.errors import DataError
from treesmith.exporters.edge import flash_bytes
from treesmith.model.ensemble import Ensemble
from treesmith.train.boosting.booster import BoostingResult, Problem, run_boosting
from treesmith.train.boosting.settings import BoostingSettings, build_tree_params
from treesmith.train.progress import Progress
from treesmith.train.tree.assembly import Tree

Rounds = list[list[Tree]]

_LEARNING_RATE_FACTOR = 2.0
_MAX_LEARNING_RATE = 1.0


def fit_within_budget(
    budget: int,
    problem: Problem,
    requested: BoostingSettings,
    progress: Progress,
    build_ensemble: Callable[[Rounds], Ensemble],
) -> BoostingResult:
    """Halve the leaf count repeatedly, and at each size double the learning rate while it helps.

    A model with few rounds needs a high learning rate, and under a tight budget more trees are
    often better than larger ones.
    """

    def measure_size(rounds: Rounds, count: int) -> int:
        return flash_bytes(build_ensemble(rounds[:count]))

    def is_exceeded(rounds: Rounds) -> bool:
        """Check the size only when the round count is a power of two, to bound the cost."""
        return len(rounds).bit_count() == 1 and measure_size(rounds, len(rounds)) > budget

    sign = -1 if problem.metric.maximize else 1
    trials: list[tuple[float, BoostingResult]] = []
    min_sizes = []
    for settings in _iterate_sizes(requested, len(problem.training)):
        previous = float("inf")
        while True:
            result = run_boosting(problem, settings, progress, is_exceeded)
            counts, size = range(1, len(result.rounds) + 1), partial(measure_size, result.rounds)
            if not (max_rounds := bisect_right(counts, budget, key=size)):
                min_sizes.append(size(1))
                break
            kept_count = problem.metric.find_best_round(result.curve[:max_rounds])
            # The size is not monotonic: a later round can shrink a table.
            if size(kept_count) > budget:
                kept_count = max_rounds
            score = sign * result.curve[kept_count - 1]
            trials.append((score, replace(result, kept_count=kept_count)))
            if not score < previous or progress.stopped:
                break
            if (rate := settings.learning_rate * _LEARNING_RATE_FACTOR) > _MAX_LEARNING_RATE:
                break
            previous, settings = score, replace(settings, learning_rate=rate)
        if progress.stopped and trials:
            break
    if not trials:
        raise DataError(
            f"no model fits in {budget:,} bytes of flash: one round of stumps needs "
            f"{min(min_sizes):,}; raise max_flash"
        )
    return min(trials, key=lambda trial: trial[0])[1]


def _iterate_sizes(requested: BoostingSettings, row_count: int) -> Iterator[BoostingSettings]:
    values = {field.name: getattr(requested, field.name) for field in fields(BoostingSettings)}
    base = BoostingSettings(**values)
    params = build_tree_params(requested, row_count)
    leaves = params.max_leaves
    while True:
        yield replace(base, num_leaves=leaves, max_depth=params.max_depth)
        if leaves == 2:
            return
        leaves = (leaves + 1) // 2
