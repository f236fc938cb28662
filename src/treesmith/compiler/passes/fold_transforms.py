"""Replaces splits behind a transform by thresholds on the raw feature, where that is exact."""

from dataclasses import replace

import numpy as np

from treesmith.compiler.passes.quantize import (
    QuantizedSignal,
    convert_edges_to_keys,
    quantize_splits,
)
from treesmith.model.arrays import Array, select_segments
from treesmith.model.ensemble import Ensemble
from treesmith.model.signals import Number
from treesmith.model.signature import Inputs
from treesmith.model.sortable_keys import SortableKeys
from treesmith.model.trees import Trees


def fold_transforms(ensemble: Ensemble, input_type: str) -> Ensemble:
    """Return an ensemble that gives the same scores for rows of `input_type`.

    A number keeps its transform only if its bins neither ascend nor descend with the raw value.
    """
    if input_type == "float32":
        ensemble = ensemble.for_float32_input()
    trees, inputs = ensemble.trees, ensemble.inputs
    is_foldable = [isinstance(s, Number) and s.transform is not None for s in ensemble.signals]
    if inputs.zero_band or trees.linear or not any(is_foldable):
        return ensemble

    candidates = np.flatnonzero(np.array(is_foldable)[trees.signal])
    signal_indices = {signal: index for index, signal in enumerate(ensemble.signals)}
    signals = list(ensemble.signals)
    split_signal, threshold = trees.signal.copy(), trees.threshold.copy()
    missing_left, is_swapped = trees.missing_left.copy(), np.zeros(len(threshold), bool)
    for signal in quantize_splits(ensemble, candidates):
        if (folded := _find_raw_splits(signal, inputs, input_type)) is None:
            continue
        splits, raw = candidates[signal.splits], Number(signal.quantizer.feature)
        if signal_indices.setdefault(raw, len(signals)) == len(signals):
            signals.append(raw)
        split_signal[splits] = signal_indices[raw]
        threshold[splits], missing_left[splits], is_swapped[splits] = folded
    trees = replace(trees, signal=split_signal, threshold=threshold, missing_left=missing_left)
    return replace(ensemble, signals=tuple(signals), trees=_swap_children(trees, is_swapped))


def _find_raw_splits(
    signal: QuantizedSignal, inputs: Inputs, input_type: str
) -> tuple[Array, Array, Array] | None:
    """Return each split's threshold and `missing_left`, and whether their children are swapped."""
    function, keys = (
        signal.quantizer.compute_step_function(inputs),
        SortableKeys(np.dtype(input_type)),
    )
    edge_keys = convert_edges_to_keys(function.edges, inputs.precision, keys)
    is_reachable = edge_keys < np.append(edge_keys[1:], keys.highest + 1)
    edges, bins = function.edges[is_reachable], function.bins[is_reachable]
    is_descending = bool(bins[-1] < bins[0])
    # A bin above the thresholds' count is a flag for missing values, which has no order.
    is_ordered = (np.diff(-bins if is_descending else bins) >= 0).all()
    if not is_ordered or bins.max() > len(signal.quantizer.values):
        return None

    min_bin = signal.conditions.min_bin[signal.split_condition]
    missing_left = (function.nan_bin & signal.conditions.mask[signal.split_condition]) < min_bin
    if is_descending:
        left_counts = np.searchsorted(-bins, -min_bin, side="right")
    else:
        left_counts = np.searchsorted(bins, min_bin)
    # No threshold sends minus infinity right, so a split without a left side is inverted.
    is_inverted = left_counts == 0
    thresholds = np.append(np.nextafter(edges, -np.inf), np.inf)[left_counts]
    is_swapped = is_inverted ^ is_descending
    return np.where(is_inverted, np.inf, thresholds), missing_left ^ is_swapped, is_swapped


def _swap_children(trees: Trees, is_swapped: Array) -> Trees:
    """Exchange the children of some splits, and renumber the nodes from left to right."""
    if not is_swapped.any():
        return trees
    first, end = trees.shape.first_leaf, trees.shape.end_leaf
    middle = np.arange(len(first)) + trees.split_tree + 1
    # In the sequence leaf, split, leaf and so on, a swap moves each side past the other.
    left_size, right_size = 2 * (middle - first) * is_swapped, 2 * (end - middle) * is_swapped
    shift_changes = np.zeros(2 * len(trees.value), np.int64)
    np.add.at(shift_changes, 2 * first, right_size)
    np.add.at(shift_changes, 2 * middle - 1, -left_size)
    np.add.at(shift_changes, 2 * middle, -right_size)
    np.add.at(shift_changes, 2 * end - 1, left_size)
    positions = np.arange(len(shift_changes)) + np.cumsum(shift_changes)
    leaf_index = positions[::2] // 2
    split_index = positions[2 * middle - 1] // 2 - trees.split_tree
    splits, leaves = np.argsort(split_index), np.argsort(leaf_index)
    # A negative reference counts from the end.
    references = np.concatenate([split_index, ~leaf_index[::-1]])
    set_start, members = select_segments(trees.set_start, splits)
    return Trees(
        leaf_start=trees.leaf_start,
        root=references[trees.root],
        output=trees.output,
        signal=trees.signal[splits],
        threshold=trees.threshold[splits],
        missing_left=trees.missing_left[splits],
        left=references[np.where(is_swapped, trees.right, trees.left)[splits]],
        right=references[np.where(is_swapped, trees.left, trees.right)[splits]],
        set_start=set_start,
        set_values=trees.set_values[members],
        value=trees.value[leaves],
        leaf_id=trees.leaf_id[leaves],
    )
