"""Builds the binned matrix, with exclusive feature bundling (Ke et al., 2017).

A mostly zero feature shares a byte column with others that are never non-zero in the same row.
Bundles allow no conflicts, so they do not change the model. Features that are too sparse even when
bundled are stored in CSR form, so memory is proportional to the number of entries.
"""

from typing import NamedTuple, Self

import numpy as np

from treesmith.model.arrays import Array, compute_offsets
from treesmith.train.binning.mappers import BinMapper, CategoryMapper
from treesmith.train.tree.structs import COLUMN_SLOTS, FEATURE, MAX_BINS, NONE, BinnedMatrix

SPARSE_FRACTION = 0.5
"""A feature with a lower fraction of non-zero rows may be bundled."""
CSR_FRACTION = 0.1
"""A bundle with a lower fraction of non-zero rows is faster in CSR form."""
MIN_CSR_BUNDLES = 16
"""The number of such bundles that amortizes the lookup of each row's entries."""
MAX_OPEN_BUNDLES = 64
_BLOCK_ROWS = 4096


class PackingOptions(NamedTuple):
    bundle: bool
    by_row: bool


class BinnedColumn(NamedTuple):
    """A feature's bins: for every row, or only for the `rows` that are not in bin `default`."""

    rows: Array | None
    bins: Array
    default: int = NONE

    @classmethod
    def from_bins(cls, rows: Array | None, bins: Array, zero_bin: int, row_count: int) -> Self:
        differs = bins != zero_bin
        if np.count_nonzero(differs) < SPARSE_FRACTION * row_count:
            indices = np.flatnonzero(differs) if rows is None else rows[differs]
            return cls(indices.astype(np.uint32), bins[differs], zero_bin)
        return cls(rows, bins, zero_bin)

    def is_sparse(self, row_count: int) -> bool:
        return len(self.bins) < SPARSE_FRACTION * row_count

    def write(self, column: Array) -> None:
        if self.rows is None:
            column[:] = self.bins
        else:
            column[:] = self.default
            column[self.rows] = self.bins


def build_matrix(
    mappers: list[BinMapper], stored: list[BinnedColumn], row_count: int, packing: PackingOptions
) -> BinnedMatrix:
    """Build the matrix. `stored` is cleared, to free its memory before the transpose."""
    features = np.zeros(len(mappers), FEATURE)
    features["bins"] = sizes = [len(mapper) for mapper in mappers]
    features["offset"] = compute_offsets(sizes)[:-1]
    features["categorical"] = [isinstance(m, CategoryMapper) and not m.ordered for m in mappers]
    features["default"] = [column.default for column in stored]

    columns, csr = _assign_columns(stored, sizes, row_count, packing.bundle)
    by_column = np.zeros((len(columns), row_count), np.uint8)
    for column_index, members in enumerate(columns):
        features["column"][members] = column_index
        if len(members) == 1:
            features["default"][members] = NONE
            stored[members[0]].write(by_column[column_index])
            continue
        codes = 1 + compute_offsets(features["bins"][members])[:-1]  # Code 0: all are default.
        features["first_code"][members] = codes
        for member, code in zip(members, codes.tolist(), strict=True):
            by_column[column_index, stored[member].rows] = stored[member].bins + code

    padded = -(-len(columns) // 4) * 4
    features["slot"] = features["column"] * COLUMN_SLOTS + features["first_code"]
    features["column"][csr] = NONE
    features["slot"][csr] = padded * COLUMN_SLOTS + compute_offsets(features["bins"][csr])[:-1]
    entry_start, entries = _build_csr([stored[i] for i in csr], features["slot"][csr], row_count)
    stored.clear()

    by_row = np.zeros((row_count if packing.by_row else 0, padded), np.uint8)
    for first in range(0, len(by_row), _BLOCK_ROWS):
        block = slice(first, first + _BLOCK_ROWS)
        by_row[block, : len(columns)] = by_column[:, block].T
    return BinnedMatrix(features, by_column, by_row.view("<u4"), entry_start, entries)


def get_slot_count(matrix: BinnedMatrix) -> int:
    """Return the length of a partial histogram."""
    ends = matrix.features["slot"] + matrix.features["bins"]
    return max(int(ends.max()), 4 * matrix.by_row.shape[1] * COLUMN_SLOTS)


def _assign_columns(
    stored: list[BinnedColumn], sizes: list[int], row_count: int, bundle: bool
) -> tuple[list[list[int]], list[int]]:
    """Return the features of each byte column, and the features stored in CSR form."""
    columns = [[index] for index, column in enumerate(stored) if not column.is_sparse(row_count)]
    sparse = [index for index, column in enumerate(stored) if column.is_sparse(row_count)]
    groups = [[index] for index in sparse]
    if bundle and len(sparse) > 1:
        groups = _build_bundles(stored, sparse, sizes, row_count)
    csr_groups: list[list[int]] = []
    for group in groups:
        entry_count = sum(len(stored[index].bins) for index in group)
        (csr_groups if entry_count < CSR_FRACTION * row_count else columns).append(group)
    if len(csr_groups) < MIN_CSR_BUNDLES:
        return columns + csr_groups, []
    return columns, sorted(index for group in csr_groups for index in group)


def _build_bundles(
    stored: list[BinnedColumn], sparse: list[int], sizes: list[int], row_count: int
) -> list[list[int]]:
    """Assign each feature, densest first, to the first bundle with capacity and no conflict."""
    bundles: list[list[int]] = [[] for _ in range(MAX_OPEN_BUNDLES)]
    capacity = np.full(MAX_OPEN_BUNDLES, MAX_BINS - 1)
    bits = np.uint64(1) << np.arange(MAX_OPEN_BUNDLES, dtype=np.uint64)
    occupied = np.zeros(row_count, np.uint64)  # Per row, one bit per bundle that uses it.
    for index in sorted(sparse, key=lambda index: -len(stored[index].bins)):
        rows = stored[index].rows
        is_free = (np.bitwise_or.reduce(occupied[rows]) & bits == 0) & (capacity >= sizes[index])
        if is_free[first := is_free.argmax()]:
            bundles[first].append(index)
            capacity[first] -= sizes[index]
            occupied[rows] |= bits[first]
        else:
            bundles.append([index])
    return [bundle for bundle in bundles if bundle]


def _build_csr(stored: list[BinnedColumn], slots: Array, row_count: int) -> tuple[Array, Array]:
    if not stored:
        return np.zeros(row_count + 1, np.int64), np.zeros(0, np.uint32)
    sizes = [len(column.bins) for column in stored]
    rows = np.concatenate([column.rows for column in stored if column.rows is not None])
    entries = np.repeat(slots.astype(np.uint32), sizes)
    entries += np.concatenate([column.bins for column in stored])
    order = np.argsort(rows, kind="stable")
    return compute_offsets(np.bincount(rows, minlength=row_count)), entries[order]
