"""Merges answered requests into batches, so that observing a one-row request costs little."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import numpy as np

from treesmith.model.arrays import Array
from treesmith.runtime.arguments import validate_offsets
from treesmith.runtime.inputs.selection import is_collection
from treesmith.serve.inference.model import ServedModel
from treesmith.serve.inference.request import Rows, ValidatedRequest, select_rows

Answer = tuple[ValidatedRequest, Rows, Array | None, list[Array], str, float, int]
"""A request, its rows, offset, results and id, its `perf_counter` time, and its size in bytes.

The request handler builds one per call, so this is a plain tuple."""

MAX_SLICE_CELLS = 1 << 16

_get_rows, _get_size = itemgetter(1), itemgetter(6)


@dataclass
class Batch:
    """Answers of one model whose rows keep their meaning when they are concatenated."""

    answers: Sequence[Answer]

    @property
    def model(self) -> ServedModel:
        return self.answers[0][0].model

    @cached_property
    def row_counts(self) -> list[int]:
        return [answer[0].row_count for answer in self.answers]

    @cached_property
    def row_count(self) -> int:
        return sum(self.row_counts)

    @cached_property
    def size(self) -> int:
        return sum(map(_get_size, self.answers))

    @cached_property
    def x(self) -> Rows:
        parts: list[Any] = list(map(_get_rows, self.answers))
        if isinstance(first := parts[0], dict) and not any(map(is_collection, first.values())):
            return parts
        if len(parts) == 1:
            return self.answers[0][1]
        if isinstance(first, list):
            return list(chain.from_iterable(parts))
        if isinstance(first, dict):
            return {name: np.concatenate([part[name] for part in parts]) for name in first}
        return _concatenate_arrays(parts)

    @cached_property
    def offset(self) -> Array | None:
        """Of shape (rows, outputs)."""
        if self.answers[0][2] is None:
            return None
        output_count = self.model.signature.outputs
        return np.concatenate(
            [
                validate_offsets(offset, request.row_count, output_count)
                for request, _, offset, *_ in self.answers
            ]
        )

    @cached_property
    def predictions(self) -> Array:
        """Taken from the replies, or computed if the requests asked only for other outputs."""
        if (index := _find_prediction(self.answers[0][0])) is None:
            return self.model.predictor.predict(self.x, 1, self.offset)
        return _concatenate_arrays([answer[3][index] for answer in self.answers])

    def iterate_slices(self) -> Iterator[tuple[slice, Rows]]:
        """Yield `x` in parts, since one call on many Python objects would hold the GIL for long."""
        step = MAX_SLICE_CELLS // self.model.feature_count + 1
        is_positional = isinstance(self.x, list) and not self.model.signature.inputs.named
        if self.row_count <= step or is_positional:
            yield slice(None), self.x
            return
        for start in range(0, self.row_count, step):
            rows = slice(start, start + step)
            yield rows, select_rows(self.x, rows)

    def split_requests(self) -> list[Batch]:
        return [Batch([answer]) for answer in self.answers]


def merge_answers(answers: list[Answer]) -> Iterator[Batch]:
    # Calls with equal headers share a request object, and so a layout.
    by_request = defaultdict(list)
    for answer in answers:
        by_request[answer[0]].append(answer)
    by_layout: dict[Hashable, list[Answer]] = defaultdict(list)
    for request, group in by_request.items():
        if not request.row_count:
            continue
        _, x, offset, *_ = group[0]
        if (layout := _get_layout(x, request.model.signature.inputs.named)) is None:
            yield from Batch(group).split_requests()
        else:
            by_layout[request.model, layout, offset is None, _find_prediction(request)] += group
    yield from map(Batch, by_layout.values())


def _get_layout(x: Rows, has_names: bool) -> Hashable | None:
    """Return a key that is equal for inputs that can be merged, or None if `x` cannot be."""
    if isinstance(x, list):  # Without feature names, the first record defines the key order.
        return list if has_names else None
    if isinstance(x, np.ndarray):  # Text in one row of objects changes the meaning of the others.
        return None if x.dtype == object else x.dtype.str
    if not any(map(is_collection, x.values())):
        return dict if has_names else (dict, *x)
    columns = {name: values.dtype for name, values in x.items() if isinstance(values, np.ndarray)}
    return tuple(columns.items()) if len(columns) == len(x) else None


def _find_prediction(request: ValidatedRequest) -> int | None:
    names = request.output_names
    return names.index("prediction") if "prediction" in names else None


def _concatenate_arrays(arrays: list[Array]) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
