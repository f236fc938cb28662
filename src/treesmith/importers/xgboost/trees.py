"""Converts XGBoost's trees, vectorized over all trees."""

from functools import partial
from typing import NamedTuple

import numpy as np

from treesmith.importers.node_arrays import SignalTypes, assign_signals
from treesmith.importers.tree_lists import TreeLists
from treesmith.importers.validation import build_unsupported_error, reject_unknown_fields
from treesmith.model.arrays import (
    Array,
    check_model,
    compute_offsets,
    compute_segment_ids,
    expand_ranges,
    is_in_range,
)
from treesmith.model.nodes import Nodes
from treesmith.model.signals import Category, Number, Signal
from treesmith.model.trees import LinearLeaves, Trees

TREE_FIELDS = (
    *("id", "tree_param", "parents", "left_children", "right_children", "default_left"),
    *("split_indices", "split_conditions", "split_type", "base_weights", "leaf_weights"),
    *("categories", "categories_nodes", "categories_segments", "categories_sizes"),
    *("loss_changes", "sum_hessian", "leaf_child_counts"),
    "id_in_dump",  # Added by `dumps`, whose node ids have gaps.
)
PRUNED_FEATURE = 2**31 - 1
"""The feature index of a node that pruning deleted."""


class Forest(NamedTuple):
    signals: tuple[Signal, ...]
    trees: Trees


def read_trees(
    lists: TreeLists,
    tree_output: Array,
    feature_count: int,
    leaf_size: int,
    missing: float | None,
    weights: Array | None = None,
) -> Forest:
    """Convert the trees. `leaf_size` is the leaf vector size, and `weights` are dart's."""
    reject_unknown_fields(lists.names, TREE_FIELDS, "an XGBoost tree")
    left, sizes = lists.read_with_sizes("left_children", np.int32)
    check_model(sizes.all(), f"tree {sizes.argmin()} has no nodes")
    right = lists.read("right_children", np.int32, sizes)
    feature = lists.read("split_indices", np.int32, sizes)
    condition = lists.read("split_conditions", np.float32, sizes)
    default_left = lists.read("default_left", np.bool_, sizes) != 0
    split_type = lists.read_optional("split_type", np.uint8, sizes, 0)
    check_model(left.min(initial=0) >= -1, "a split's child is outside its tree")
    is_split = (left >= 0) & (feature != PRUNED_FEATURE)
    if not is_in_range(split_type, 2):
        raise build_unsupported_error(f"XGBoost's split type {split_type.max()}")
    is_set = is_split & (split_type == 1)

    number = partial(Number, missing=missing)
    types: SignalTypes = number, partial(Category, rounding="down", missing=missing)
    splits, signal = np.flatnonzero(is_split), np.full(len(left), -1, np.int32)
    signals, signal[splits] = assign_signals(feature[splits], is_set[splits], feature_count, types)
    # `x < t` equals `x <= the float before t`. Two conditions need their children swapped:
    # members of XGBoost's sets go right, and no value is less than -inf.
    never_left = ~(condition > -np.inf)
    threshold = np.nextafter(condition, np.float32(-np.inf))
    threshold[never_left], threshold[is_set] = np.inf, 0
    is_swapped = is_split & (is_set | never_left)
    swapped_nodes = np.flatnonzero(is_swapped)
    left[swapped_nodes], right[swapped_nodes] = right[swapped_nodes], left[swapped_nodes]
    check_model((left[swapped_nodes] >= 0).all(), "a split's child is outside its tree")

    value = condition if leaf_size == 1 else _read_vectors(lists, sizes, left, right, leaf_size)
    if weights is not None:
        value = (value.T * np.repeat(weights, sizes)).T
    set_start, set_values = _read_sets(lists, sizes, is_set) if is_set.any() else (None, None)
    cover = lists.read_optional("sum_hessian", np.float32, sizes, np.nan)
    gain = lists.read_optional("loss_changes", np.float32, sizes, np.nan)
    nodes = Nodes(
        tree_sizes=sizes,
        tree_output=tree_output,
        left=left,
        right=right,
        signal=signal,
        threshold=threshold,
        missing_left=default_left ^ is_swapped,
        value=value,
        leaf_id=lists.read("id_in_dump", np.int32, sizes) if "id_in_dump" in lists.names else None,
        set_start=set_start,
        set_values=set_values,
        cover=None if np.isnan(cover).any() else cover,
        gain=None if np.isnan(gain).any() else gain,
    )
    return Forest(signals, nodes.to_trees())


def _read_vectors(
    lists: TreeLists, sizes: Array, left: Array, right: Array, leaf_size: int
) -> Array:
    if "leaf_weights" not in lists.names:
        return lists.read("base_weights", np.float32, sizes * leaf_size).reshape(-1, leaf_size)
    # From version 3.2, a leaf's right child is its row index in `leaf_weights`.
    table, table_sizes = lists.read_with_sizes("leaf_weights", np.float32)
    rows, tree = table_sizes // leaf_size, compute_segment_ids(compute_offsets(sizes))
    row = np.where(left < 0, right, 0)
    is_valid = (rows * leaf_size == table_sizes).all() and ((row >= 0) & (row < rows[tree])).all()
    check_model(is_valid, "a leaf's row is outside its tree's leaf_weights")
    return table.reshape(-1, leaf_size)[compute_offsets(rows)[tree] + row]


def _read_sets(lists: TreeLists, sizes: Array, is_set: Array) -> tuple[Array, Array]:
    """Return the offset array of the nodes' category sets, and their members."""
    node, counts = lists.read_with_sizes("categories_nodes", np.int64)
    starts = lists.read("categories_segments", np.int64, counts)
    lengths = lists.read("categories_sizes", np.int64, counts)
    members, totals = lists.read_with_sizes("categories", np.int64)
    tree = compute_segment_ids(compute_offsets(counts))
    check_model(
        ((node >= 0) & (node < sizes[tree])).all()
        and ((starts >= 0) & (lengths >= 0) & (lengths <= totals[tree] - starts)).all()
        and lengths.sum() <= len(members)
        and members.min(initial=0) >= 0,
        "a split's set is outside its tree",
    )
    node, starts = node + compute_offsets(sizes)[tree], starts + compute_offsets(totals)[tree]
    is_used = is_set[node]
    node, starts, lengths = node[is_used], starts[is_used], lengths[is_used]
    check_model(np.array_equal(node, np.flatnonzero(is_set)), "a split's set is missing")
    set_sizes = np.zeros(len(is_set), np.int64)
    set_sizes[node] = lengths
    return compute_offsets(set_sizes), members[expand_ranges(starts, lengths)]


def convert_linear_weights(
    weights: Array, feature_count: int, output_count: int, missing: float | None
) -> Forest:
    """Express gblinear as single-leaf trees, in summation order: the biases, then each weight."""
    expected = (feature_count + 1) * output_count
    check_model(len(weights) == expected, f"it has {len(weights)} weights, expected {expected}")
    count, term_count = len(weights), feature_count * output_count
    biases = np.concatenate([weights[term_count:], np.zeros(term_count)])
    no_child, unused = np.full(count, -1), np.zeros(count, np.int32)
    nodes = Nodes(
        tree_sizes=np.ones(count, np.int64),
        tree_output=np.arange(count) % output_count,
        left=no_child,
        right=no_child,
        signal=unused,
        threshold=unused,
        missing_left=unused,
        value=biases,
        linear=LinearLeaves(
            constant=biases,
            term_start=compute_offsets(np.arange(count) >= output_count),
            signal=np.arange(term_count) // output_count,
            coefficient=weights[:term_count],
        ),
    )
    signals = tuple(Number(index, missing) for index in range(feature_count))
    return Forest(signals, nodes.to_trees())
