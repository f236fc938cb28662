"""The passes over tree structure."""

import numpy as np

from tests.support.random_models import generate_ensemble
from treesmith.compiler.passes import prune_subtrees
from treesmith.compiler.passes.detect_oblivious import detect_oblivious
from treesmith.compiler.passes.order_nodes import compute_preorder

# Split 1 is the root, with split 0 on its left and split 2 on its right.
COMPLETE = generate_ensemble(2, trees=1, leaves=4, oblivious=True).trees


def test_preorder_is_that_of_a_recursive_traversal():
    trees = generate_ensemble(trees=5, leaves=30).trees

    def list_splits(node):
        return (
            []
            if node < 0
            else [node, *list_splits(trees.left[node]), *list_splits(trees.right[node])]
        )

    expected = [split for root in trees.root for split in list_splits(root)]
    assert np.argsort(compute_preorder(trees)).tolist() == expected


def test_a_tree_is_oblivious_if_each_depth_has_one_condition():
    assert detect_oblivious(COMPLETE, np.array([7, 3, 7])).tolist() == [True]
    assert detect_oblivious(COMPLETE, np.array([7, 7, 3])).tolist() == [False]


def test_subtrees_of_equal_leaves_are_pruned():
    for keys, expected in [([5, 5, 5, 5], []), ([5, 5, 6, 6], [1]), ([5, 5, 5, 6], [1, 2])]:
        splits = prune_subtrees.prune_subtrees(COMPLETE, np.array([1, 0, 2]), np.array(keys))
        assert splits.tolist() == expected


def test_rows_are_deduplicated_by_their_bits_even_if_hashes_collide(monkeypatch):
    rows = np.array([[1.0, 0.0], [1.0, -0.0], [1.0, 0.0], [np.nan, 2.0], [np.nan, 2.0]])
    for multiplier in (prune_subtrees.KEY_MULTIPLIER, 0):
        monkeypatch.setattr(prune_subtrees, "KEY_MULTIPLIER", multiplier)
        distinct, inverse = prune_subtrees.deduplicate_rows(rows)
        assert inverse.tolist() == [0, 1, 0, 2, 2]
        assert distinct[inverse].tobytes() == rows.tobytes()
