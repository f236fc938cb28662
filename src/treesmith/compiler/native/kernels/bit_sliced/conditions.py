"""Compiles conditions to instructions that store each outcome in a bit vector."""

from dataclasses import dataclass

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.struct_packing import get_constant
from treesmith.model.arrays import Array, compute_offsets

ZEROS, ONES = get_constant("zeros_vector"), get_constant("ones_vector")
FUSED_BIT_VECTORS = get_constant("first_fused_bit_vector") + np.arange(get_constant("fused_depth"))
COUNT_BIT_VECTORS = get_constant("first_count_bit_vector") + np.arange(get_constant("leaf_bits"))
MAX_PAGED_BINS, WIDE_SET_BYTES = get_constant("max_paged_bins"), get_constant("wide_set_bytes")
# A category's bin takes two bytes per row.
CATEGORY_VECTORS = 16
MAX_BINS = MAX_VECTORS = 2**16


@dataclass(frozen=True)
class SetTable:
    """As ts_set_table in plan.h."""

    bin_vector: int
    bin_count: int
    first_vector: int
    byte_count: int
    table: Array


def allocate_signal_vectors(analysis: Analysis) -> Array:
    """Return the first bit vector of each signal's bins, followed by the first free one."""
    bits = [
        CATEGORY_VECTORS if q.is_category else q.max_bin.bit_length() for q in analysis.quantizers
    ]
    split_signal = analysis.condition_signal[analysis.split_condition]
    is_read = np.bincount(split_signal, minlength=len(bits)) > 0
    return COUNT_BIT_VECTORS[-1] + 1 + compute_offsets(is_read * np.array(bits, np.int64))


class ConditionProgram:
    """The instructions for the ascending conditions `selected`."""

    def __init__(self, analysis: Analysis, signal_vectors: Array, selected: Array) -> None:
        self.end_vector = int(signal_vectors[-1])
        self.set_tables: list[SetTable] = []
        self.selects: list[Array] = []
        """Rows of (target, selector, if_true, if_false)."""
        self.outcome_vectors = np.empty(len(selected), np.int64)

        conditions, signal = analysis.conditions, analysis.condition_signal[selected]
        is_set = conditions.is_set[selected]
        bits = np.bitwise_count(conditions.mask[selected[~is_set]]).astype(np.int64)
        self.outcome_vectors[~is_set] = self._emit_comparisons(
            signal_vectors[signal[~is_set]], bits, conditions.min_bin[selected[~is_set]]
        )
        for index in np.unique(signal[is_set]):
            positions, bin_count = np.flatnonzero(signal == index), int(analysis.bin_counts[index])
            tables = np.full((-(-len(positions) // 8), bin_count), 0xFF, np.uint8)
            bit, bins = conditions.list_left_bins(selected[positions])
            cells = bit // 8 * bin_count + bins
            np.bitwise_and.at(tables.ravel(), cells, ~(1 << bit % 8).astype(np.uint8))
            vectors = self._allocate_vectors(8 * len(tables))
            self.outcome_vectors[positions] = vectors[: len(positions)]
            entry_bytes = WIDE_SET_BYTES if bin_count > MAX_PAGED_BINS else 1
            for first in range(0, len(tables), entry_bytes):
                used = tables[first : first + entry_bytes]
                entries = np.pad(used.T, ((0, 0), (0, entry_bytes - len(used))))
                bin_vector, first_vector = int(signal_vectors[index]), int(vectors[8 * first])
                self.set_tables.append(
                    SetTable(bin_vector, bin_count, first_vector, len(used), entries)
                )

    def _allocate_vectors(self, count: int) -> Array:
        self.end_vector += count
        return np.arange(self.end_vector - count, self.end_vector)

    def _emit_comparisons(self, first_vector: Array, bits: Array, limit: Array) -> Array:
        """Return the bit vectors of `number >= limit`, for numbers sliced from `first_vector` on.

        A number is split into a high and a low digit. Comparisons of digits are few and shared, so
        each comparison of a whole number adds about one select.
        """
        vectors = np.where(limit <= 0, ONES, np.where(limit >= 1 << bits, ZEROS, first_vector))
        is_pending = (bits > 1) & (limit > 0) & (limit < 1 << bits)
        if not is_pending.any():
            return vectors
        keys = (first_vector << 38 | bits << 32 | limit)[is_pending]
        keys, inverse = np.unique(keys, return_inverse=True)
        first_vector, bits, limit = keys >> 38, keys >> 32 & 63, keys & 0xFFFFFFFF
        low_bits = bits // 2
        high, low = limit >> low_bits, limit & (1 << low_bits) - 1
        selector, if_true, if_false = self._emit_comparisons(
            np.concatenate([first_vector, first_vector + low_bits, first_vector + low_bits]),
            np.concatenate([low_bits, bits - low_bits, bits - low_bits]),
            np.concatenate([low, high, high + (low > 0)]),
        ).reshape(3, -1)
        target = if_true.copy()
        target[low > 0] = self._allocate_vectors(int((low > 0).sum()))
        self.selects.append(np.column_stack([target, selector, if_true, if_false])[low > 0])
        vectors[is_pending] = target[inverse]
        return vectors
