"""Selects the subtrees that the bit-sliced kernel evaluates in registers, and pads them."""

from dataclasses import dataclass

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.cost_model import CostModel
from treesmith.compiler.native.struct_packing import get_constant
from treesmith.model.arrays import Array, compute_offsets

FUSED_DEPTH = get_constant("fused_depth")
FUSED_LEAVES = 2**FUSED_DEPTH


@dataclass(frozen=True)
class Fusion:
    """Divides the leaves of each tree into *intervals*, with a boundary between each two.

    In a fused tree, an interval is a subtree of at most FUSED_DEPTH levels, and has FUSED_LEAVES
    *padded leaves*. In any other tree, an interval and a padded leaf are just one leaf.
    """

    is_fused: Array
    """Per tree."""
    is_boundary: Array
    """Per split: whether it lies between two intervals."""
    leaf_interval: Array
    """Per leaf: the index of its interval within the tree."""
    interval_counts: Array
    padded_start: Array
    """The offsets of each tree's segment of `padded_leaves`."""
    padded_leaves: Array
    """The leaf that each padded leaf repeats."""
    subtree_splits: Array
    """(subtrees, FUSED_LEAVES - 1): the splits in heap order, or a negative number for padding.
    Subtrees that are a single leaf are omitted."""


def fuse_subtrees(analysis: Analysis, costs: CostModel) -> Fusion:
    trees = analysis.ensemble.trees
    # The last entry serves every child that is a leaf.
    heights = np.zeros(len(trees.signal) + 1, np.int8)
    left, right = np.maximum(trees.left, -1), np.maximum(trees.right, -1)
    for _ in range(FUSED_DEPTH + 1):
        heights[:-1] = 1 + np.maximum(heights[left], heights[right])
    is_high = heights[:-1] > FUSED_DEPTH
    nodes = np.concatenate([trees.root, trees.left[is_high], trees.right[is_high]])
    roots = nodes[heights[np.maximum(nodes, -1)] <= FUSED_DEPTH]
    root_leaves = np.where(
        roots < 0, ~roots, np.append(trees.shape.first_leaf, [0])[roots.clip(-1)]
    )
    roots, root_tree = roots[np.argsort(root_leaves)], trees.leaf_tree[np.sort(root_leaves)]

    is_fused = _is_fusion_faster(
        analysis,
        costs,
        interval_counts=np.bincount(root_tree, minlength=len(trees)),
        subtree_counts=np.bincount(root_tree[roots >= 0], minlength=len(trees)),
    )
    is_boundary = is_high | ~is_fused[trees.split_tree]
    boundaries_before = compute_offsets(is_boundary)
    tree_boundaries = boundaries_before[trees.split_start]
    leaves, leaf_tree = np.arange(len(trees.value)), trees.leaf_tree
    interval_counts = np.diff(tree_boundaries) + 1

    heap = _expand_to_heap(analysis, roots[is_fused[root_tree]])
    padded_counts = interval_counts * np.where(is_fused, FUSED_LEAVES, 1)
    is_padded = np.repeat(is_fused, padded_counts)
    padded_leaves = np.empty(len(is_padded), np.int64)
    padded_leaves[is_padded] = ~heap[:, FUSED_LEAVES - 1 :].ravel()
    padded_leaves[~is_padded] = leaves[~is_fused[leaf_tree]]
    return Fusion(
        is_fused,
        is_boundary,
        leaf_interval=boundaries_before[leaves - leaf_tree] - tree_boundaries[leaf_tree],
        interval_counts=interval_counts,
        padded_start=compute_offsets(padded_counts),
        padded_leaves=padded_leaves,
        subtree_splits=heap[heap[:, 0] >= 0, : FUSED_LEAVES - 1],
    )


def _is_fusion_faster(
    analysis: Analysis, costs: CostModel, interval_counts: Array, subtree_counts: Array
) -> Array:
    """Fusion saves selects, but padding enlarges the table in which leaf values are looked up.

    All trees but the oblivious ones decide together, since only similar trees share a tree group.
    """
    leaf_counts = analysis.ensemble.trees.leaf_counts
    unfused = leaf_counts + costs.estimate_leaf_selects(leaf_counts, analysis.ensemble)
    fused = interval_counts + costs.selects_per_subtree * subtree_counts
    fused += costs.estimate_leaf_selects(FUSED_LEAVES * interval_counts, analysis.ensemble)
    is_general = ~analysis.is_oblivious
    return is_general & ((unfused - fused)[is_general].sum() > 0)


def _expand_to_heap(analysis: Analysis, roots: Array) -> Array:
    """Return each subtree's nodes, level by level. A leaf is both of its own children."""
    trees, levels = analysis.ensemble.trees, [roots[:, None]]
    for _ in range(FUSED_DEPTH):
        children = np.repeat(levels[-1], 2, axis=1)
        is_split = levels[-1] >= 0
        children[:, 0::2][is_split] = trees.left[levels[-1][is_split]]
        children[:, 1::2][is_split] = trees.right[levels[-1][is_split]]
        levels.append(children)
    return np.hstack(levels)
