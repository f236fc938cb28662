"""All the trees of an ensemble, as flat arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np

from treesmith.model.arrays import (
    Array,
    check_model,
    check_shapes,
    compute_segment_ids,
    freeze_arrays,
    is_offset_array,
)

BLOCK_SIZE = 2**16


def iter_tree_blocks(offsets: Array) -> Iterable[tuple[int, int]]:
    """Yield ranges of trees with about BLOCK_SIZE items each, which fit the processor's cache."""
    first_trees = np.searchsorted(offsets, np.arange(0, offsets[-1], BLOCK_SIZE))
    return pairwise(sorted({*first_trees.tolist(), len(offsets) - 1}))


@dataclass(frozen=True, eq=False)
class LinearLeaves:
    """A leaf's value is `constant` plus each of its `coefficient * signal` terms, in order.

    If any of those signals is missing, it is the leaf's entry in `Trees.value` instead.
    """

    constant: Array
    term_start: Array
    signal: Array
    coefficient: Array

    def __post_init__(self) -> None:
        freeze_arrays(
            self, constant=np.float64, term_start=np.int64, signal=np.int32, coefficient=np.float64
        )
        check_shapes(self, (self.signal.size,), "signal", "coefficient")
        check_model(
            is_offset_array(self.term_start, self.constant.size, self.signal.size),
            f"term_start does not delimit {self.signal.size} terms of {self.constant.size} leaves",
        )


@dataclass(frozen=True)
class Shape:
    """The position of each split and leaf in its tree."""

    depth: Array
    first_leaf: Array
    """The leaves below a split are `first_leaf .. end_leaf`, the end excluded."""
    end_leaf: Array
    leaf_depth: Array


@dataclass(frozen=True, eq=False)
class Trees:
    """All trees, concatenated. Build them with `treesmith.model.nodes.Nodes`.

    A tree's leaves are numbered from left to right, and so are its splits: split `i` of the
    ensemble, in tree `t`, lies between leaves `i + t` and `i + t + 1`. A child or root `c` is
    split `c`, or leaf `~c` if negative.

    A row goes left if its signal is at most the threshold or, for a Category signal, in the
    split's set. A missing signal follows `missing_left`.
    """

    # One per tree.
    leaf_start: Array
    root: Array
    output: Array
    """The first accumulator that the tree's leaves are added to."""

    # One per split.
    signal: Array
    threshold: Array
    missing_left: Array
    left: Array
    right: Array
    set_start: Array
    """The offsets of each split's segment of `set_values`."""
    set_values: Array

    # One per leaf.
    value: Array
    """(leaves, leaf vector size): a leaf is added to consecutive accumulators."""
    leaf_id: Array
    """The leaf's number in its source library."""

    cover: Array | None = None
    """The training weight that reached each leaf."""
    gain: Array | None = None
    """Each split's loss reduction in training."""
    linear: LinearLeaves | None = None
    shape: Shape = field(init=False, repr=False)

    def __post_init__(self) -> None:
        freeze_arrays(self, leaf_start=np.int64, root=np.int32, output=np.int32, leaf_id=np.int32)
        freeze_arrays(self, signal=np.int32, threshold=np.float64, missing_left=np.bool_)
        freeze_arrays(
            self, left=np.int32, right=np.int32, set_start=np.int64, set_values=np.float64
        )
        freeze_arrays(self, value=np.float64, cover=np.float64, gain=np.float64)
        self._check_tables()
        object.__setattr__(self, "shape", self._compute_shape())

    def __len__(self) -> int:
        return len(self.root)

    @property
    def leaf_vector_size(self) -> int:
        return self.value.shape[1]

    @cached_property
    def leaf_counts(self) -> Array:
        return np.diff(self.leaf_start)

    @cached_property
    def split_start(self) -> Array:
        return self.leaf_start - np.arange(len(self) + 1)

    @cached_property
    def split_tree(self) -> Array:
        return compute_segment_ids(self.split_start)

    @cached_property
    def leaf_tree(self) -> Array:
        return compute_segment_ids(self.leaf_start)

    @cached_property
    def depths(self) -> Array:
        """The number of splits on each tree's longest path."""
        return np.maximum.reduceat(self.shape.leaf_depth, self.leaf_start[:-1])

    def _check_tables(self) -> None:
        shape = self.value.shape
        check_model(len(shape) == 2 and shape[1] > 0, f"the leaf values have shape {shape}")
        tree_count, leaf_count = self.root.size, shape[0]
        split_count = leaf_count - tree_count
        check_model(tree_count > 0, "it has no trees")
        check_shapes(self, (tree_count,), "root", "output")
        check_shapes(self, (split_count,), "signal", "threshold", "missing_left")
        check_shapes(self, (split_count,), "left", "right", "gain")
        check_shapes(self, (leaf_count,), "leaf_id", "cover")
        if self.linear:
            check_shapes(self.linear, (leaf_count,), "constant")
        check_model(
            is_offset_array(self.leaf_start, tree_count, leaf_count) and self.leaf_counts.all(),
            f"leaf_start does not delimit {leaf_count} leaves of {tree_count} trees",
        )
        check_model(
            is_offset_array(self.set_start, split_count, self.set_values.size),
            f"set_start does not delimit {self.set_values.size} categories of {split_count} splits",
        )
        invalid = np.flatnonzero(np.isnan(self.threshold))
        check_model(not invalid.size, f"the threshold of the splits {invalid[:5]} is NaN")
        invalid = self.set_values[~np.isfinite(self.set_values)]
        check_model(not invalid.size, f"the categories {invalid[:5]} are not finite numbers")

    def _compute_shape(self) -> Shape:
        depth, first_leaf, end_leaf = np.zeros((3, len(self.signal)), np.int32)
        shape = Shape(depth, first_leaf, end_leaf, np.zeros(len(self.value), np.int32))
        for first, end in iter_tree_blocks(self.leaf_start):
            self._fill_shape(np.arange(first, end), shape)
        return shape

    def _fill_shape(self, tree: Array, shape: Shape) -> None:
        """Traverse these trees breadth first, and check that their nodes are numbered in order."""
        node, first, end = self.root[tree], self.leaf_start[tree], self.leaf_start[tree + 1]
        depth = 0
        while node.size:
            is_split, middle = node >= 0, node + tree + 1
            is_valid = np.where(
                is_split, (first < middle) & (middle < end), (~node == first) & (first + 1 == end)
            )
            if not is_valid[index := is_valid.argmin()]:
                name = f"split {node[index]}" if is_split[index] else f"leaf {~node[index]}"
                leaves = f"{first[index]}..{end[index] - 1}"
                check_model(False, f"tree {tree[index]}: {name} cannot span the leaves {leaves}")
            shape.leaf_depth[first] = depth  # Deeper levels overwrite it until the leaf is reached.
            splits = np.flatnonzero(is_split)
            node, tree = node[splits].astype(np.intp), tree[splits]
            first, middle, end = first[splits], middle[splits], end[splits]
            shape.depth[node], shape.first_leaf[node], shape.end_leaf[node] = depth, first, end
            node = np.concatenate([self.left[node], self.right[node]])
            first, end = np.concatenate([first, middle]), np.concatenate([middle, end])
            tree = np.concatenate([tree, tree])
            depth += 1
