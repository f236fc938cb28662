"""Finds equal leaves, and the subtrees that can be replaced by one leaf."""

import numpy as np

from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.signals import KEY_MULTIPLIER
from treesmith.model.trees import Trees


def deduplicate_rows(rows: Array) -> tuple[Array, Array]:
    """Return the bitwise distinct `rows` in order of first use, and each row's index among them."""
    words = np.ascontiguousarray(rows).view(f"u{rows.itemsize}")
    # Sorting hashes is much faster than sorting whole rows, which is left for a collision.
    hashes = np.zeros(len(words), np.uint64)
    for column in words.T:
        hashes = (hashes ^ hashes >> np.uint64(29) ^ column) * np.uint64(KEY_MULTIPLIER)
    _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    if not np.array_equal(words[first][inverse], words):
        _, first, inverse = np.unique(words, axis=0, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return rows[first[order]], np.argsort(order)[inverse]


def prune_subtrees(trees: Trees, preorder_splits: Array, leaf_keys: Array) -> Array:
    """Return those of `preorder_splits` below which the leaves have more than one key."""
    changes = compute_offsets(leaf_keys[1:] != leaf_keys[:-1])
    first, end = trees.shape.first_leaf[preorder_splits], trees.shape.end_leaf[preorder_splits]
    return preorder_splits[changes[end - 1] > changes[first]]
