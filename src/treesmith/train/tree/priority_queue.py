"""The priority queue of splittable leaves: a binary heap whose size is `heap[0]`."""

from treesmith.model.arrays import Array
from treesmith.train.jit.decorators import compile_inline, signed
from treesmith.train.tree.structs import NEWEST, NONE, SHALLOWEST, Worker


@compile_inline
def push_leaf(worker: Worker, leaf: int, order: int) -> None:
    heap, nodes, splits = worker.queue, worker.nodes, worker.splits
    heap[0] = position = heap[0] + 1
    while position > 1 and _is_before(nodes, splits, leaf, heap[position >> 1], order):
        heap[position] = heap[position >> 1]
        position >>= 1
    heap[position] = leaf


@compile_inline
def pop_leaf(worker: Worker, order: int) -> int:
    """Remove and return the next leaf to split, or NONE if the queue is empty."""
    heap, nodes, splits = worker.queue, worker.nodes, worker.splits
    if heap[0] == 0:
        return NONE
    first, last, position = heap[1], heap[heap[0]], signed(1)
    heap[0] -= 1
    while 2 * position <= heap[0]:
        child = 2 * position
        if child < heap[0] and _is_before(nodes, splits, heap[child + 1], heap[child], order):
            child += 1
        if not _is_before(nodes, splits, heap[child], last, order):
            break
        heap[position], position = heap[child], child
    heap[position] = last
    return first


@compile_inline
def _is_before(nodes: Array, splits: Array, leaf: int, other: int, order: int) -> bool:
    if order == NEWEST:
        return leaf > other
    if order == SHALLOWEST and nodes[leaf].depth != nodes[other].depth:
        return nodes[leaf].depth < nodes[other].depth
    if splits[leaf].gain != splits[other].gain:
        return splits[leaf].gain > splits[other].gain
    return leaf < other
