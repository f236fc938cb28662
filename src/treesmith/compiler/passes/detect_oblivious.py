"""Detects oblivious trees, in which all the splits at one depth have the same condition."""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.trees import Trees


def detect_complete(trees: Trees) -> Array:
    """Return, for each tree, whether all its leaves are at the same depth."""
    return trees.leaf_counts == 1 << np.minimum(trees.depths, 31).astype(np.int64)


def detect_oblivious(trees: Trees, split_condition: Array) -> Array:
    """Return, for each tree, whether it is oblivious.

    If so, bit `b` of a row's leaf index is the outcome of the tree's split `2**b - 1`.
    """
    is_complete = detect_complete(trees)
    if not is_complete.any():
        return is_complete
    half_span = (trees.shape.end_leaf - trees.shape.first_leaf) // 2
    leftmost_at_depth = trees.split_start[trees.split_tree] + half_span - 1
    differs = split_condition != split_condition[leftmost_at_depth]
    return is_complete & (np.bincount(trees.split_tree[differs], minlength=len(trees)) == 0)
