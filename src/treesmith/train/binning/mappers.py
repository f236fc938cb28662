"""Mappers from a feature's values to at most 256 bins. The last bin is for missing values."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from treesmith.model.arrays import Array, floor_to_float32
from treesmith.model.signals import Category, Number
from treesmith.train.jit.decorators import compile_kernel, signed, unsigned
from treesmith.train.tree.structs import MAX_BINS

_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class NumberMapper:
    feature: int
    edges: Array
    """Bin `i` holds the values up to `edges[i]`. The last edge is infinite."""

    @classmethod
    def fit(cls, feature: int, values: Array, counts: Array, limit: int, is_float32: bool) -> Self:
        """Fit bins of about equal row counts to distinct, ascending `values`."""
        last = np.arange(len(values) - 1) if len(values) <= limit else _find_bin_ends(counts, limit)
        below, above = values[last].astype(np.float64), values[last + 1].astype(np.float64)
        with np.errstate(invalid="ignore"):
            middle = below / 2 + above / 2
        if is_float32:
            middle = floor_to_float32(middle)
        edges = np.where((below <= middle) & (middle < above), middle, below)
        return cls(feature, np.append(edges, np.inf))

    def __len__(self) -> int:
        return len(self.edges) + 1

    def transform(self, values: Array) -> Array:
        edges, bins = np.full(MAX_BINS, np.inf), np.empty(len(values), np.uint8)
        edges[: len(self.edges)] = self.edges
        for first in range(0, len(values), _BLOCK_ROWS):
            block = slice(first, first + _BLOCK_ROWS)
            _find_bins(values[block].astype(np.float64), edges, len(self.edges), bins[block])
        return bins

    @property
    def signal(self) -> Number:
        return Number(self.feature)


@dataclass(frozen=True)
class CategoryMapper:
    """One bin per frequent category, or the bins of the categories' target statistics."""

    feature: int
    codes: Array
    """Ascending."""
    bins: Array
    """The bin of each code, followed by the bin of all other values."""
    size: int
    ordered: bool = False
    """Whether the bins are ordered, and so are split by a threshold."""

    @classmethod
    def fit(cls, feature: int, codes: Array, counts: Array, limit: int) -> Self:
        frequent = find_most_frequent(codes, counts, limit)
        size = len(frequent) + 1
        return cls(feature, frequent, np.arange(size, dtype=np.uint8), size)

    def __len__(self) -> int:
        return self.size

    def transform(self, values: Array) -> Array:
        return self.bins[find_codes(self.codes, values)]

    @cached_property
    def signal(self) -> Category:
        # Unordered splits need no `known`: other values are in no set, so they go right.
        return Category(self.feature, known=tuple(self.codes.tolist()) if self.ordered else None)


BinMapper = NumberMapper | CategoryMapper


@compile_kernel
def _find_bins(values: Array, edges: Array, missing: int, bins: Array) -> None:
    """Binary-search each value in `edges`, which is padded with infinity to MAX_BINS."""
    for row in range(len(values)):
        value, below = values[row], unsigned(0)
        for level in range(1, 9):
            step = unsigned(MAX_BINS >> level)
            below += step * unsigned(edges[below + step - unsigned(1)] < value)
        bins[row] = signed(below) if value == value else missing


def find_most_frequent(codes: Array, counts: Array, limit: int) -> Array:
    """Return the `limit` most frequent codes, ascending. Negative codes are missing."""
    codes, counts = codes[codes >= 0], counts[codes >= 0]
    return np.sort(codes[np.argsort(-counts, kind="stable")[:limit]])


def find_codes(codes: Array, values: Array) -> Array:
    """Return each value's index in the ascending `codes`, or `len(codes)` if it is absent."""
    indices = np.searchsorted(codes, values)
    return np.where(np.append(codes, np.nan)[indices] == values, indices, len(codes))


def count_distinct(values: Array, zero_count: int = 0) -> tuple[Array, Array]:
    """Return the distinct non-missing values and their counts, with implicit zeros included."""
    ascending = np.sort(np.append(values, values.dtype.type(0)) if zero_count else values)
    ascending = ascending[: np.searchsorted(ascending, ascending.dtype.type(np.nan))]
    is_last = np.ones(len(ascending), bool)
    np.not_equal(ascending[:-1], ascending[1:], out=is_last[:-1])
    last = np.flatnonzero(is_last)
    uniques, counts = ascending[last], last + 1
    counts[1:] -= last[:-1] + 1
    if zero_count:
        counts[np.searchsorted(uniques, 0)] += zero_count - 1
    return uniques, counts


def _find_bin_ends(counts: Array, limit: int) -> Array:
    """Return the last value index of each bin but the last. A frequent value fills one bin."""
    frequent = np.zeros(0, np.intp)
    total = rest = counts.sum()
    while len(large := np.flatnonzero(counts > rest / (limit - len(frequent)))) > len(frequent):
        frequent, rest = large, total - counts[large].sum()
    bin_size = rest / (limit - len(frequent))
    cumulative = np.cumsum(np.minimum(counts, bin_size))
    targets = np.arange(1, limit) * bin_size
    last = np.searchsorted(cumulative, targets)
    # End the bin one value earlier if that is closer to its target count.
    last -= (last > 0) & (cumulative[last] - targets > targets - cumulative[last - 1])
    return np.unique(last[last < len(counts) - 1])
