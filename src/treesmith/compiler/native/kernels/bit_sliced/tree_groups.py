"""Packs the values of padded leaves for accumulation (codegen/engine/tree_groups.h)."""

import numpy as np

from treesmith.compiler.native import leaf_tables
from treesmith.compiler.native.kernels.bit_sliced.fusion import Fusion
from treesmith.compiler.native.kernels.bit_sliced.hot_cold import HotSubtrees
from treesmith.compiler.native.struct_packing import ALIGNMENT, Fields, Offsets, get_constant
from treesmith.model.arrays import Array, compute_offsets, compute_segment_ids, expand_ranges
from treesmith.model.ensemble import Ensemble


def build_value_tables(
    ensemble: Ensemble, hot: HotSubtrees, fusion: Fusion, order: Array
) -> Fields:
    """Return fields of ts_sliced_tree for the trees in `order`, where those are sliced whole."""
    trees = ensemble.trees
    if trees.linear:
        return {}
    has_own_values = (~hot.has_cold & (trees.output >= ensemble.aggregation.float32_count))[order]
    first_leaf, leaf_counts = fusion.padded_start[order], np.diff(fusion.padded_start)[order]
    values = leaf_tables.cast_leaf_values(ensemble)

    def select_values(is_selected: Array) -> Array:
        hot_leaves = fusion.padded_leaves[expand_ranges(first_leaf, leaf_counts * is_selected)]
        return values[hot.leaf_targets[hot_leaves]]

    has_values = has_own_values & fusion.is_fused[order] & (trees.leaf_vector_size == 1)
    value_offsets = compute_offsets(leaf_counts * has_values)[:-1] * values.itemsize
    is_small = has_own_values & (leaf_counts <= leaf_tables.MAX_REGISTER_LEAVES)
    min_entries = np.maximum(leaf_counts, get_constant("min_plane_entries"))
    entry_counts = is_small << np.ceil(np.log2(min_entries)).astype(np.int64)
    return {
        "values": Offsets(select_values(has_values), np.where(has_values, value_offsets, -1)),
        "group_values": _pack_parts(
            ensemble, select_values(is_small), leaf_counts * is_small, entry_counts
        ),
        "run_length": _compute_run_lengths(np.column_stack([trees.output[order], entry_counts])),
    }


def _pack_parts(
    ensemble: Ensemble, values: Array, leaf_counts: Array, entry_counts: Array
) -> Offsets:
    """A tree's table holds the first part of every leaf, then the second.

    A part is one byte, which makes byte planes for lookup in registers, or else one cache line of
    a leaf vector.
    """
    leaf_bytes = values.view(np.uint8)
    is_interleaved = leaf_tables.compute_interleave(ensemble) > 1
    parts = _split_cache_lines(leaf_bytes) if is_interleaved else list(leaf_bytes.T)
    offsets = compute_offsets(entry_counts * sum(part.itemsize for part in parts))
    leaf_start = compute_offsets(leaf_counts)
    table, tree = np.zeros(offsets[-1], np.uint8), compute_segment_ids(leaf_start)
    position, leaf_index = offsets[tree], np.arange(len(values)) - leaf_start[tree]
    for part in parts:
        table.view(part.dtype)[position // part.itemsize + leaf_index] = part
        position += entry_counts[tree] * part.itemsize
    return Offsets(table, np.where(entry_counts > 0, offsets[:-1], -1))


def _split_cache_lines(leaf_bytes: Array) -> list[Array]:
    parts = []
    for part in np.hsplit(leaf_bytes, range(ALIGNMENT, leaf_bytes.shape[1], ALIGNMENT)):
        size = leaf_tables.compute_part_bytes(part.shape[1])
        parts.append(np.pad(part, ((0, 0), (0, size - part.shape[1]))).view(f"V{size}").ravel())
    return parts


def _compute_run_lengths(rows: Array) -> Array:
    """Return, for each row, how many consecutive rows from it on are equal."""
    ends = np.append(np.flatnonzero(np.diff(rows, axis=0).any(axis=1)) + 1, len(rows))
    return np.repeat(ends, np.diff(ends, prepend=0)) - np.arange(len(rows))
