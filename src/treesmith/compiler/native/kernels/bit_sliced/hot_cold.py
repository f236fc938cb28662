"""Splits large trees into a hot subtree that is bit-sliced, and cold ones that are traversed."""

from dataclasses import dataclass, replace

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.cost_model import CostModel
from treesmith.compiler.native.kernels.bit_sliced.conditions import (
    MAX_BINS,
    MAX_VECTORS,
    allocate_signal_vectors,
)
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.trees import Trees

# With its conditions and those on their digits, a hot subtree must fit in the bit vectors.
MAX_HOT_SPLITS = 2048


@dataclass(frozen=True)
class HotSubtrees:
    analysis: Analysis
    """Of an ensemble of the hot subtrees."""
    leaf_targets: Array
    """For each of its leaves, the traversal node that it stands for or, in a tree that has no cold
    subtrees, the model's leaf."""
    has_cold: Array
    cold_depths: Array
    """The expected path length below each hot subtree."""


def split_hot_cold(analysis: Analysis, costs: CostModel) -> HotSubtrees:
    trees, probabilities = analysis.ensemble.trees, analysis.split_probabilities
    # A split takes one select, and its condition another unless other splits share it.
    selects_per_split = 1 + len(analysis.conditions) / max(len(probabilities), 1)
    splits_per_level = costs.selects_per_level / selects_per_split
    is_hot = probabilities * splits_per_level >= 1
    cold_levels = costs.cold_start_levels + analysis.sum_by_tree(probabilities * ~is_hot)
    is_whole = analysis.sum_by_tree(~is_hot) <= splits_per_level * cold_levels
    is_whole &= trees.leaf_counts <= MAX_HOT_SPLITS
    is_whole |= analysis.is_oblivious & (trees.depths <= 16)
    is_hot |= is_whole[trees.split_tree]

    # A tree that does not fit in the bit vectors is traversed from its root.
    has_many_bins = (analysis.bin_counts > MAX_BINS)[analysis.condition_signal]
    is_large_set = analysis.conditions.is_set & has_many_bins
    is_oversized = analysis.sum_by_tree(is_large_set[analysis.split_condition]) > 0
    is_oversized |= ~is_whole & (analysis.sum_by_tree(is_hot) > MAX_HOT_SPLITS)
    is_oversized |= allocate_signal_vectors(analysis)[-1] > MAX_VECTORS // 2
    is_hot &= ~is_oversized[trees.split_tree]

    cold_depths = analysis.sum_by_tree(probabilities * ~is_hot)
    has_cold = analysis.sum_by_tree(~is_hot) > 0
    if not has_cold.any():
        return HotSubtrees(analysis, np.arange(len(trees.value)), has_cold, cold_depths)
    splits = np.flatnonzero(is_hot)
    hot_trees, cold_roots, first_leaf = _extract_subtrees(analysis, splits)
    ensemble = replace(analysis.ensemble, trees=hot_trees)
    return HotSubtrees(
        replace(analysis, ensemble=ensemble, split_condition=analysis.split_condition[splits]),
        np.where(has_cold[hot_trees.leaf_tree], cold_roots, first_leaf),
        has_cold,
        cold_depths,
    )


def _extract_subtrees(analysis: Analysis, splits: Array) -> tuple[Trees, Array, Array]:
    """Return trees of only `splits`, and the node and first leaf that each new leaf replaces."""
    trees = analysis.ensemble.trees
    tree = trees.split_tree[splits]
    leaf_start = compute_offsets(np.bincount(tree, minlength=len(trees)) + 1)
    # The last entry serves every child that is already a leaf.
    renumbered = np.full(len(trees.signal) + 1, -1, np.int32)
    renumbered[splits] = np.arange(len(splits))
    leaf_before = np.arange(len(splits)) + tree
    cold_roots, first_leaf = np.zeros((2, leaf_start[-1]), np.int64)

    def map_children(children: Array, leaves: Array, nodes: Array, first_leaves: Array) -> Array:
        hot_children = renumbered[np.maximum(children, -1)]
        is_cold = hot_children < 0
        cold_roots[leaves[is_cold]] = nodes[is_cold]
        first_leaf[leaves[is_cold]] = first_leaves[is_cold]
        return np.where(is_cold, ~leaves, hot_children)

    nodes = analysis.locate_children(splits)
    root = map_children(trees.root, leaf_start[:-1], analysis.root_nodes, trees.leaf_start[:-1])
    left = map_children(trees.left[splits], leaf_before, nodes, trees.shape.first_leaf[splits])
    right = map_children(trees.right[splits], leaf_before + 1, nodes + 1, splits + tree + 1)
    hot_trees = Trees(
        leaf_start=leaf_start,
        root=root,
        output=trees.output,
        signal=trees.signal[splits],
        threshold=trees.threshold[splits],
        missing_left=trees.missing_left[splits],
        left=left,
        right=right,
        set_start=np.zeros(len(splits) + 1),
        set_values=np.empty(0),
        value=trees.value[first_leaf],
        leaf_id=trees.leaf_id[first_leaf],
    )
    return hot_trees, cold_roots, first_leaf
