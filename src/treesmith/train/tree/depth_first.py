"""CART growth: one thread grows a whole tree, sampling features for each node.

Most nodes of such a tree hold few rows. A single histogram is therefore filled one feature at a
time, and only its non-empty bins are scanned and cleared.
"""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_inline, compile_kernel, signed, unsigned
from treesmith.train.jit.intrinsics import add_pair, find_lowest_bit
from treesmith.train.tree import node_updates, splitting
from treesmith.train.tree.histogram import fill_default, initialize_root, pack_hessian
from treesmith.train.tree.impurity import fill_default_classes, score_classes, sum_class_weights
from treesmith.train.tree.partition import partition_rows
from treesmith.train.tree.priority_queue import pop_leaf, push_leaf
from treesmith.train.tree.splitting import GAIN_TOLERANCE, INVALID_GAIN, evaluate_node, update_best
from treesmith.train.tree.structs import (
    NONE,
    CartState,
    Context,
)


@compile_kernel
def grow_depth_first(
    context: Context, gradient: Array, hessian: Array, row_mask: Array, cart: CartState
) -> int:
    """Grow one tree and return its node count."""
    matrix, scale, params, _, worker, _ = context
    nodes, splits = worker.nodes, worker.splits
    initialize_root(context, gradient, hessian, row_mask)
    node_count, searched_count = signed(1), signed(0)
    while node_count < 2 * params.max_leaves - 1:
        for leaf in range(searched_count, node_count):
            node, split = nodes[leaf], splits[leaf]
            split.gain, split.feature = INVALID_GAIN, NONE
            rows = worker.rows[node.depth & 1][node.start : node.end]
            if node_updates.can_split(node, scale, params) and _is_impure(cart.target, rows):
                _find_node_split(context, cart, rows, node, split)
            if split.feature != NONE:
                push_leaf(worker, leaf, params.order)
        index, searched_count = pop_leaf(worker, params.order), node_count
        if index == NONE:
            break
        node_updates.add_children(nodes, index, node_count, splits[index])
        partition_rows(matrix, worker.rows, nodes, index, splits[index])
        node_count += 2
    return node_count


@compile_inline
def _is_impure(target: Array, rows: Array) -> bool:
    for row in rows:  # noqa: SIM110 (Numba has no generators without allocation)
        if target[row] != target[rows[0]]:
            return True
    return False


@compile_inline
def _find_node_split(
    context: Context, cart: CartState, rows: Array, node: np.record, split: np.record
) -> None:
    """Search `max_features` random features, and more while all are constant in the node."""
    matrix, scale, params, shared, _, scratch = context
    histogram, pairs = shared.partials[0], shared.pairs
    order, permutation = scratch.order, cart.permutation
    by_class, class_count = cart.by_class, cart.by_class.shape[1]
    if class_count:
        parent_gain = sum_class_weights(rows, pairs, node, cart) * scale.hessian
    else:
        parent_gain = evaluate_node(node, scale, params)[1]
    if len(matrix.entries):
        _accumulate_entries(context, cart, rows, signed(1))
    found_varying = False
    for draw in range(len(permutation)):
        if found_varying and (draw >= cart.max_features or len(rows) == 2):
            break  # All splits of two rows are equivalent.
        cart.seed[0] = cart.seed[0] * 6364136223846793005 + 1442695040888963407
        pick = draw + ((cart.seed[0] >> 33 & 0x7FFFFFFF) * (len(permutation) - draw) >> 31)
        feature_index, permutation[pick] = permutation[pick], permutation[draw]
        permutation[draw] = feature_index

        feature = matrix.features[feature_index]
        bins, bin_classes = histogram[feature.slot :], by_class[feature.slot :]
        if feature.column == NONE:
            fill_default(bins, feature, node.gradient, node.packed)
            if bins[feature.default, 1] != node.packed:
                fill_default_classes(bin_classes, feature, cart.class_sums[0])
            count = splitting.list_nonempty_bins(bins, feature, order)
        else:
            count = _accumulate_column(context, cart, rows, feature, bins)
        if count + (bins[feature.bins - 1, 1] != 0) > 1:
            found_varying, scan_length = True, count
            if feature.categorical:
                scan_length = splitting.sort_categories(bins, count, scale, params, scratch)
            for is_second_scan in range(2):
                if is_second_scan:
                    scan_length = splitting.reorder_bins(bins, feature, order, scan_length)
                if not scan_length:
                    break
                count = scan_length
                splitting.score_splits(bins, feature, count, node, scale, params, scratch)
                if class_count:
                    score_classes(bin_classes, count, scale, scratch, cart)
                update_best(bins, feature, feature_index, count, node.packed, scratch, split)

        # Clear this feature's bins, except the sums of sparse entries.
        order[count] = feature.bins - 1
        if feature.column == NONE:
            order[0], count = feature.default, 0
        for bin_index in order[: count + 1]:
            bins[bin_index, 0] = bins[bin_index, 1] = 0
            for label in range(class_count):
                bin_classes[bin_index, label] = 0
    if len(matrix.entries):
        _accumulate_entries(context, cart, rows, signed(-1))
    # A split with zero gain is kept, since its children may gain (as in XOR).
    split.gain = max(split.gain - parent_gain, 0.0)
    if split.gain + GAIN_TOLERANCE * abs(parent_gain) < params.min_gain:
        split.feature = NONE


@compile_inline
def _accumulate_column(
    context: Context, cart: CartState, rows: Array, feature: np.record, bins: Array
) -> int:
    """Build one feature's histogram, list its non-empty bins in `order` and return their count."""
    matrix, scale, _, shared, _, scratch = context
    column, pairs, order = matrix.by_column[feature.column], shared.pairs, scratch.order
    if cart.by_class.shape[1]:
        bin_classes = cart.by_class[feature.slot :]
        for row in rows:
            bin_classes[column[row], unsigned(cart.target[row])] += pairs[row, 1]
    if len(rows) > feature.bins:
        for row in rows:
            packed = pack_hessian(pairs[row, 1], scale.count_bits)
            add_pair(bins, column[row], pairs[row, 0], packed)
        return splitting.list_nonempty_bins(bins, feature, order)
    seen, count = cart.seen, unsigned(0)
    for row in rows:
        bin_index = column[row]
        add_pair(bins, bin_index, pairs[row, 0], pack_hessian(pairs[row, 1], scale.count_bits))
        seen[bin_index >> np.uint8(6)] |= 1 << (bin_index & 63)
    for index in range(len(seen)):
        word, seen[index] = seen[index], 0
        while word:
            order[count] = 64 * index + find_lowest_bit(word)
            count += unsigned(1)
            word &= word - 1
    return signed(count) - (bins[feature.bins - 1, 1] != 0)


@compile_inline
def _accumulate_entries(context: Context, cart: CartState, rows: Array, sign: int) -> None:
    """Add `rows` to the bins of all sparse features, or subtract them if `sign` is -1."""
    matrix, scale, _, shared, _, _ = context
    histogram, pairs = shared.partials[0], shared.pairs
    for row in rows:
        for slot in matrix.entries[matrix.entry_start[row] : matrix.entry_start[row + 1]]:
            packed = pack_hessian(pairs[row, 1], scale.count_bits)
            add_pair(histogram, slot, sign * pairs[row, 0], sign * packed)
            if cart.by_class.shape[1]:
                cart.by_class[slot, unsigned(cart.target[row])] += sign * pairs[row, 1]


@compile_kernel
def prune_tree(nodes: Array, splits: Array, alpha: float) -> None:
    """Apply cost-complexity pruning with a penalty of `alpha` per split."""
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[index]
        node.value = 0.0
        if node.left != NONE:
            net_gain = splits[index].gain - alpha + nodes[node.left].value
            node.value = max(net_gain + nodes[node.left + 1].value, 0.0)
    for node in nodes:
        if node.left != NONE and node.value == 0:
            nodes[node.left].value = nodes[node.left + 1].value = 0.0
            node.left = NONE
