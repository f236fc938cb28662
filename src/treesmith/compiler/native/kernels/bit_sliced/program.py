"""Compiles trees to the bit-sliced kernel's program.

Trees run in stages. A stage evaluates its distinct conditions once, into bit vectors that stay in
the L2 cache. It then finds its trees' leaves in segments, whose bit vectors stay in L1.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.cost_model import CostModel
from treesmith.compiler.native.kernels.bit_sliced import conditions
from treesmith.compiler.native.kernels.bit_sliced.conditions import (
    COUNT_BIT_VECTORS,
    FUSED_BIT_VECTORS,
    ONES,
    ZEROS,
)
from treesmith.compiler.native.kernels.bit_sliced.fusion import FUSED_DEPTH, FUSED_LEAVES, Fusion
from treesmith.model.arrays import Array, compute_offsets, expand_ranges


@dataclass(frozen=True)
class Segment:
    """As ts_segment in plan.h."""

    set_tables: int
    selects: int
    trees: int


class Program:
    """Arrays with an item per tree are in the ensemble's order; the trees run in `tree_order`."""

    def __init__(self, analysis: Analysis, fusion: Fusion, costs: CostModel) -> None:
        self._analysis, self._fusion, self._costs = analysis, fusion, costs
        self._trees = trees = analysis.ensemble.trees
        self.tree_order = np.arange(len(trees))
        if trees.leaf_vector_size == 1:
            # Only the order within an accumulator affects its rounding.
            self.tree_order = np.argsort(trees.output, kind="stable")
        self.signal_vectors = conditions.allocate_signal_vectors(analysis)
        self.leaf_bits = self._list_leaf_bits()
        self.boundary_counts = np.where(analysis.is_oblivious, 0, fusion.interval_counts)
        self.first_boundary = np.zeros(len(trees), np.int64)
        subtree_tree = trees.split_tree[fusion.subtree_splits[:, 0]]
        self.subtree_start = compute_offsets(np.bincount(subtree_tree, minlength=len(trees)))
        self.subtrees = np.zeros((len(subtree_tree), FUSED_LEAVES + 1), np.uint16)
        """Rows of ts_fused_subtree."""
        self.vector_count = 0
        self.segments: list[Segment] = []
        self.set_tables: list[conditions.SetTable] = []
        self.selects: list[Array] = []
        for stage in self._iter_stages():
            self._add_stage(stage)

    def _list_leaf_bits(self) -> Array:
        """Return the bit vector of each bit of the leaf index, except in oblivious trees."""
        fused_bits = np.append(FUSED_BIT_VECTORS, COUNT_BIT_VECTORS[:-FUSED_DEPTH])
        leaf_bits = np.where(self._fusion.is_fused[:, None], fused_bits, COUNT_BIT_VECTORS)
        is_used = 1 << np.arange(len(fused_bits)) < np.diff(self._fusion.padded_start)[:, None]
        return np.where(is_used, leaf_bits, ZEROS)

    def _iter_stages(self) -> Iterator[Array]:
        """Yield runs of trees that have about `stage_conditions` distinct conditions."""
        last_stage = np.full(len(self._analysis.conditions), -1)
        first = count = 0
        by_tree = np.split(self._analysis.split_condition, self._trees.split_start[1:-1])
        for position, tree in enumerate(self.tree_order.tolist()):
            if count >= self._costs.stage_conditions:
                yield self.tree_order[first:position]
                first, count = position, 0
            used = by_tree[tree]
            count += len(set(used[last_stage[used] != first].tolist()))
            last_stage[used] = first
        yield self.tree_order[first:]

    def _add_stage(self, stage: Array) -> None:
        analysis, trees = self._analysis, self._trees
        splits = expand_ranges(trees.split_start[stage], trees.leaf_counts[stage] - 1)
        selected = np.unique(analysis.split_condition[splits])
        program = conditions.ConditionProgram(analysis, self.signal_vectors, selected)
        outcome_vectors = np.zeros(len(analysis.conditions), np.uint16)
        outcome_vectors[selected] = program.outcome_vectors

        counts = self.boundary_counts[stage]
        padding_counts = np.where(counts > 1, -counts % 8, 0)
        sizes = np.where(counts > 1, counts + padding_counts, 0)
        offsets = compute_offsets(sizes)[:-1]
        _, segment_first, segment = np.unique(
            offsets // self._costs.segment_boundaries, return_index=True, return_inverse=True
        )
        first_boundary = program.end_vector + offsets - offsets[segment_first][segment]
        end_vector = int((first_boundary + sizes).max())
        if end_vector >= conditions.MAX_VECTORS:
            assert len(stage) > 1, "split_hot_cold leaves no tree too large for the bit vectors"
            for half in np.array_split(stage, 2):
                self._add_stage(half)
            return
        self.first_boundary[stage] = first_boundary
        self.vector_count = max(self.vector_count, end_vector)

        is_oblivious = analysis.is_oblivious[stage]
        tree, bit, condition = analysis.list_level_conditions(stage[is_oblivious])
        self.leaf_bits[tree, bit] = outcome_vectors[condition]
        self._emit_subtrees(stage, outcome_vectors)

        position = np.repeat(np.arange(len(stage)), trees.leaf_counts[stage] - 1)
        is_select = self._fusion.is_boundary[splits] & ~is_oblivious[position]
        splits, position = splits[is_select], position[is_select]
        selects = self._emit_boundaries(splits, outcome_vectors)
        padding = np.full((padding_counts.sum(), 4), ZEROS)
        padding[:, 0] = expand_ranges(first_boundary + counts, padding_counts)
        select_segment = np.append(segment[position], np.repeat(segment, padding_counts))
        # Selects of one depth are independent, and those of one window share cached bit vectors.
        preorder_index = np.argsort(np.lexsort((analysis.preorder[splits], position)))
        order = preorder_index // self._costs.select_window << 32 | trees.shape.depth[splits]
        order = np.lexsort((np.pad(order, (0, len(padding))), select_segment))
        selects = np.concatenate([selects, padding])[order]

        self.selects += [rows.astype(np.uint16) for rows in (*program.selects, selects)]
        self.set_tables += program.set_tables
        self.segments.append(Segment(len(program.set_tables), sum(map(len, program.selects)), 0))
        select_counts = np.bincount(select_segment, minlength=len(segment_first))
        for select_count, tree_count in zip(select_counts, np.bincount(segment), strict=True):
            self.segments.append(Segment(0, int(select_count), int(tree_count)))

    def _emit_boundaries(self, splits: Array, outcome_vectors: Array) -> Array:
        """Return the select that computes the boundary at each of `splits`."""
        tree = self._trees.split_tree[splits]
        target = self.first_boundary[tree] + self._fusion.leaf_interval[splits + tree + 1]
        selector = outcome_vectors[self._analysis.split_condition[splits]]
        return np.column_stack([target, selector, *self._find_outer_boundaries(splits)])

    def _emit_subtrees(self, stage: Array, outcome_vectors: Array) -> None:
        subtrees = expand_ranges(self.subtree_start[stage], np.diff(self.subtree_start)[stage])
        splits = self._fusion.subtree_splits[subtrees]
        outcomes = outcome_vectors[self._analysis.split_condition[splits.clip(0)]]
        start, end = self._find_outer_boundaries(splits[:, 0])
        self.subtrees[subtrees] = np.column_stack(
            [start, np.where(splits < 0, ZEROS, outcomes), end]
        )

    def _find_outer_boundaries(self, splits: Array) -> tuple[Array, Array]:
        """Return the bit vectors of the boundaries before and after the leaves below each split."""
        tree, shape = self._trees.split_tree[splits], self._trees.shape
        start = self._fusion.leaf_interval[shape.first_leaf[splits]]
        end = self._fusion.leaf_interval[shape.end_leaf[splits] - 1] + 1
        base, count = self.first_boundary[tree], self.boundary_counts[tree]
        return np.where(start == 0, ONES, base + start), np.where(end == count, ZEROS, base + end)
