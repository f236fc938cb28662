"""Converts trees over bin indices to an Ensemble's trees over feature values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from treesmith.model.arrays import Array, compute_offsets, expand_ranges
from treesmith.model.nodes import Nodes
from treesmith.model.signals import Signal
from treesmith.model.trees import LinearLeaves, Trees
from treesmith.train.binning.binner import BinnedTable
from treesmith.train.binning.mappers import CategoryMapper, NumberMapper
from treesmith.train.tree.grower import GrownTree
from treesmith.train.tree.structs import MAX_BINS, NONE


@dataclass(frozen=True)
class Tree:
    """A finished tree, with one entry per node. `feature` indexes the binned features."""

    left: Array
    feature: Array
    bin_threshold: Array
    missing_left: Array
    gain: Array
    bitset: Array
    """The bitsets of the unordered categorical splits only."""
    value: Array
    cover: Array
    output: int = 0
    linear: LinearLeaves | None = None

    @classmethod
    def from_grown(cls, grown: GrownTree, binned: BinnedTable, value: Array, cover: Array) -> Self:
        left, splits = grown.nodes["left"].astype(np.int32), grown.splits
        feature = np.where(left == NONE, NONE, splits["feature"]).astype(np.int32)
        is_set_split = (left != NONE) & (binned.matrix.features["categorical"][feature] != 0)
        bin_threshold = splits["bin_threshold"].astype(np.uint8)
        missing_left = splits["missing_left"] != 0
        gain, bitset = splits["gain"].copy(), splits["bitset"][is_set_split]
        return cls(left, feature, bin_threshold, missing_left, gain, bitset, value, cover)


def assemble_trees(trees: Sequence[Tree], binned: BinnedTable) -> tuple[tuple[Signal, ...], Trees]:
    def concatenate_field(field: str) -> Array:
        return np.concatenate([getattr(tree, field) for tree in trees])

    left, feature = concatenate_field("left"), concatenate_field("feature")
    thresholds, missing_left = concatenate_field("bin_threshold"), concatenate_field("missing_left")
    used = np.flatnonzero(np.bincount(feature[left != NONE], minlength=1)).tolist() or [0]
    signals = {binned.mappers[index].signal: None for index in used}
    signal_indices = {signal: index for index, signal in enumerate(signals)}
    signal_map = np.zeros(len(binned.mappers), np.int32)
    signal_map[used] = [signal_indices[binned.mappers[index].signal] for index in used]

    offsets = binned.matrix.features["offset"]
    edges = np.zeros(offsets[-1] + MAX_BINS)
    for index in used:
        if isinstance(mapper := binned.mappers[index], NumberMapper):
            edges[offsets[index] :][: len(mapper.edges)] = mapper.edges
    is_number = np.array([isinstance(mapper, NumberMapper) for mapper in binned.mappers])

    set_start = set_values = None
    if not is_number[used].all():
        bitset = concatenate_field("bitset")
        set_start, set_values = _build_sets(binned, feature, thresholds, bitset, missing_left)
    sizes = np.array([len(tree.left) for tree in trees])
    leaves_before = np.cumsum(left == NONE, dtype=np.int32) - (left == NONE)
    nodes = Nodes(
        tree_sizes=sizes,
        tree_output=np.array([tree.output for tree in trees]),
        left=left,
        right=left + 1,
        signal=signal_map[feature],
        threshold=edges[offsets[feature] + thresholds * is_number[feature]],
        missing_left=missing_left,
        value=concatenate_field("value"),
        leaf_id=leaves_before - np.repeat(leaves_before[compute_offsets(sizes)[:-1]], sizes),
        set_start=set_start,
        set_values=set_values,
        cover=concatenate_field("cover"),
        gain=concatenate_field("gain"),
        linear=join_linear([tree.linear for tree in trees if tree.linear], signal_map),
    )
    return tuple(signals), nodes.to_trees()


def join_linear(parts: Sequence[LinearLeaves], signal_map: Array) -> LinearLeaves | None:
    if not parts:
        return None
    return LinearLeaves(
        np.concatenate([part.constant for part in parts]),
        compute_offsets(np.concatenate([np.diff(part.term_start) for part in parts])),
        signal_map[np.concatenate([part.signal for part in parts])],
        np.concatenate([part.coefficient for part in parts]),
    )


def _build_sets(
    binned: BinnedTable, feature: Array, thresholds: Array, bitset: Array, missing_left: Array
) -> tuple[Array, Array]:
    """Return the category set of each node as (offsets, codes), and update `missing_left`."""
    unordered = (feature != NONE) & (binned.matrix.features["categorical"][feature] != 0)
    bitset_row = np.cumsum(unordered) - 1
    sizes, parts = np.zeros(len(feature), np.int64), []
    for feature_index, mapper in enumerate(binned.mappers):
        if not isinstance(mapper, CategoryMapper):
            continue
        nodes = np.flatnonzero(feature == feature_index)
        if mapper.ordered:
            sent_left = mapper.bins <= thresholds[nodes, None]
        else:
            bits = bitset[bitset_row[nodes]].astype("<i8").view(np.uint8)
            sent_left = np.unpackbits(bits, axis=1, count=len(mapper), bitorder="little").view(bool)
        missing_left[nodes] = sent_left[:, -1]
        sizes[nodes] = sent_left[:, :-1].sum(axis=1)
        codes = np.broadcast_to(mapper.codes, (len(nodes), len(mapper.codes)))
        parts.append((nodes, codes[sent_left[:, :-1]]))
    starts = compute_offsets(sizes)
    values = np.empty(starts[-1])
    for nodes, codes in parts:
        values[expand_ranges(starts[nodes], sizes[nodes])] = codes
    return starts, values
