"""Packs the trees' structure without pointers, as tables or as nested branches.

A tree's splits are stored in preorder, each with the number of leaves on its left. That number is
both the distance to the right child and the number of leaves that going right skips. An oblivious
tree stores one split per depth, whose outcome is a bit of the leaf index.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from treesmith.compiler.embedded.binning import Binning
from treesmith.compiler.embedded.tables import StructTable
from treesmith.compiler.passes.detect_oblivious import detect_complete, detect_oblivious
from treesmith.model.arrays import Array, expand_ranges
from treesmith.model.trees import Trees


@dataclass(frozen=True)
class NodeTables:
    splits: StructTable
    sizes: Array
    """The number of splits that each tree stores."""
    depths: Array
    is_oblivious: bool


@dataclass(frozen=True)
class Statement:
    kind: Literal["if_left", "if_right", "end", "leaf"]
    index: int
    """Of the split or the leaf."""
    depth: int


def list_remaining_leaves(trees: Trees, splits: Array) -> Array:
    """Return the first leaf of each subtree that is a leaf once all but `splits` are pruned."""
    return np.union1d(trees.leaf_start[:-1], splits + trees.split_tree[splits] + 1)


def build_node_tables(
    trees: Trees, splits: Array, binning: Binning, constant_time: bool
) -> NodeTables:
    """`splits` are those that remain after pruning, in preorder."""
    columns = {
        "bin": binning.split_bin[: len(splits)],
        "operand": binning.split_operand[: len(splits)],
    }
    tree, depths = trees.split_tree[splits], np.zeros(len(trees), np.int64)
    np.maximum.at(depths, tree, trees.shape.depth[splits] + 1)
    is_oblivious = False
    if detect_complete(trees).all():
        condition = (columns["bin"].astype(np.int64) << 32) + columns["operand"]
        is_oblivious = bool(detect_oblivious(trees, condition[np.argsort(splits)]).all())
    if is_oblivious:
        stored = expand_ranges(trees.split_start[:-1], depths)
        columns, sizes = {name: column[stored] for name, column in columns.items()}, depths
    else:
        leaves, sizes = (
            list_remaining_leaves(trees, splits),
            np.bincount(tree, minlength=len(trees)),
        )
        first, middle = np.searchsorted(leaves, [trees.shape.first_leaf[splits], splits + tree + 1])
        columns["left_leaves"] = middle - first
    # A padding split keeps the table from being empty, and is read by a constant-time idle step.
    padding = int(not len(splits) or (constant_time and not is_oblivious))
    padded = {name: np.pad(column, (0, padding)) for name, column in columns.items()}
    return NodeTables(StructTable.from_columns(**padded), sizes, depths, is_oblivious)


def unroll_trees(nodes: NodeTables, binning: Binning) -> list[list[Statement]]:
    """Return each tree's statements. Only a split's smaller side nests, which bounds the depth."""
    left_leaves = nodes.splits.columns["left_leaves"].tolist()
    operands, limits = binning.operand_values.tolist(), np.iinfo(binning.bin_type)

    def unroll_subtree(subtree: tuple[int, int, int], depth: int) -> Iterator[Statement]:
        split, leaf, leaf_count = subtree
        while leaf_count > 1:
            left_count = left_leaves[split]
            left = (split + 1, leaf, left_count)
            right = (split + left_count, leaf + left_count, leaf_count - left_count)
            if not limits.min < operands[split] <= limits.max:
                # Compilers warn of a comparison that the bin's type decides.
                split, leaf, leaf_count = right if operands[split] <= limits.min else left
                continue
            nests_left = 2 * left_count <= leaf_count
            yield Statement("if_left" if nests_left else "if_right", split, depth)
            inner, outer = (left, right) if nests_left else (right, left)
            yield from unroll_subtree(inner, depth + 1)
            yield Statement("end", split, depth)
            split, leaf, leaf_count = outer
        yield Statement("leaf", leaf, depth)

    trees, root = [], 0
    for tree, size in enumerate(nodes.sizes.tolist()):
        trees.append(list(unroll_subtree((root, root + tree, size + 1), 1)))
        root += size
    return trees
