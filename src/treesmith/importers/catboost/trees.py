"""Converts CatBoost's symmetric and non-symmetric trees.

A true condition goes right in CatBoost, but a member of a set goes left in an Ensemble, so the
children of one-hot splits are swapped.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from treesmith.importers.catboost.features import Conditions
from treesmith.importers.catboost.stored import Steps, StoredTrees
from treesmith.model.arrays import (
    Array,
    check_indices,
    check_model,
    compute_offsets,
    compute_segment_ids,
)
from treesmith.model.nodes import Nodes
from treesmith.model.trees import Trees

MAX_DEPTH = 30


def read_trees(stored: StoredTrees, conditions: Conditions, count: int) -> Trees:
    """Convert the first `count` trees."""
    is_valid = stored.sizes.min() >= 0 and stored.sizes.sum() == len(stored.conditions)
    check_model(is_valid, f"its tree sizes do not add up to {len(stored.conditions)} splits")
    if stored.steps is None:
        return _convert_symmetric(stored, conditions, count)
    return _convert_non_symmetric(stored, stored.steps, conditions, count)


def _convert_symmetric(stored: StoredTrees, conditions: Conditions, count: int) -> Trees:
    """Build complete trees with the last condition at the root, to keep CatBoost's leaf order."""
    is_valid = stored.sizes.max() <= MAX_DEPTH and (1 << stored.sizes).sum() == len(stored.values)
    check_model(is_valid, f"its {len(stored.values)} leaves do not match its depths")
    check_indices(stored.conditions, len(conditions.signal), "split", "condition")
    depths = stored.sizes[:count].astype(np.int32)
    leaves, level_start = 1 << depths, compute_offsets(depths)
    leaf_start = compute_offsets(leaves)
    split_start = leaf_start - np.arange(count + 1)
    levels = stored.conditions[: level_start[-1]]

    # Consecutive trees of equal depth are the rows of one matrix.
    bounds = np.flatnonzero(np.diff(depths, prepend=-1, append=-1)).tolist()
    shapes = {depth: _FullTree(depth) for depth in np.unique(depths).tolist()}
    runs = [(first, end, shapes[depths[first]]) for first, end in pairwise(bounds)]

    def get_rows(array: Array, starts: Array, first: int, end: int) -> Array:
        return array[starts[first] : starts[end]].reshape(end - first, -1)

    def select_splits(by_condition: Array) -> Array:
        by_level = by_condition.take(levels)
        by_split = np.empty(split_start[-1], by_condition.dtype)
        for first, end, shape in runs:
            output = get_rows(by_split, split_start, first, end)
            get_rows(by_level, level_start, first, end).take(shape.bit, 1, output, mode="clip")
        return by_split

    left, right = np.empty((2, split_start[-1]), np.int32)
    leaf_id = np.empty(leaf_start[-1], np.int32)
    for first, end, shape in runs:
        split = split_start[first:end, None].astype(np.int32)
        leaf = leaf_start[first:end, None].astype(np.int32)
        for children, child in ((left, shape.left), (right, shape.right)):
            output = get_rows(children, split_start, first, end)
            np.add(child, split, out=output)
            np.subtract(child[::2], leaf, out=output[:, ::2])
        get_rows(leaf_id, leaf_start, first, end)[:] = shape.leaves

    leaf_rows: Array | slice = slice(leaf_start[-1])
    if (swapped := np.flatnonzero(conditions.equals[levels])).size:
        tree, flips = compute_segment_ids(level_start)[swapped], np.zeros(count, np.int32)
        np.add.at(flips, tree, 1 << (swapped - level_start[tree]))
        leaf_id ^= flips.repeat(leaves)
        leaf_rows = leaf_id + leaf_start[:-1].repeat(leaves)
    return Trees(
        leaf_start=leaf_start,
        root=np.where(depths > 0, split_start[:-1] + leaves // 2 - 1, ~leaf_start[:-1]),
        output=np.zeros(count),
        left=left,
        right=right,
        value=stored.values[leaf_rows],
        leaf_id=leaf_id,
        cover=stored.weights[leaf_rows] if len(stored.weights) == len(stored.values) else None,
        **_make_split_fields(conditions, select_splits),
    )


class _FullTree:
    """A complete tree: each split's children, and the bit of the leaf index that it decides."""

    def __init__(self, depth: int) -> None:
        self.leaves = np.arange(2**depth, dtype=np.int32)
        split = self.leaves[:-1]
        below = (split + 1) & ~split
        self.bit = np.bitwise_count(below - 1).astype(np.intp)
        self.left = np.where(below > 1, split - below // 2, ~split)
        self.right = np.where(below > 1, split + below // 2, ~(split + 1))


def _convert_non_symmetric(
    stored: StoredTrees, steps: Steps, conditions: Conditions, count: int
) -> Trees:
    """Map node `i`, which may be both a split and a leaf, to the split `2i` and the leaf `2i+1`."""
    lengths = {len(steps.child_offsets), len(steps.leaf), len(stored.conditions)}
    check_model(len(lengths) == 1, f"its node tables have the lengths {sorted(lengths)}")
    sizes = stored.sizes[:count]
    check_model(sizes.min() > 0, f"tree {sizes.argmin()} has no nodes")
    start = compute_offsets(sizes)
    tree = compute_segment_ids(start)
    child_offsets, leaf = steps.child_offsets[: len(tree)].astype(np.int32), steps.leaf[: len(tree)]
    splits = np.flatnonzero(child_offsets[:, 0] | child_offsets[:, 1])
    has_leaf = (child_offsets[:, 0] == 0) | (child_offsets[:, 1] == 0)
    condition = stored.conditions[splits]
    check_indices(condition, len(conditions.signal), "split", "condition")
    check_indices(leaf[has_leaf], len(stored.values), "leaf", "value index")

    node = (splits - start[tree[splits]])[:, None]
    sides = np.where(child_offsets[splits] > 0, 2 * (node + child_offsets[splits]), 2 * node + 1)
    children = np.full((2 * len(tree), 2), -1, np.int32)
    children[2 * splits] = np.where(conditions.equals[condition, None], sides[:, ::-1], sides)
    first_leaf = np.minimum.reduceat(np.where(has_leaf, leaf, len(stored.values)), start[:-1])
    leaf_rows = np.where(has_leaf, leaf, 0).repeat(2)

    def select_splits(by_condition: Array) -> Array:
        by_node = np.zeros(len(children), by_condition.dtype)
        by_node[2 * splits] = by_condition.take(condition)
        return by_node

    return Nodes(
        tree_sizes=2 * sizes,
        tree_output=np.zeros(count),
        left=children[:, 0],
        right=children[:, 1],
        value=stored.values[leaf_rows],
        leaf_id=leaf_rows - first_leaf.repeat(2 * sizes),
        cover=stored.weights[leaf_rows] if len(stored.weights) == len(stored.values) else None,
        **_make_split_fields(conditions, select_splits),
    ).to_trees()


def _make_split_fields(
    conditions: Conditions, select_splits: Callable[[Array], Array]
) -> dict[str, Any]:
    """Return the split fields of Trees. `select_splits` maps per-condition values to splits."""
    threshold = select_splits(conditions.value)
    set_start, set_values = np.zeros(len(threshold) + 1, np.int64), np.empty(0)
    if conditions.equals.any():
        equals = select_splits(conditions.equals)
        set_start, set_values = compute_offsets(equals), threshold[equals]
    return {
        "signal": select_splits(conditions.signal),
        "threshold": threshold,
        "missing_left": select_splits(~conditions.missing_passes & ~conditions.equals),
        "set_start": set_start,
        "set_values": set_values,
    }
