"""Updates of the node array when a leaf is split."""

import numpy as np

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_inline
from treesmith.train.tree.histogram import count_rows
from treesmith.train.tree.splitting import evaluate_node
from treesmith.train.tree.structs import NONE, GradientScale, TreeParams


@compile_inline
def add_children(nodes: Array, index: int, left: int, split: np.record) -> None:
    node, left_child, right_child = nodes[index], nodes[left], nodes[left + 1]
    node.left, left_child.left, right_child.left = left, NONE, NONE
    left_child.gradient, right_child.gradient = split.gradient, node.gradient - split.gradient
    left_child.packed, right_child.packed = split.packed, node.packed - split.packed
    left_child.lower = right_child.lower = node.lower
    left_child.upper = right_child.upper = node.upper


@compile_inline
def evaluate_children(nodes: Array, left: int, scale: GradientScale, params: TreeParams) -> float:
    """Set the values of nodes `left` and `left + 1`, and return their total loss reduction."""
    total = 0.0
    for child in range(left, left + 2):
        nodes[child].value, gain = evaluate_node(nodes[child], scale, params)
        total += gain
    return total


@compile_inline
def set_child_bounds(nodes: Array, left: int, direction: int) -> None:
    """Bound both subtrees at the children's mean value, if `direction` is not 0."""
    if direction:
        smaller, larger = nodes[left + (direction < 0)], nodes[left + (direction > 0)]
        smaller.upper = larger.lower = (smaller.value + larger.value) / 2


@compile_inline
def assign_histograms(nodes: Array, index: int, histogram_count: int, scale: GradientScale) -> int:
    """Assign histogram indices to a node's children, and return the child with fewer rows."""
    left = nodes[index].left
    left_count = count_rows(nodes[left].packed, scale)
    smaller = left + (count_rows(nodes[left + 1].packed, scale) < left_count)
    nodes[smaller].histogram = min((left + 1) >> 1, histogram_count - 1)
    nodes[get_sibling(smaller)].histogram = nodes[index].histogram
    return smaller


@compile_inline
def get_sibling(child: int) -> int:
    return child + 1 if child & 1 else child - 1


@compile_inline
def can_split(node: np.record, scale: GradientScale, params: TreeParams) -> bool:
    return node.depth < params.max_depth and count_rows(node.packed, scale) >= 2 * params.min_rows


@compile_inline
def find_best_worker(candidates: Array, leaf: int) -> int:
    """Return the worker with the best candidate for `leaf`.

    Workers own ascending feature ranges, so a tie goes to the first feature on any thread count.
    """
    best = 0
    for worker in range(len(candidates)):
        if candidates[worker, leaf].gain > candidates[best, leaf].gain:
            best = worker
    return best
