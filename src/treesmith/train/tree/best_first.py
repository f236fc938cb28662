"""Leaf-wise and depth-wise growth: a priority queue selects the next leaf to split."""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_inline, compile_kernel, signed
from treesmith.train.jit.thread_pool import wait_at_barrier
from treesmith.train.tree import node_updates, splitting
from treesmith.train.tree.histogram import compute_histogram, initialize_root
from treesmith.train.tree.partition import partition_rows
from treesmith.train.tree.priority_queue import pop_leaf, push_leaf
from treesmith.train.tree.splitting import GAIN_TOLERANCE, INVALID_GAIN, evaluate_node, update_best
from treesmith.train.tree.structs import NONE, Context


@compile_kernel
def grow_best_first(context: Context, gradient: Array, hessian: Array, row_mask: Array) -> int:
    """Grow one tree and return its node count, or 0 if aborted. All workers call this together."""
    matrix, scale, params, shared, worker, _ = context
    nodes, splits, features = worker.nodes, worker.splits, matrix.features
    if not initialize_root(context, gradient, hessian, row_mask):
        return 0
    nodes[0].value = evaluate_node(nodes[0], scale, params)[0]
    first_bin = features[worker.first_feature].offset
    node_count, smaller = signed(1), signed(0)
    while node_count < 2 * params.max_leaves - 1:
        new_leaf_count = min(node_count, 2)
        larger = node_updates.get_sibling(smaller) if smaller else smaller
        if node_updates.can_split(nodes[larger], scale, params):
            for side in range(new_leaf_count):
                index = larger if side else smaller
                if not compute_histogram(context, index, smaller):
                    return 0
                node, candidate = nodes[index], shared.candidates[worker.rank, side]
                candidate.gain, candidate.feature = INVALID_GAIN, NONE
                if not node_updates.can_split(node, scale, params):
                    continue
                for feature_index in range(worker.first_feature, worker.end_feature):
                    if shared.feature_mask[feature_index]:
                        offset = features[feature_index].offset - first_bin
                        bins = worker.histograms[node.histogram][offset:]
                        _find_feature_split(context, bins, feature_index, node, candidate)
            if not wait_at_barrier(shared.barrier):
                return 0
            for side in range(new_leaf_count):
                index = larger if side else smaller
                rank = node_updates.find_best_worker(shared.candidates, side)
                splits[index] = shared.candidates[rank, side]
                parent_gain = evaluate_node(nodes[index], scale, params)[1]
                splits[index].gain -= parent_gain
                if splits[index].gain > params.min_gain + GAIN_TOLERANCE * abs(parent_gain):
                    push_leaf(worker, index, params.order)

        index = pop_leaf(worker, params.order)
        if index == NONE:
            break
        node_updates.add_children(nodes, index, node_count, splits[index])
        partition_rows(matrix, worker.rows, nodes, index, splits[index])
        node_updates.evaluate_children(nodes, node_count, scale, params)
        node_updates.set_child_bounds(nodes, node_count, features[splits[index].feature].monotone)
        smaller = node_updates.assign_histograms(nodes, index, len(worker.histograms), scale)
        node_count += 2
    return node_count


@compile_inline
def _find_feature_split(
    context: Context, bins: Array, feature_index: int, node: np.record, split: np.record
) -> None:
    """Replace `split` with this feature's best split of `node` if that has a higher gain."""
    matrix, scale, params, _, _, scratch = context
    feature = matrix.features[feature_index]
    if feature.default != NONE and not splitting.can_fill_leaf(bins, feature, node, scale, params):
        return
    count = splitting.list_nonempty_bins(bins, feature, scratch.order)
    if feature.categorical:
        count = splitting.sort_categories(bins, count, scale, params, scratch)
    for is_second_scan in range(2):
        if is_second_scan:
            count = splitting.reorder_bins(bins, feature, scratch.order, count)
        splitting.score_splits(bins, feature, count, node, scale, params, scratch)
        update_best(bins, feature, feature_index, count, node.packed, scratch, split)
