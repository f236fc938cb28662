"""Converts the `tree_` of every estimator except HistGradientBoosting."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from treesmith.errors import ModelError
from treesmith.importers.node_arrays import unpack_bitsets
from treesmith.importers.sklearn.columns import Columns
from treesmith.model.arrays import Array, compute_offsets, floor_to_float32
from treesmith.model.nodes import Nodes
from treesmith.model.signals import Signal
from treesmith.model.signature import Inputs
from treesmith.model.sortable_keys import find_last_float
from treesmith.model.trees import Trees

NUMERIC_SPLIT, BITSET_SPLIT, HASHED_SPLIT = range(3)


@dataclass(frozen=True)
class Member:
    """One fitted tree of an ensemble."""

    estimator: Any
    value: Array
    """(nodes, leaf vector size): each node's value as a leaf."""
    columns: Array | None = None
    """The ensemble's index of each of the tree's columns, if it was fitted on a subset."""
    output: int = 0


def read_trees(
    model: Any, members: Sequence[Member], accepts_missing: bool
) -> tuple[Inputs, tuple[Signal, ...], Trees]:
    columns = Columns(model)
    conditions = [_read_conditions(model, member, columns) for member in members]
    signal, set_sizes, set_values = zip(*conditions, strict=True)
    tables = [member.estimator.tree_ for member in members]

    def concatenate_field(name: str) -> Array:
        return np.concatenate([getattr(table, name) for table in tables])

    trees = Nodes(
        tree_sizes=np.array([table.node_count for table in tables]),
        tree_output=np.array([member.output for member in members]),
        left=concatenate_field("children_left"),
        right=concatenate_field("children_right"),
        signal=np.concatenate(signal),
        threshold=floor_to_float32(
            np.nan_to_num(concatenate_field("threshold"), False, 0, np.inf, -np.inf)
        ),
        missing_left=concatenate_field("missing_go_to_left"),
        value=np.concatenate([member.value for member in members]),
        set_start=compute_offsets(np.concatenate(set_sizes)),
        set_values=np.concatenate(set_values),
        cover=concatenate_field("weighted_n_node_samples"),
        gain=np.concatenate([_compute_gains(table) for table in tables]),
    ).to_trees()
    if not columns.has_numeric_categories:
        return columns.make_inputs("float32", accepts_missing), columns.signals, trees
    # Categories are looked up before the cast to float32, so fold that cast into the thresholds.
    thresholds, inverse = np.unique(trees.threshold, return_inverse=True)
    widened = find_last_float(
        lambda values: values.astype(np.float32) <= thresholds, len(thresholds), "float64"
    )
    trees = replace(trees, threshold=widened[inverse])
    return columns.make_inputs("float64", accepts_missing), columns.signals, trees


def _compute_gains(table: Any) -> Array:
    loss = table.impurity * table.weighted_n_node_samples
    return loss - loss[table.children_left] - loss[table.children_right]


def _read_conditions(model: Any, member: Member, columns: Columns) -> tuple[Array, Array, Array]:
    """Return each node's signal and set size, and the concatenated sets."""
    estimator, table = member.estimator, member.estimator.tree_
    features = np.arange(len(columns)) if member.columns is None else np.asarray(member.columns)
    signal = features[np.maximum(table.feature, 0)]
    sizes = np.zeros(table.node_count, np.int32)
    if getattr(estimator, "is_categorical_", None) is None:
        return signal, sizes, np.empty(0)

    encoder = estimator._categorical_encoder or model._categorical_encoder
    nodes, values = [], []
    categorical = np.flatnonzero(estimator.is_categorical_)
    for feature, categories in zip(categorical, encoder.categories_, strict=True):
        splits = np.flatnonzero(table.feature == feature)
        signal[splits], numbers = columns.add_category(int(features[feature]), categories)
        split, code = np.nonzero(_find_left_codes(table, splits, len(numbers)))
        nodes.append(splits[split])
        values.append(numbers[code])
    node = np.concatenate(nodes)
    sizes = np.bincount(node, minlength=table.node_count)
    return signal, sizes, np.concatenate(values)[np.argsort(node, kind="stable")]


def _find_left_codes(table: Any, splits: Array, code_count: int) -> Array:
    """Return a (splits, codes) mask of what goes left. A random splitter stores a hash seed."""
    words, kinds = table._left_cat_bitset[splits], table.split_kind[splits]
    if (kinds == BITSET_SPLIT).all():
        return unpack_bitsets(words)[:, :code_count]
    if not (kinds == HASHED_SPLIT).all():
        raise ModelError(
            f"a tree has the unknown split kind {kinds.max()}; fit with scikit-learn 1.10"
        )
    mixed = words[:, :1] ^ np.arange(code_count, dtype=np.uint32)
    for shift, multiplier in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        mixed = (mixed ^ mixed >> shift) * np.uint32(multiplier)
    return (mixed ^ mixed >> 16) & 1
