"""Trees as most libraries hold them: numbered nodes, in any order."""

from dataclasses import dataclass

import numpy as np

from treesmith.model.arrays import (
    Array,
    check_model,
    check_shapes,
    compute_offsets,
    is_offset_array,
    select_segments,
)
from treesmith.model.trees import LinearLeaves, Trees, iter_tree_blocks


@dataclass(frozen=True, eq=False)
class Nodes:
    """The nodes of all trees, concatenated. `Trees` defines the fields.

    Every array has an entry for each node, whether split or leaf. Children are counted from their
    tree's first node, which is its root. A negative `left` marks a leaf. Nodes that no path
    reaches are dropped.
    """

    tree_sizes: Array
    tree_output: Array
    left: Array
    right: Array
    signal: Array
    threshold: Array
    missing_left: Array
    value: Array
    """(nodes,) or (nodes, leaf vector size)."""
    leaf_id: Array | None = None
    """By default, the node's number within its tree."""
    set_start: Array | None = None
    set_values: Array | None = None
    cover: Array | None = None
    gain: Array | None = None
    linear: LinearLeaves | None = None

    def to_trees(self) -> Trees:
        self._check_lengths()
        start = compute_offsets(self.tree_sizes)
        blocks = [self._order_nodes(start, first, end) for first, end in iter_tree_blocks(start)]
        leaf_counts, splits, leaves = map(np.concatenate, zip(*blocks, strict=True))
        leaf_start, roots = compute_offsets(leaf_counts), start[:-1]

        # Each node's number in Trees.
        new_index = np.empty(start[-1], np.int32)
        new_index[splits] = np.arange(len(splits), dtype=np.int32)
        new_index[leaves] = np.arange(-1, ~len(leaves), -1, dtype=np.int32)
        split_root = np.repeat(roots.astype(np.int32), leaf_counts - 1)
        if self.leaf_id is None:
            leaf_id = leaves - np.repeat(roots, leaf_counts)
        else:
            leaf_id = self.leaf_id[leaves]

        set_start, set_values = np.zeros(len(splits) + 1, np.int64), np.empty(0)
        if self.set_start is not None and self.set_values is not None:
            set_start, members = select_segments(self.set_start, splits)
            set_values = self.set_values[members]
        return Trees(
            leaf_start=leaf_start,
            root=new_index[roots],
            output=self.tree_output,
            signal=self.signal[splits],
            threshold=self.threshold[splits],
            missing_left=self.missing_left[splits],
            left=new_index[self.left[splits] + split_root],
            right=new_index[self.right[splits] + split_root],
            set_start=set_start,
            set_values=set_values,
            value=self.value[leaves].reshape(len(leaves), -1),
            leaf_id=leaf_id,
            cover=None if self.cover is None else self.cover[leaves],
            gain=None if self.gain is None else self.gain[splits],
            linear=self.linear and _select_linear_leaves(self.linear, leaves),
        )

    def _check_lengths(self) -> None:
        check_model(len(self.tree_sizes) > 0, "it has no trees")
        check_model(np.min(self.tree_sizes) > 0, f"tree {np.argmin(self.tree_sizes)} has no nodes")
        count = int(np.sum(self.tree_sizes))
        check_shapes(self, (count,), "left", "right", "signal", "threshold", "missing_left")
        check_shapes(self, (count,), "leaf_id", "cover", "gain")
        check_shapes(self, (count, *self.value.shape[1:]), "value")
        if self.linear:
            check_shapes(self.linear, (count,), "constant")
        if self.set_start is not None and self.set_values is not None:
            check_model(
                is_offset_array(self.set_start, count, len(self.set_values)),
                f"set_start does not delimit {len(self.set_values)} categories of {count} nodes",
            )

    def _order_nodes(
        self, offsets: Array, first_tree: int, end_tree: int
    ) -> tuple[Array, Array, Array]:
        """Return a range of trees' leaf counts, and the node indices of their splits and of their
        leaves, each from left to right."""
        start = offsets[first_tree : end_tree + 1]
        roots, count = start[:-1] - start[0], start[-1] - start[0]
        levels = self._collect_levels(start, first_tree)
        leaves_below = np.ones(count, np.intp)
        for parents, left, right in reversed(levels):
            leaves_below[parents] = leaves_below[left] + leaves_below[right]

        # Read from left to right, a tree alternates leaf, split, leaf. A gap after each tree's
        # last leaf keeps all leaves on even positions and all splits on odd ones.
        leaf_counts = leaves_below[roots]
        first_leaf = np.empty(count, np.intp)
        first_leaf[roots] = compute_offsets(leaf_counts)[:-1]
        in_order = np.full(2 * leaf_counts.sum(), -1)
        in_order[2 * first_leaf[roots]] = roots
        for parents, left, right in levels:
            first_leaf[left] = first = first_leaf[parents]
            first_leaf[right] = middle = first + leaves_below[left]
            in_order[2 * middle - 1] = parents
            # A child occupies its first leaf's position until a deeper node overwrites it.
            in_order[2 * first], in_order[2 * middle] = left, right
        leaves, splits = in_order[::2], in_order[1::2]
        return leaf_counts, splits.compress(splits >= 0) + start[0], leaves + start[0]

    def _collect_levels(self, start: Array, first_tree: int) -> list[tuple[Array, Array, Array]]:
        """Return the splits at each depth and their children, counted from node `start[0]`."""
        block, sizes = slice(start[0], start[-1]), np.diff(start)
        nodes = roots = start[:-1] - start[0]
        root, size = np.repeat(roots, sizes), np.repeat(sizes, sizes)
        left, right = self.left[block], self.right[block]
        is_split, has_invalid_child = left >= 0, (left >= size) | (right >= size) | (right < 0)
        left, right = left + root, right + root

        def check_nodes(invalid: Array, problem: str) -> None:
            for node in invalid[:1]:
                tree = first_tree + np.searchsorted(roots, root[node])
                check_model(False, f"tree {tree}: node {node - root[node]} {problem}")

        levels, visited, visit_count = [], [nodes], len(nodes)
        while nodes.size and visit_count <= len(root):  # More visits than nodes mean a cycle.
            parents = nodes.compress(is_split[nodes])
            check_nodes(parents[has_invalid_child[parents]], "has a child outside its tree")
            levels.append((parents, left[parents], right[parents]))
            visited.append(nodes := np.concatenate(levels[-1][1:]))
            visit_count += len(nodes)
        check_nodes(np.flatnonzero(np.bincount(np.concatenate(visited)) > 1), "has two parents")
        return levels


def _select_linear_leaves(linear: LinearLeaves, leaves: Array) -> LinearLeaves:
    start, terms = select_segments(linear.term_start, leaves)
    return LinearLeaves(
        linear.constant[leaves], start, linear.signal[terms], linear.coefficient[terms]
    )
