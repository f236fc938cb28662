"""Partitioning of row indices by a split."""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_inline, compile_kernel, unsigned
from treesmith.train.tree.structs import MAX_BINS, NONE, BinnedMatrix, RowBuffers


@compile_inline
def get_bin(matrix: BinnedMatrix, feature: np.record, row: int) -> int:
    if feature.column != NONE:
        bin_index = matrix.by_column[feature.column, row] - feature.first_code
    else:
        lower, end = matrix.entry_start[row], matrix.entry_start[row + 1]
        upper = end
        while lower < upper:
            middle = (lower + upper) >> 1
            if matrix.entries[middle] < feature.slot:
                lower = middle + 1
            else:
                upper = middle
        bin_index = matrix.entries[lower] - feature.slot if lower < end else NONE
    return bin_index if unsigned(bin_index) < unsigned(feature.bins) else feature.default


@compile_inline
def is_sent_left(feature: np.record, split: np.record, bin_index: int) -> int:
    if feature.categorical:
        return split.bitset[bin_index >> 6] >> (bin_index & 63) & 1
    return (bin_index <= split.bin_threshold) | (bin_index == feature.bins - 1) & split.missing_left


@compile_inline
def partition_rows(
    matrix: BinnedMatrix, rows: RowBuffers, nodes: Array, index: int, split: np.record
) -> None:
    """Partition a node's rows between its children, writing to the other buffer of `rows`.

    Each row is written at both ends of the free range and only one end advances, with no branch.
    """
    node, feature = nodes[index], matrix.features[split.feature]
    source = rows[node.depth & 1][node.start : node.end]
    target = rows[~node.depth & 1]
    front, back, step = unsigned(node.start), unsigned(node.end - 1), unsigned(1)
    if feature.default == NONE and not feature.categorical:
        column = matrix.by_column[feature.column]
        # Modulo 256, this shift moves the missing bin from last to first.
        shift = MAX_BINS + 1 - feature.bins if split.missing_left else 0
        limit = split.bin_threshold + shift
        for row in source:
            target[front] = target[back] = row
            left = unsigned((column[row] + shift) & 255 <= limit)
            front += left
            back += left - step
    else:
        for row in source:
            target[front] = target[back] = row
            left = unsigned(is_sent_left(feature, split, get_bin(matrix, feature, row)))
            front += left
            back += left - step
    left_child, right_child = nodes[node.left], nodes[node.left + 1]
    left_child.start, left_child.end = node.start, front
    right_child.start, right_child.end = front, node.end
    left_child.depth = right_child.depth = node.depth + 1


@compile_kernel
def route_rows(
    matrix: BinnedMatrix, first_row: int, rows: RowBuffers, nodes: Array, splits: Array
) -> None:
    """Partition consecutive rows through a grown tree, setting each node's row range."""
    indices = rows[0]
    for index in range(len(indices)):
        indices[index] = first_row + index
    for node in nodes:
        node.start = node.end = 0
    nodes[0].end = len(indices)
    for index in range(len(nodes)):
        if nodes[index].left != NONE:
            partition_rows(matrix, rows, nodes, index, splits[index])


@compile_kernel
def add_to_rows(rows: RowBuffers, nodes: Array, values: Array, totals: Array) -> None:
    """Add each leaf's entry in `values` to `totals` at the rows of that leaf."""
    for index in range(len(nodes)):
        node, value = nodes[index], values[index]
        if node.left == NONE:
            for row in rows[node.depth & 1][node.start : node.end]:
                totals[row] += value
