"""A Polars expression that scores rows, for eager, lazy and streaming queries."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import polars as pl
from polars import selectors

from treesmith.errors import DataError
from treesmith.formatting import format_list
from treesmith.queries import QueryScorer, Results
from treesmith.runtime.inputs.names import find_names, normalize_name
from treesmith.runtime.inputs.type_groups import list_read_features

__all__ = ["predict"]

_PLACEHOLDER_FIELD = "treesmith placeholder"
"""Polars rejects a struct without fields, with a message that would not name the features."""

_thread_pool_lock = threading.Lock()


def predict(
    model: object,
    features: str | pl.Expr | Sequence[str | pl.Expr] | None = None,
    **options: Any,
) -> pl.Expr:
    """Return an elementwise expression of each row's prediction, or a struct of several results.

    model: a Predictor, a built library, or anything that `treesmith.load` takes.
    features: the columns, selectors or expressions to score, or one list or array column. By
        default, the columns that the model names, or all columns if it has no names.
    options: `raw`, `labels`, `leaves`, `explain`, `reasons`, `direction`, `offset` and
        `output_name`, which docs/scale-out.md describes, and those of `treesmith.load`.
    """
    scorer = QueryScorer.open(model, **options)
    offsets = _select_by_name(scorer.offsets)
    required_names = []
    if features is not None:
        items = [features] if isinstance(features, str | pl.Expr) else features
        columns = [selectors.by_name(item) if isinstance(item, str) else item for item in items]
        offset_aliases = [f"{name} (offset)" for name in scorer.offsets]
        columns += [
            selectors.by_name(name).alias(alias)
            for name, alias in zip(scorer.offsets, offset_aliases, strict=True)
        ]
        scorer = replace(scorer, offsets=offset_aliases)
    elif (inputs := scorer.signature.inputs).named:
        read_features = [inputs.features[index] for index in sorted(list_read_features(inputs))]
        columns = [_select_by_name([feature.name for feature in read_features]) | offsets]
        required_names = [feature.name for feature in read_features if feature.is_used]
    else:
        # In an aggregation, only a selection by name or by index includes the group's keys.
        names = [feature.name for feature in inputs.features]
        leading = selectors.by_index(range(len(names)), require_all=False)
        columns = [selectors.all() | leading | _select_by_name(names) | offsets]
    function = _BatchFunction(scorer, required_names)
    dtype = function.build_series(scorer.score_no_rows()).dtype
    # A literal has one chunk, so Polars would copy every column to align the struct's chunks.
    masks = [column.is_null() for column in columns if selectors.is_selector(column)]
    batch = pl.struct(*columns, pl.coalesce(*masks[:1], False).alias(_PLACEHOLDER_FIELD))
    name = scorer.output_name or ("raw" if scorer.results.raw else "prediction")
    return batch.map_batches(function, dtype, is_elementwise=True).alias(name)


@dataclass(frozen=True)
class _BatchFunction:
    scorer: QueryScorer
    required_names: list[str]

    def __call__(self, batch: pl.Series) -> pl.Series:
        fields = batch.struct.unnest().get_columns()[:-1]
        self._check_columns([field.name for field in fields])
        with _acquire_threads() as threads:
            return self.build_series(self.scorer.score_columns(pl.DataFrame(fields), threads))

    def build_series(self, results: Results) -> pl.Series:
        columns = list(map(pl.Series, self.scorer.names, results, strict=True))
        return columns[0] if len(columns) == 1 else pl.DataFrame(columns).to_struct()

    def _check_columns(self, labels: list[str]) -> None:
        """Predictor's own message would list the selected columns as if they were all."""
        names = self.required_names
        pairs = zip(names, find_names(names, labels), strict=True)
        missing = [name for name, index in pairs if index is None]
        if missing or not labels:
            missing = missing or [item.name for item in self.scorer.signature.inputs.features]
            raise DataError(
                f"the data has no column {format_list(missing)}; add or rename it, or list the "
                "columns in the argument features"
            )


def _select_by_name(names: Sequence[str]) -> selectors.Selector:
    """Select every column that `find_names` may match to one of `names`, and no other."""
    spellings = [*names, *(name.replace("_", " ") for name in names)]
    # Unlike a pattern, a selection by name includes the keys of a `group_by`.
    selector = selectors.by_name(dict.fromkeys(spellings).keys(), require_all=False)
    if not names:
        return selector
    keys = {*map(normalize_name, names), *(name.lower() for name in names)}
    pattern = "|".join(pl.escape_regex(key).replace("_", r"[\s_]+") for key in sorted(keys))
    return selector | selectors.matches(rf"(?i)^[\s_]*(?:{pattern})[\s_]*$")


@contextmanager
def _acquire_threads() -> Iterator[int]:
    """Yield a batch's thread count: that of Polars, or 1 while another batch has those threads.

    The in-memory engine passes one large batch, and the streaming engine one from each thread.
    """
    if not _thread_pool_lock.acquire(blocking=False):
        yield 1
        return
    try:
        yield pl.thread_pool_size()
    finally:
        _thread_pool_lock.release()
