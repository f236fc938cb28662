"""Evaluates every split for a block of rows, with one bit per row.

Its comparisons are related to BitWeaving/V (Li and Patel, 2013). Like V-QuickScorer (Lucchese et
al., 2016) it evaluates all splits for many rows at once, but on 1 bit per row rather than 32.
"""

from functools import cached_property

import numpy as np

from treesmith.compiler.native.cost_model import VariantCosts
from treesmith.compiler.native.kernels.base import BLOCK_SIZES, Kernel, KernelCost
from treesmith.compiler.native.kernels.bit_sliced.conditions import MAX_PAGED_BINS
from treesmith.compiler.native.kernels.bit_sliced.fusion import Fusion, fuse_subtrees
from treesmith.compiler.native.kernels.bit_sliced.hot_cold import HotSubtrees, split_hot_cold
from treesmith.compiler.native.kernels.bit_sliced.program import Program
from treesmith.compiler.native.kernels.bit_sliced.tree_groups import build_value_tables
from treesmith.compiler.native.kernels.traversal import TraversalKernel
from treesmith.compiler.native.struct_packing import Offsets, StructArray
from treesmith.compiler.native.workspace import BLOCK_ROWS, WorkspaceSize
from treesmith.model.arrays import compute_offsets, expand_ranges


class BitSlicedKernel(Kernel):
    name, json_name = "bit_sliced", "sliced"

    def is_supported(self) -> bool:
        return self.analysis.ensemble.aggregation.method == "sum"

    @property
    def dependencies(self) -> list[type[Kernel]]:
        return [TraversalKernel] if self._hot.has_cold.any() else []

    def estimate_cost(self, variant: VariantCosts) -> KernelCost:
        costs, hot, program = self.costs, self._hot, self._program
        edge_counts = np.array([len(quantizer.values) for quantizer in self.analysis.quantizers])
        levels = (hot.cold_depths + costs.cold_start_levels)[hot.has_cold].sum()
        fixed = costs.block_call + costs.block_signal * len(edge_counts)
        select_count = costs.selects_per_subtree * len(program.subtrees)
        select_count += sum(map(len, program.selects))
        fixed += costs.traversal_level * levels + variant.select * select_count
        fixed += variant.block_tree * (
            len(self.trees) + sum(t.byte_count for t in program.set_tables)
        )
        by_digits = costs.block_digit * np.log2(edge_counts + 16) / 4
        searches = np.minimum(variant.bisected_edge * edge_counts, by_digits)
        per_row = (costs.block_value + searches + costs.block_masked_bin * hot.has_cold.any()).sum()
        per_row += variant.block_leaf * len(self.trees) + costs.block_step * levels
        per_row += sum(
            costs.wide_set_entry
            if table.bin_count > MAX_PAGED_BINS
            else costs.estimate_lookup(table.bin_count, variant) / variant.vector_bytes
            for table in program.set_tables
        )
        factor = np.where(2 * BLOCK_SIZES <= BLOCK_ROWS, costs.half_block_factor, 1)
        return KernelCost(block=fixed * factor + per_row * BLOCK_SIZES)

    def get_workspace_size(self, row_count: int) -> WorkspaceSize:
        if row_count == 1:
            return WorkspaceSize()
        traversal = TraversalKernel(self.analysis, self.costs).get_workspace_size(row_count)
        return WorkspaceSize(
            signals=traversal.signals if self._keeps_bins else 1,
            masked_bin_bytes=traversal.masked_bin_bytes if self.dependencies else 0,
            bit_vectors=self._program.vector_count + 1,
        )

    def build_tables(self) -> StructArray:
        program = self._program
        return StructArray(
            "ts_bit_sliced",
            slice_count=len(self.analysis.quantizers),
            bin_stride=BLOCK_ROWS if self._keeps_bins else 0,
            has_cold_subtrees=self._hot.has_cold.any(),
            slices=StructArray(
                "ts_slice",
                len(self.analysis.quantizers),
                first_vector=program.signal_vectors[:-1],
                bits=np.diff(program.signal_vectors),
                as_bytes=[quantizer.is_category for quantizer in self.analysis.quantizers],
            ),
            segments=StructArray.from_rows("ts_segment", map(vars, program.segments)),
            set_tables=StructArray.from_rows("ts_set_table", map(vars, program.set_tables)),
            selects=np.concatenate(program.selects),
            trees=self._build_trees(),
        )

    def _build_trees(self) -> StructArray:
        hot, fusion, program = self._hot, self._fusion, self._program
        order, leaf_counts = program.tree_order, np.diff(fusion.padded_start)
        has_map = hot.has_cold | fusion.is_fused
        mapped_leaves = expand_ranges(fusion.padded_start[:-1], leaf_counts * has_map)
        leaf_map = hot.leaf_targets[fusion.padded_leaves[mapped_leaves]].astype(np.uint32)
        map_offsets = compute_offsets(leaf_counts * has_map)[:-1] * leaf_map.itemsize
        subtree_bytes = program.subtrees.itemsize * program.subtrees.shape[1]
        return StructArray(
            "ts_sliced_tree",
            len(order),
            leaf_bits=program.leaf_bits[order],
            tree=order,
            output=self.trees.output[order],
            leaf_count=leaf_counts[order],
            subtree_count=np.diff(program.subtree_start)[order],
            first_boundary=program.first_boundary[order],
            boundary_count=program.boundary_counts[order],
            cold_depth=((np.ceil(hot.cold_depths) + 1) * hot.has_cold)[order],
            subtrees=Offsets(program.subtrees, program.subtree_start[order] * subtree_bytes),
            leaf_map=Offsets(leaf_map, np.where(has_map, map_offsets, -1)[order]),
            **build_value_tables(self.analysis.ensemble, hot, fusion, order),
        )

    @cached_property
    def _hot(self) -> HotSubtrees:
        return split_hot_cold(self.analysis, self.costs)

    @cached_property
    def _fusion(self) -> Fusion:
        return fuse_subtrees(self._hot.analysis, self.costs)

    @cached_property
    def _program(self) -> Program:
        return Program(self._hot.analysis, self._fusion, self.costs)

    @property
    def _keeps_bins(self) -> bool:
        """Whether a block needs its bins after slicing them: for traversal, or as key parts."""
        return bool(self.dependencies or self.analysis.ensemble.key_tables)
