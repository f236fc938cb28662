"""Predicated traversal on bins, related to VPred (Asadi, Lin and de Vries, 2014)."""

from functools import cached_property

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.cost_model import VariantCosts
from treesmith.compiler.native.kernels.base import Kernel, KernelCost
from treesmith.compiler.native.struct_packing import StructArray, get_constant
from treesmith.compiler.native.workspace import WorkspaceSize
from treesmith.errors import ModelError
from treesmith.model.arrays import Array, compute_offsets


class TraversalKernel(Kernel):
    name, json_name = "traversal", "walk"

    def is_supported(self) -> bool:
        return True

    def estimate_cost(self, variant: VariantCosts) -> KernelCost:
        analysis, costs, signal_count = self.analysis, self.costs, len(self.analysis.quantizers)
        cost = costs.traversal_step * (analysis.mean_depths + 1).sum()
        cost += costs.traversal_level * self.trees.depths.max()
        cost *= costs.traversal_set_factor if analysis.conditions.is_set.any() else 1
        quantizing = (costs.row_signal + costs.row_masked_bin) * signal_count
        return KernelCost(self.row_overhead + quantizing + cost)

    def get_workspace_size(self, row_count: int) -> WorkspaceSize:
        return WorkspaceSize(len(self.analysis.quantizers), 8 * len(self._masked_bins[0]))

    def build_tables(self) -> StructArray:
        analysis, conditions = self.analysis, self.analysis.conditions
        masked_bins, condition_index = self._masked_bins
        index_bits = max(len(masked_bins) - 1, 1).bit_length()
        max_leaves = int(self.trees.leaf_counts.max())
        span, outcomes = max(int(analysis.bin_counts.max(initial=1)), max_leaves), None
        if conditions.is_set.any():
            condition_field, outcomes = self._build_outcome_bits(span)
            condition_bits = (8 * len(outcomes)).bit_length()
        else:
            condition_bits = span.bit_length()
            condition_field = (1 << condition_bits) - conditions.min_bin
        node_bits = index_bits + condition_bits + (2 * max_leaves).bit_length()
        if node_bits > 63:
            raise ModelError(
                f"the model is too large: a node's feature, condition and child need {node_bits} "
                "bits, and 63 are available; train it with smaller trees"
            )

        split_nodes, child_distances, leaf_nodes, leaf_indices = locate_nodes(analysis)
        low_bits = (condition_field << index_bits | condition_index)[analysis.split_condition]
        nodes = np.empty(len(split_nodes) + len(leaf_nodes), np.int64)
        nodes[leaf_nodes] = leaf_indices << index_bits
        nodes[split_nodes] = child_distances << (index_bits + condition_bits) | low_bits
        node_bytes = 4 if node_bits <= 32 and outcomes is None else 8
        signal, mask = masked_bins >> 32, masked_bins & 0xFFFFFFFF
        return StructArray(
            "ts_traversal",
            masked_bin_count=len(masked_bins),
            signal_count=len(analysis.quantizers),
            index_bits=index_bits,
            condition_bits=condition_bits,
            masked_bins=StructArray("ts_masked_bin", len(masked_bins), signal=signal, mask=mask),
            initial_depth=np.ceil(analysis.mean_depths.mean()),
            node_bytes=node_bytes,
            nodes=nodes.astype(np.uint32) if node_bytes == 4 else nodes,
            outcomes=outcomes,
        )

    @cached_property
    def _masked_bins(self) -> tuple[Array, Array]:
        """The masked bins as `signal << 32 | mask`, and each condition's index among them.

        Index 0 is always zero; leaves read it, and so never move. Then comes one per signal in
        order, which a single row fills with vector code.
        """
        analysis, signal_count = self.analysis, len(self.analysis.quantizers)
        keys = analysis.condition_signal << 32 | analysis.conditions.mask
        distinct, inverse = np.unique(keys, return_inverse=True)
        is_extra = np.diff(distinct >> 32, prepend=-1) == 0
        index = np.where(is_extra, signal_count + np.cumsum(is_extra), 1 + (distinct >> 32))
        count = 1 + signal_count + is_extra.sum()
        masked_bins = np.zeros(count + -count % get_constant("masked_bin_multiple"), np.int64)
        masked_bins[index] = distinct
        return masked_bins, index[inverse]

    def _build_outcome_bits(self, span: int) -> tuple[Array, Array]:
        """Return each condition's first bit, and the bits: `span` zeros, `span` ones, the sets."""
        analysis, conditions = self.analysis, self.analysis.conditions
        span += -span % 8
        sets = np.flatnonzero(conditions.is_set)
        offsets = 2 * span + compute_offsets(analysis.bin_counts[analysis.condition_signal[sets]])
        outcomes = np.full(offsets[-1] // 8 + 1, 0xFF, np.uint8)
        outcomes[: span // 8] = 0
        position, bins = conditions.list_left_bins(sets)
        left = offsets[position] + bins
        np.bitwise_and.at(outcomes, left // 8, ~(1 << left % 8).astype(np.uint8))
        first_bit = span - conditions.min_bin
        first_bit[sets] = offsets[:-1]
        return first_bit, outcomes


def locate_nodes(analysis: Analysis, swapped: Array | int = 0) -> tuple[Array, Array, Array, Array]:
    """Return each split's node and distance to its first child, and each leaf's node and index.

    The first child is the left one, except where `swapped` is 1.
    """
    trees = analysis.ensemble.trees
    split_count = len(trees.signal)
    first_child = analysis.locate_children(np.arange(split_count))
    # A negative child is a leaf, and indexes the leaves in reverse from the end.
    nodes = np.empty(split_count + len(trees.value), np.int64)
    nodes[trees.root] = analysis.root_nodes
    nodes[trees.left], nodes[trees.right] = first_child + swapped, first_child + 1 - swapped
    split_nodes, leaf_nodes = nodes[:split_count], nodes[split_count:][::-1]
    leaf_indices = np.arange(len(leaf_nodes)) - trees.leaf_start[trees.leaf_tree]
    return split_nodes, first_child - split_nodes, leaf_nodes, leaf_indices
