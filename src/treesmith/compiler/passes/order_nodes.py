"""Orders each tree's splits so that parents precede their children."""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.model.trees import Trees


def compute_preorder(trees: Trees) -> Array:
    """Return each split's index in a preorder traversal of all the trees."""
    first_leaf = trees.shape.first_leaf
    # The splits that share a first leaf form a chain down the left edge of a subtree.
    chain_length = np.bincount(first_leaf, minlength=len(trees.value))
    chain_end = np.cumsum(chain_length)[first_leaf]
    return (chain_end - (trees.shape.leaf_depth[first_leaf] - trees.shape.depth)).astype(np.int32)
