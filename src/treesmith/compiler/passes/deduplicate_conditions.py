"""Reduces the splits on one signal to their distinct conditions on bin indices."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from treesmith.model.arrays import Array, compute_offsets, expand_ranges


@dataclass(frozen=True, eq=False)
class Conditions:
    """Distinct split conditions. Every array but `left_bins` has one item per condition.

    A threshold condition sends a row right if `bin & mask >= min_bin`; the mask clears the missing
    flag where missing values go left. A set condition has `min_bin` 0 and lists its `left_bins`.
    """

    mask: Array
    min_bin: Array
    default_left: Array
    left_counts: Array
    left_bins: Array

    @classmethod
    def from_parts(cls, parts: list[Conditions]) -> Conditions:
        columns = ([getattr(part, field.name) for part in parts] for field in fields(cls))
        return cls(*(np.concatenate([np.empty(0, np.int64), *column]) for column in columns))

    def __len__(self) -> int:
        return len(self.min_bin)

    @cached_property
    def is_set(self) -> Array:
        return self.min_bin == 0

    @cached_property
    def _left_offsets(self) -> Array:
        return compute_offsets(self.left_counts)

    def list_left_bins(self, conditions: Array) -> tuple[Array, Array]:
        """Return pairs of a position in `conditions` and a bin that its set sends left."""
        counts = self.left_counts[conditions]
        bins = self.left_bins[expand_ranges(self._left_offsets[conditions], counts)]
        return np.repeat(np.arange(len(conditions)), counts), bins


def find_missing_bin(min_bin: Array, default_left: Array) -> tuple[int, bool]:
    """Return the lowest bin that goes right wherever a missing value does.

    The flag says whether that bin also goes left wherever a missing value does.
    """
    missing_bin = int(min_bin[~default_left].max(initial=0))
    return missing_bin, bool((min_bin[default_left] > missing_bin).all())


def deduplicate_thresholds(
    ranks: Array, default_left: Array, threshold_count: int
) -> tuple[Conditions, Array, int]:
    """Return the conditions, each split's condition, and the bin of a missing value.

    `ranks` holds the index of each split's threshold among the sorted, distinct thresholds.
    """
    split_keys = 2 * ranks + default_left
    is_used = np.bincount(split_keys, minlength=2 * threshold_count) > 0
    keys = np.flatnonzero(is_used)
    min_bin, default_left = keys // 2 + 1, keys % 2 == 1
    missing_flag = 1 << threshold_count.bit_length()
    mask = np.full(len(keys), missing_flag - 1)
    missing_bin, is_consistent = find_missing_bin(min_bin, default_left)
    if not is_consistent:
        missing_bin = missing_flag
        mask[~default_left] |= missing_flag
    conditions = Conditions(mask, min_bin, default_left, np.zeros_like(keys), keys[:0])
    return conditions, (np.cumsum(is_used) - 1)[split_keys], missing_bin


def deduplicate_sets(
    bins: Array, sizes: Array, default_left: Array, missing_bin: int
) -> tuple[Conditions, Array]:
    """Return the conditions and each split's condition, for sets of `sizes` concatenated `bins`."""
    bins = np.insert(bins, np.cumsum(sizes)[default_left], missing_bin)
    sizes = sizes + default_left
    offsets = compute_offsets(sizes)

    # A set's fingerprint is the sum of 128 random bits per member (Zobrist hashing).
    tokens = np.random.default_rng(0).integers(2**64, size=(missing_bin + 1, 2), dtype=np.uint64)
    prefix_sums = np.zeros((len(bins) + 1, 2), np.uint64)
    np.cumsum(tokens[bins], axis=0, out=prefix_sums[1:])
    fingerprints = np.diff(prefix_sums[offsets], axis=0).view("V16").ravel()
    _, first, split_condition = np.unique(fingerprints, return_index=True, return_inverse=True)
    conditions = Conditions(
        mask=np.full(len(first), 0xFFFFFFFF),
        min_bin=np.zeros_like(first),
        default_left=default_left[first],
        left_counts=sizes[first],
        left_bins=bins[expand_ranges(offsets[first], sizes[first])],
    )
    return conditions, split_condition
