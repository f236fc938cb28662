"""Converts LightGBM's trees, vectorized over all trees."""

from functools import partial

import numpy as np

from treesmith.importers.lightgbm.stored import StoredModel
from treesmith.importers.node_arrays import (
    SignalTypes,
    assign_signals,
    scatter_values,
    unpack_bitsets,
)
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

USED_FIELDS = (
    *("num_leaves", "split_feature", "split_gain", "threshold", "decision_type", "left_child"),
    *("right_child", "leaf_value", "leaf_count", "cat_boundaries", "cat_threshold", "is_linear"),
    *("leaf_const", "num_features", "leaf_features", "leaf_coeff"),
    *("set_sizes", "set_values"),  # Added by `dumps`, which lists the members of sets.
)
UNUSED_FIELDS = (
    *("num_cat", "shrinkage", "leaf_weight"),
    *("internal_value", "internal_weight", "internal_count"),
)

# Bit flags of decision_type. The next two bits hold the missing type.
CATEGORICAL, DEFAULT_LEFT = 1, 2
MISSING_NONE, MISSING_ZERO, MISSING_NAN = range(3)

NUMBER, ZERO_IS_MISSING, CATEGORY = range(3)
SIGNAL_TYPES: SignalTypes = (
    Number,
    partial(Number, missing=0.0),
    partial(Category, rounding="toward_zero"),
)


def read_trees(stored: StoredModel, tree_count: int) -> tuple[tuple[Signal, ...], Trees]:
    lists = stored.trees.select_first(tree_count)
    reject_unknown_fields(lists.names, USED_FIELDS + UNUSED_FIELDS, "a LightGBM tree")
    leaf_counts = lists.read("num_leaves", np.int64, 1)
    check_model(leaf_counts.min() > 0, f"tree {leaf_counts.argmin()} has no leaves")
    split_counts = leaf_counts - 1
    value = lists.read("leaf_value", np.float64, leaf_counts)
    threshold = lists.read("threshold", np.float64, split_counts)
    decision = lists.read("decision_type", np.int64, split_counts)
    is_set, missing_type = decision & CATEGORICAL > 0, decision >> 2
    if decision.size and not 0 <= missing_type.min() <= missing_type.max() <= MISSING_NAN:
        raise build_unsupported_error("one of this LightGBM model's decision types")

    # A tree's nodes are its splits, then its leaves.
    sizes = split_counts + leaf_counts
    is_split = np.repeat(
        np.tile([True, False], tree_count), np.column_stack([split_counts, leaf_counts]).ravel()
    )
    is_leaf, split_tree = ~is_split, compute_segment_ids(compute_offsets(split_counts))
    leaf_offset = np.repeat(split_counts, split_counts)

    def read_children(name: str) -> Array:
        child = lists.read(name, np.int64, split_counts)
        child = np.where(child < 0, leaf_offset + ~child, np.where(child < leaf_offset, child, -1))
        check_model(is_in_range(child, 2**31), f"a split's {name} is outside its tree")
        return scatter_values(is_split, child.astype(np.int32)) - is_leaf

    constant, term_counts, term_feature, coefficient = _read_linear_terms(lists, leaf_counts, value)
    signal_type = np.where(is_set, CATEGORY, missing_type == MISSING_ZERO)
    signals, signal = assign_signals(
        np.concatenate([lists.read("split_feature", np.int64, split_counts), term_feature]),
        np.concatenate([signal_type, np.full(len(term_feature), NUMBER)]),
        len(stored.feature_names),
        SIGNAL_TYPES,
    )
    signal, term_signal = np.split(signal, [len(signal_type)])
    # Without a missing type, NaN is compared as zero.
    missing_left = np.where(
        missing_type == MISSING_NONE, threshold >= 0, decision & DEFAULT_LEFT > 0
    )
    set_start = set_values = linear = None
    if is_set.any():
        set_sizes, set_values = _read_category_sets(lists, split_tree[is_set], threshold[is_set])
        set_start = compute_offsets(scatter_values(scatter_values(is_split, is_set), set_sizes))
    if constant is not None:
        term_start = compute_offsets(scatter_values(is_leaf, term_counts))
        linear = LinearLeaves(
            scatter_values(is_leaf, constant), term_start, term_signal, coefficient
        )
    # SHAP weights leaves by row count. Older versions omit the count of a single-leaf tree.
    cover = lists.read_optional("leaf_count", np.int64, leaf_counts, -1)
    cover[np.repeat(leaf_counts == 1, leaf_counts) & (cover <= 0)] = 1
    gain = lists.read_optional("split_gain", np.float64, split_counts, np.nan)
    leaf_id = expand_ranges(np.zeros(tree_count, int), leaf_counts).astype(np.int32)
    trees = Nodes(
        tree_sizes=sizes,
        tree_output=np.arange(tree_count) % stored.output_count,
        left=read_children("left_child"),
        right=read_children("right_child"),
        signal=scatter_values(is_split, signal),
        threshold=scatter_values(is_split, np.where(is_set, 0, threshold)),
        missing_left=scatter_values(is_split, missing_left & ~is_set),
        value=scatter_values(is_leaf, value),
        leaf_id=scatter_values(is_leaf, leaf_id),
        set_start=set_start,
        set_values=set_values,
        cover=None if cover.min() < 0 else scatter_values(is_leaf, cover),
        gain=None if np.isnan(gain).any() else scatter_values(is_split, gain),
        linear=linear,
    ).to_trees()
    check_model(len(trees.value) == len(value), "a tree has unreachable leaves")
    return signals, trees


def _read_category_sets(lists: TreeLists, tree: Array, threshold: Array) -> tuple[Array, Array]:
    """Return the size and members of each categorical split's set, a bitset of 32-bit words."""
    if "set_sizes" in lists.names:
        set_sizes, _ = lists.read_with_sizes("set_sizes", np.int64)
        members, _ = lists.read_with_sizes("set_values", np.int64)
        return set_sizes, members
    bounds, bound_counts = lists.read_with_sizes("cat_boundaries", np.int64)
    words, word_counts = lists.read_with_sizes("cat_threshold", np.int64)
    index = threshold.astype(np.int64)
    check_model(((index >= 0) & (index < bound_counts[tree] - 1)).all(), "a split's set is missing")
    index += compute_offsets(bound_counts)[tree]
    starts, sizes = bounds[index], bounds[index + 1] - bounds[index]
    check_model(
        ((starts >= 0) & (sizes >= 0) & (bounds[index + 1] <= word_counts[tree])).all()
        and sizes.sum() <= len(words),
        "a set is cut short",
    )
    word_indices = expand_ranges(starts + compute_offsets(word_counts)[tree], sizes)
    set_words = words[word_indices].astype("<u4")
    nonzero = np.flatnonzero(set_words)
    bits = np.flatnonzero(unpack_bitsets(set_words[nonzero]))
    members, first_bit = nonzero[bits >> 5] * 32 + (bits & 31), compute_offsets(sizes) * 32
    set_sizes = np.diff(np.searchsorted(members, first_bit))
    return set_sizes, members - np.repeat(first_bit[:-1], set_sizes)


def _read_linear_terms(
    lists: TreeLists, leaf_counts: Array, value: Array
) -> tuple[Array | None, Array, Array, Array]:
    """Return each leaf's constant and term count, and each term's feature and coefficient."""
    flags = lists.read_optional("is_linear", np.int64, np.ones_like(leaf_counts), 0)
    if not flags.any():
        return None, np.empty(0, int), np.empty(0, int), np.empty(0)
    linear_leaves, in_linear_tree = leaf_counts * (flags != 0), np.repeat(flags != 0, leaf_counts)
    constant, term_counts = value.copy(), np.zeros(len(value), np.int64)
    constant[in_linear_tree] = lists.read("leaf_const", np.float64, linear_leaves)
    term_counts[in_linear_tree] = lists.read("num_features", np.int64, linear_leaves)
    totals = np.add.reduceat(term_counts, compute_offsets(leaf_counts)[:-1])
    features = lists.read("leaf_features", np.int64, totals)
    return constant, term_counts, features, lists.read("leaf_coeff", np.float64, totals)
