"""Packs trees for the quadrature kernels; codegen/shap/quadrature.h gives the method.

Like Linear TreeSHAP (Yu et al., 2022), it evaluates each path's polynomial at fixed points.
"""

from dataclasses import dataclass

import numpy as np

from treesmith.compiler.native.analysis import Analysis
from treesmith.compiler.native.shap.inputs import ShapInputs, to_node_index
from treesmith.compiler.native.struct_packing import StructArray, get_constant
from treesmith.compiler.passes.prune_subtrees import prune_subtrees
from treesmith.errors import ModelError
from treesmith.model.arrays import Array, compute_offsets
from treesmith.model.ensemble import Ensemble
from treesmith.model.trees import Trees

# Computing a quadrature rule takes time that grows with the cube of this.
MAX_PATH_GROUPS = 1000


@dataclass(frozen=True, eq=False)
class QuadratureTrees:
    """One tree for each output of each source tree, sorted by output."""

    output: Array
    sizes: Array
    points: Array
    depth: int
    trees: StructArray
    splits: StructArray
    weights: Array
    rules: Array


@dataclass(frozen=True, eq=False)
class _Paths:
    """Each split's ancestors and descendants. Side 0 is the lighter side: that with less cover."""

    is_flipped: Array
    children: Array
    side: Array
    """The side of its parent that a split is on."""
    previous: Array
    """The nearest ancestor of the same feature group, or -1."""
    previous_side: Array
    path_fraction: Array
    """The product of the cover fractions at the ancestors of the same group."""
    group_count: Array
    """The distinct groups on the path to the split, its own included."""
    heavy_leaves: Array
    """For each side, the leaf that is reached from there by always taking the heavier side."""


def build_quadrature_trees(
    analysis: Analysis, inputs: ShapInputs, is_selected: Array, split_condition: Array
) -> QuadratureTrees:
    ensemble, trees = analysis.ensemble, analysis.ensemble.trees
    preorder = np.argsort(analysis.preorder)
    preorder = preorder[is_selected[trees.split_tree[preorder]]]
    paths = _trace_paths(trees, inputs, preorder)
    parts = [
        _select_splits(ensemble, inputs, paths, preorder, k) for k in range(trees.leaf_vector_size)
    ]
    splits, columns, child, previous = map(np.concatenate, zip(*parts, strict=True))

    roots = np.flatnonzero(trees.shape.depth[splits] == 0)
    sizes = np.diff(roots, append=len(splits))
    output = trees.output[trees.split_tree[splits[roots]]] + columns[roots]
    output -= ensemble.aggregation.hidden
    points = (np.maximum.reduceat(paths.group_count[splits], roots) + 1) // 2
    order = np.argsort(output, kind="stable")
    rules, rule = _compute_rules(points)
    ends = inputs.values[paths.heavy_leaves[splits], columns[:, None]]
    fractions = inputs.fractions[splits, paths.is_flipped[splits]]
    weights = np.column_stack([paths.path_fraction[splits], fractions, ends[:, 0] - ends[:, 1]])
    return QuadratureTrees(
        output=output[order],
        sizes=sizes[order],
        points=points[order],
        depth=int(trees.shape.depth[splits].max(initial=0)),
        trees=StructArray(
            "ts_quadrature_tree",
            len(order),
            first_split=roots[order],
            splits=sizes[order],
            points=points[order],
            rule=rule[order],
        ),
        splits=StructArray(
            "ts_split_node",
            len(splits),
            condition=2 * split_condition[splits] + paths.is_flipped[splits],
            group=inputs.split_group[splits],
            previous=previous,
            position=2 * trees.shape.depth[splits] + paths.side[splits],
            child=child,
        ),
        weights=weights.astype(ensemble.aggregation.precision),
        rules=rules.astype(ensemble.aggregation.precision),
    )


def _select_splits(
    ensemble: Ensemble, inputs: ShapInputs, paths: _Paths, preorder: Array, column: int
) -> tuple[Array, Array, Array, Array]:
    """For one column of leaf values, return its splits, the column, children and previous edges.

    In a forest of many classes, most subtrees are constant in any one column, and are pruned.
    """
    trees = ensemble.trees
    splits = prune_subtrees(trees, preorder, inputs.values[:, column])
    splits = splits[trees.output[trees.split_tree[splits]] + column >= ensemble.aggregation.hidden]
    position = np.arange(len(splits))
    root = np.maximum.accumulate(position * (trees.shape.depth[splits] == 0))
    # The last entry is for leaves, and for splits without a previous one.
    renumbered = np.zeros(len(trees.signal) + 1, np.int32)
    renumbered[splits] = position - root + 1
    child = renumbered[np.maximum(paths.children[splits], -1)]
    previous = 2 * renumbered[paths.previous[splits]] + paths.previous_side[splits]
    return splits, np.full(len(splits), column, np.int32), child, previous


def _trace_paths(trees: Trees, inputs: ShapInputs, preorder: Array) -> _Paths:
    count = len(trees.signal)
    is_flipped = (inputs.fractions[:, 1] < inputs.fractions[:, 0]).astype(np.int8)
    children = np.column_stack([trees.left, trees.right])
    children = np.where(is_flipped[:, None], children[:, ::-1], children)
    nodes = to_node_index(trees, children)
    previous = _find_previous(trees, inputs.split_group, preorder)
    # Splits are numbered from left to right.
    direction = (np.arange(count) > previous).astype(np.int8)

    path_fraction = np.ones(count)
    group_count, side = np.zeros((2, count + len(trees.value)), np.int32)
    side[nodes[:, 1]] = 1
    for splits in inputs.splits_by_depth:
        repeated = splits[previous[splits] >= 0]
        fractions = inputs.fractions[previous[repeated], direction[repeated]]
        path_fraction[repeated] = path_fraction[previous[repeated]] * fractions
        group_count[splits] += previous[splits] < 0
        group_count[nodes[splits]] = group_count[splits, None]
    leaf = np.arange(-count, len(trees.value))
    for splits in reversed(inputs.splits_by_depth):
        leaf[splits] = leaf[nodes[splits, 1]]
    previous_side = (direction ^ is_flipped[previous]) * (previous >= 0)
    return _Paths(
        is_flipped, children, side, previous, previous_side, path_fraction, group_count, leaf[nodes]
    )


def _find_previous(trees: Trees, split_group: Array, preorder: Array) -> Array:
    """Start at the group's preceding split in preorder, and jump back until one is an ancestor."""
    order = preorder[np.argsort(split_group[preorder], kind="stable")]
    is_same = (np.diff(split_group[order]) == 0) & (np.diff(trees.split_tree[order]) == 0)
    previous = np.full(len(trees.signal), -1, np.int32)
    pending = order[1:][is_same]
    previous[pending] = order[:-1][is_same]
    while pending.size:
        pending = pending[
            trees.shape.end_leaf[previous[pending]] <= trees.shape.first_leaf[pending]
        ]
        previous[pending] = previous[previous[pending]]
        pending = pending[previous[pending] >= 0]
    return previous


def _compute_rules(points: Array) -> tuple[Array, Array]:
    """Return the Gauss-Legendre rules on (0, 1) with so many `points`, and their offsets."""
    if 2 * points.max(initial=0) > MAX_PATH_GROUPS:
        raise ModelError(
            f"this model cannot be explained: a path tests more than {MAX_PATH_GROUPS:,} "
            "different features; train it with a smaller maximum depth"
        )
    counts, inverse = np.unique(points, return_inverse=True)
    rules = []
    for count in counts:
        legendre = np.polynomial.legendre.leggauss(count)
        x, weight = (np.pad(part, (0, get_constant("rule_padding"))) for part in legendre)
        rules.append(np.concatenate([1 + x, 1 - x, weight]) / 2)
    return np.concatenate([[], *rules]), compute_offsets([len(rule) for rule in rules])[inverse]
