"""Oblivious growth: all nodes of a level share one split."""

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_inline, compile_kernel, signed
from treesmith.train.jit.thread_pool import wait_at_barrier
from treesmith.train.tree import node_updates, splitting
from treesmith.train.tree.histogram import (
    compute_histogram,
    count_rows,
    get_hessian,
    initialize_root,
)
from treesmith.train.tree.partition import is_sent_left, partition_rows
from treesmith.train.tree.splitting import GAIN_TOLERANCE, evaluate_node, update_best
from treesmith.train.tree.structs import NONE, Context, GradientScale, TreeParams


@compile_kernel
def grow_oblivious(
    context: Context, gradient: Array, hessian: Array, row_mask: Array, search_params: TreeParams
) -> int:
    """Grow one tree like `grow_best_first`, selecting its splits under `search_params`.

    `worker.histograms` holds a whole level, followed by a copy of the root's histogram.
    """
    matrix, scale, params, shared, worker, _ = context
    nodes, splits, histograms = worker.nodes, worker.splits, worker.histograms
    if not initialize_root(context, gradient, hessian, row_mask):
        return 0
    nodes[0].value = evaluate_node(nodes[0], scale, params)[0]
    node_count = signed(1)
    for depth in range(params.max_depth):
        first = node_count >> 1
        for child in range(first, node_count):
            smaller = signed(0)
            if depth:
                parent = (child - 1) >> 1
                smaller = node_updates.assign_histograms(nodes, parent, len(histograms), scale)
            index = node_updates.get_sibling(smaller) if depth and not child & 1 else smaller
            if not compute_histogram(context, index, smaller):
                return 0
            if index == smaller and not wait_at_barrier(shared.barrier):
                return 0
        if depth == 0:
            for slot in range(histograms.shape[1]):
                histograms[-1, slot, 0] = histograms[0, slot, 0]
                histograms[-1, slot, 1] = histograms[0, slot, 1]

        _find_level_split(context, nodes[first:node_count], search_params)
        if not wait_at_barrier(shared.barrier):
            return 0
        candidates = shared.candidates[node_updates.find_best_worker(shared.candidates, signed(0))]
        if candidates[0].feature == NONE:
            break
        gain = 0.0
        for leaf in range(node_count - first):
            index = first + leaf
            splits[index] = candidates[leaf]
            node_updates.add_children(nodes, index, 2 * index + 1, splits[index])
            partition_rows(matrix, worker.rows, nodes, index, splits[index])
            direction = matrix.features[splits[index].feature].monotone
            splits[index].gain = _finalize_split(nodes, index, direction, scale, params)
            gain += splits[index].gain
        if params.min_gain and gain <= params.min_gain:
            for index in range(first, node_count):
                nodes[index].left = NONE
            break
        node_count = 2 * node_count + 1
    return node_count


@compile_inline
def _find_level_split(context: Context, leaves: Array, params: TreeParams) -> None:
    """Find this worker's best split of a level, and its left-side sums for each leaf."""
    matrix, scale, _, shared, worker, scratch = context
    features = matrix.features
    candidates, first_bin = shared.candidates[worker.rank], features[worker.first_feature].offset
    best, totals, gains = candidates[0], scratch.totals, scratch.gains
    best.gain, best.feature = 0.0, NONE
    for feature_index in range(worker.first_feature, worker.end_feature):
        if not shared.feature_mask[feature_index]:
            continue
        feature = features[feature_index]
        root = worker.histograms[-1][feature.offset - first_bin :]
        count = splitting.list_nonempty_bins(root, feature, scratch.order)
        if feature.categorical:
            count = splitting.sort_categories(root, count, scale, params, scratch)
        for is_second_scan in range(2):
            if is_second_scan:
                count = splitting.reorder_bins(root, feature, scratch.order, count)
            if not count:
                break
            for index in range(count):
                totals[index] = 0.0
            for leaf in leaves:
                if node_updates.can_split(leaf, scale, params):
                    bins = worker.histograms[leaf.histogram][feature.offset - first_bin :]
                    splitting.score_splits(bins, feature, count, leaf, scale, params, scratch)
                    parent_gain = evaluate_node(leaf, scale, params)[1] * (1 + GAIN_TOLERANCE)
                    for index in range(count):
                        totals[index] += max(gains[index] - parent_gain, 0.0)
            splitting.score_splits(root, feature, count, worker.nodes[0], scale, params, scratch)
            for index in range(count):
                gains[index] = totals[index]
            update_best(root, feature, feature_index, count, worker.nodes[0].packed, scratch, best)
    if best.feature == NONE:
        return
    feature = features[best.feature]
    for index in range(len(leaves)):
        candidates[index] = best
        split = candidates[index]
        bins = worker.histograms[leaves[index].histogram][feature.offset - first_bin :]
        split.gradient = split.packed = 0
        for bin_index in range(feature.bins):
            if is_sent_left(feature, split, bin_index):
                split.gradient += bins[bin_index, 0]
                split.packed += bins[bin_index, 1]


@compile_inline
def _finalize_split(
    nodes: Array, index: int, direction: int, scale: GradientScale, params: TreeParams
) -> float:
    """Set the children's values and return the gain.

    If the split violates `params` in this node, both children inherit the node's value.
    """
    node = nodes[index]
    left, right = nodes[node.left], nodes[node.left + 1]
    gain = node_updates.evaluate_children(nodes, node.left, scale, params)
    gain -= evaluate_node(node, scale, params)[1]
    if (
        min(count_rows(left.packed, scale), count_rows(right.packed, scale)) < params.min_rows
        or get_hessian(min(left.packed, right.packed), scale) < params.min_hessian
        or (right.value - left.value) * direction < 0
    ):
        left.value, right.value, gain = node.value, node.value, 0.0
    node_updates.set_child_bounds(nodes, node.left, direction)
    return max(gain, 0.0)
