"""Histograms: per-bin sums of quantized gradients and hessians."""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_inline, compile_kernel, signed, unsigned
from treesmith.train.jit.intrinsics import add_pair, prefetch_line
from treesmith.train.jit.thread_pool import wait_at_barrier
from treesmith.train.tree import structs
from treesmith.train.tree.structs import NONE, BinnedMatrix, Context, GradientScale

_PREFETCH_DISTANCE = 24
_WORDS_PER_PASS = 8  # Wide tables take several passes, so that the active bins stay in cache.


@compile_inline
def quantize_pairs(gradient: Array, hessian: Array, scale: GradientScale, pairs: Array) -> None:
    gradient_scale, hessian_scale = 1 / scale.gradient, 1 / scale.hessian
    for row in range(len(gradient)):
        pairs[row, 0] = np.int32(np.rint(gradient[row] * gradient_scale))
        pairs[row, 1] = np.int32(np.ceil(hessian[row] * hessian_scale))


quantize_pairs_kernel = compile_kernel(quantize_pairs.py_func)


@compile_inline
def pack_hessian(hessian: int, count_bits: int) -> int:
    """Return the packed hessian and count of one row."""
    return (hessian << count_bits) + 1


@compile_inline
def count_rows(packed: int, scale: GradientScale) -> int:
    return packed & ((1 << scale.count_bits) - 1)


@compile_inline
def get_hessian(packed: int, scale: GradientScale) -> float:
    return (packed >> scale.count_bits) * scale.hessian


@compile_inline
def initialize_root(context: Context, gradient: Array, hessian: Array, row_mask: Array) -> bool:
    """Initialize the root with the rows in `row_mask`, or with all rows if it is empty."""
    _, scale, params, shared, worker, _ = context
    rows, pairs = worker.rows[0], shared.pairs
    first, end = worker.first_row, worker.first_row + len(rows)
    local_pairs = pairs[first:end]
    quantize_pairs(gradient[first:end], hessian[first:end], scale, local_pairs)
    count = total = packed = 0
    if len(row_mask):
        row_mask = row_mask[first:end]
        for index in range(len(rows)):
            is_sampled = signed(row_mask[index])
            rows[count] = first + index
            count += is_sampled
            total += local_pairs[index, 0] * is_sampled
            packed += pack_hessian(local_pairs[index, 1], scale.count_bits) * is_sampled
    else:
        count = len(rows)
        for index in range(count):
            rows[index] = first + index
            total += local_pairs[index, 0]
            packed += pack_hessian(local_pairs[index, 1], scale.count_bits)
    shared.totals[worker.rank, 0], shared.totals[worker.rank, 1] = total, packed
    if not wait_at_barrier(shared.barrier):
        return False
    worker.queue[0] = 0
    root = worker.nodes[0]
    root.left, root.depth, root.start, root.end, root.histogram = NONE, 0, 0, count, 0
    root.lower, root.upper = -params.max_step, params.max_step
    root.gradient = root.packed = 0
    for rank in range(len(shared.totals)):
        root.gradient += shared.totals[rank, 0]
        root.packed += shared.totals[rank, 1]
    return True


@compile_inline
def _clear_bins(bins: Array, count: int) -> None:
    for index in range(count):
        bins[index, 0] = bins[index, 1] = 0


@compile_inline
def accumulate_rows(
    matrix: BinnedMatrix, rows: Array, pairs: Array, count_bits: int, histogram: Array
) -> None:
    """Build the partial histogram of `rows` over all features. This is the hot loop."""
    for feature in matrix.features:
        _clear_bins(histogram[feature.slot :], feature.bins)
    words, last = matrix.by_row, len(rows) - 1
    width = words.shape[1]
    for first in range(0, width, _WORDS_PER_PASS):
        count = min(_WORDS_PER_PASS, width - first)
        part = histogram[4 * first * structs.COLUMN_SLOTS :]
        for index in range(len(rows)):
            ahead = signed(rows[unsigned(min(index + _PREFETCH_DISTANCE, last))])
            prefetch_line(words, 4 * (ahead * width + first))
            prefetch_line(words, 4 * (ahead * width + first + count - 1))
            prefetch_line(pairs, 8 * ahead)
            row = rows[index]
            gradient, packed = pairs[row, 0], pack_hessian(pairs[row, 1], count_bits)
            for word in range(count):
                codes = signed(words[row, unsigned(first + word)])
                for byte in range(4):
                    slot = (4 * word + byte) * structs.COLUMN_SLOTS + (codes >> 8 * byte & 255)
                    add_pair(part, slot, gradient, packed)
    if len(matrix.entries):
        for row in rows:
            gradient, packed = pairs[row, 0], pack_hessian(pairs[row, 1], count_bits)
            for slot in matrix.entries[matrix.entry_start[row] : matrix.entry_start[row + 1]]:
                add_pair(histogram, slot, gradient, packed)


@compile_inline
def fill_default(bins: Array, feature: np.record, gradient: int, packed: int) -> None:
    """Set the default bin to the given totals minus the sums of the other bins."""
    for index in range(feature.bins):
        gradient -= bins[index, 0]
        packed -= bins[index, 1]
    add_pair(bins, feature.default, gradient, packed)


@compile_inline
def build_histogram(context: Context, node: np.record) -> bool:
    """Accumulate this worker's rows of `node`, then reduce its features over all workers."""
    matrix, scale, _, shared, worker, _ = context
    rows = worker.rows[node.depth & 1][node.start : node.end]
    accumulate_rows(matrix, rows, shared.pairs, scale.count_bits, shared.partials[worker.rank])
    if not wait_at_barrier(shared.barrier):
        return False
    histogram = worker.histograms[node.histogram]
    _clear_bins(histogram, len(histogram))
    features = matrix.features[worker.first_feature : worker.end_feature]
    for feature in features:
        bins = histogram[feature.offset - features[0].offset :]
        for rank in range(len(shared.partials)):
            partial = shared.partials[rank][feature.slot :]
            for slot in range(feature.bins):
                add_pair(bins, slot, partial[slot, 0], partial[slot, 1])
        if feature.default != NONE:
            fill_default(bins, feature, node.gradient, node.packed)
    return True


@compile_inline
def compute_histogram(context: Context, index: int, smaller: int) -> bool:
    """Compute the histogram of node `index`, after that of `smaller` unless they are the same.

    The larger sibling inherits the parent's histogram and subtracts the smaller sibling's.
    """
    worker = context.worker
    node, overflow = worker.nodes[index], len(worker.histograms) - 1
    if index != smaller:
        if node.histogram != overflow:
            histogram = worker.histograms[node.histogram]
            sibling = worker.histograms[worker.nodes[smaller].histogram]
            for slot in range(len(histogram)):
                add_pair(histogram, slot, -sibling[slot, 0], -sibling[slot, 1])
            return True
        if not wait_at_barrier(context.shared.barrier):  # Others may still read the partials.
            return False
    return build_histogram(context, node)
